//! Pairs the instructions of a function with those of its rewritten form. What stays unpaired was added, removed or changed.
//!
//! An instruction is the same if it only has a new address, or new displacements that reach the same things.

use std::collections::HashMap;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind};
use imara_diff::{Algorithm, Diff, InternedInput, Interner};
use padfn_binfmt::{Function, Object, Program};

use super::Input;
use super::counterpart::Output;
use crate::reports::listing::{Line, Listing};

/// For each line of one listing, the position of its counterpart in the other.
pub(crate) struct Pairing {
    pub old: Vec<Option<u32>>,
    pub new: Vec<Option<u32>>,
}

/// What two instructions have in common if they are the same.
#[derive(PartialEq, Eq, Hash)]
enum Key<'l> {
    /// A direct jump or call, with its target's address in the input if that lies in another function of a linked file.
    Branch(Mnemonic, Option<u64>),
    /// In an object, where only the text names what a relocation refers to.
    Text(&'l str),
    /// In a linked file, where a moved function takes its symbol along and so changes the text.
    Decoded(Instruction),
}

/// One of the two listings, as the comparison needs it.
struct Side<'l> {
    lines: &'l [Line],
    keys: Vec<Key<'l>>,
    /// For a direct jump within the listing, the line that it leads to.
    targets: Vec<Option<usize>>,
    falls_through: Vec<bool>,
}

impl<'l> Side<'l> {
    fn new(
        (object, program, function): (&Object, &Program, &Function),
        listing: &'l Listing,
        original_address: impl Fn(u64) -> u64,
    ) -> Self {
        let lines = &listing.lines[..];
        let positions: HashMap<_, _> = lines.iter().map(|line| line.place).zip(0..).collect();
        let mut side = Self { lines, keys: Vec::new(), targets: Vec::new(), falls_through: Vec::new() };
        for line in lines {
            let inst = function.input_instruction(line.place).expect("the listing has decoded it");
            let mut decoded = *inst.decoded();
            let is_branch = matches!(decoded.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
            let destination = is_branch.then(|| program.encoded(line.place)?.destination).flatten();
            let target = destination.and_then(|place| positions.get(&place).copied());
            side.targets.push(target.filter(|_| decoded.flow_control() != FlowControl::Call));
            side.falls_through.push(function.next(&inst).is_some());
            side.keys.push(match object.is_linked() {
                _ if target.is_some() => Key::Branch(decoded.mnemonic(), None),
                true if is_branch => {
                    Key::Branch(decoded.mnemonic(), destination.map(|place| original_address(object.address(place))))
                }
                true => {
                    // The decoder counts from the start of the section.
                    if decoded.is_ip_rel_memory_operand() {
                        let section = line.address - u64::from(line.place.offset);
                        decoded.set_memory_displacement64(decoded.memory_displacement64().wrapping_add(section));
                    }
                    Key::Decoded(decoded)
                }
                false => Key::Text(&line.text),
            });
        }
        side
    }

    /// For each line, the first paired one that control falls to from there.
    fn landings(&self, counterparts: &[Option<u32>]) -> Vec<Option<u32>> {
        let mut landings = vec![None; self.lines.len() + 1];
        for at in (0..self.lines.len()).rev() {
            landings[at] = counterparts[at].map(|_| at as u32).or(landings[at + 1].filter(|_| self.falls_through[at]));
        }
        landings
    }
}

impl Pairing {
    pub(super) fn new(
        (input, old_function, before): (Input, &Function, &Listing),
        (output, new_function, after): (&Output, &Function, &Listing),
    ) -> Self {
        let old = Side::new((input.object, input.program, old_function), before, |address| address);
        let new = Side::new((output.object, output.program, new_function), after, |at| output.original_address(at));
        // The blocks of a copy may be in any order, so they are compared in the input's.
        let mut order: Vec<_> = (0..new.lines.len()).collect();
        if output.object.is_linked() {
            // The map files a jump that ends a block under the block that it leads to. Here it stays with its own.
            let ends_block = |at: usize| {
                at > 0 && new.falls_through[at - 1] && matches!(new.keys[at], Key::Branch(Mnemonic::Jmp, _))
            };
            order.sort_by_key(|&at| output.original_address(new.lines[at - usize::from(ends_block(at))].address));
        }
        let mut tokens =
            InternedInput { before: Vec::new(), after: Vec::new(), interner: Interner::new(old.keys.len()) };
        tokens.update_before(old.keys.iter());
        tokens.update_after(order.iter().map(|&at| &new.keys[at]));
        let diff = Diff::compute(Algorithm::Myers, &tokens);

        let mut pairing = Self { old: vec![None; old.lines.len()], new: vec![None; new.lines.len()] };
        let kept_old = (0..old.lines.len() as u32).filter(|&at| !diff.is_removed(at));
        let kept_new = (0..).zip(order).filter(|&(nth, _)| !diff.is_added(nth));
        for (old_at, (_, new_at)) in kept_old.zip(kept_new) {
            (pairing.old[old_at as usize], pairing.new[new_at]) = (Some(new_at as u32), Some(old_at));
        }
        pairing.part_redirected_jumps(&old, &new, output);
        pairing
    }

    /// A jump has changed if it now leads somewhere else, as to a stub.
    fn part_redirected_jumps(&mut self, old: &Side, new: &Side, output: &Output) {
        let (old_landings, new_landings) = (old.landings(&self.old), new.landings(&self.new));
        let leads_elsewhere = |old_at: usize, new_at: usize| {
            let (old_target, new_target) = (old.targets[old_at]?, new.targets[new_at]?);
            let has_same_address =
                old.lines[old_target].address == output.original_address(new.lines[new_target].address);
            let landing = old_landings[old_target].and_then(|at| self.old[at as usize]);
            Some(!has_same_address && landing != new_landings[new_target])
        };
        let pairs = self.old.iter().enumerate().filter_map(|(old_at, new_at)| Some((old_at, (*new_at)? as usize)));
        let redirected: Vec<_> =
            pairs.filter(|&(old_at, new_at)| leads_elsewhere(old_at, new_at) == Some(true)).collect();
        for (old_at, new_at) in redirected {
            (self.old[old_at], self.new[new_at]) = (None, None);
        }
    }

    pub fn added(&self) -> usize {
        self.new.iter().filter(|counterpart| counterpart.is_none()).count()
    }

    pub fn removed(&self) -> usize {
        self.old.iter().filter(|counterpart| counterpart.is_none()).count()
    }
}
