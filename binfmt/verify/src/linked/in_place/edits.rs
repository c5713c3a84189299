//! The input's code with the declared edits laid over it, read as a path would run it.

use foldhash::HashMap;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};
use itertools::Itertools;
use padfn_format::model::Object;
use padfn_format::place::Place;
use padfn_lift::decode::{INT3, falls_through, is_direct_branch, is_nop};
use padfn_lift::{Lifted, mark};
use padfn_symbolize::LineStarts;

use super::Declared;
use crate::linked::code::{decode, is_plain_jump, is_unchanged};

/// A path that has met only NOPs and jumps for so many instructions is taken to be in a loop of them.
pub(super) const GAP_LIMIT: usize = 1 << 12;

/// What was declared for one instruction.
#[derive(Default)]
struct Edit<'e> {
    delay: Option<Delay>,
    before: &'e [u8],
    is_removed: bool,
    after: &'e [u8],
}

struct Delay {
    nops: u32,
    nops_per_jump: u32,
    /// The predecessors whose paths need it. If there are none, every path does.
    from: Vec<u64>,
    /// Where all those paths start, if that is known.
    entry: Option<u64>,
}

/// A position in the edited input.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Cursor {
    /// The instruction of the input.
    pub address: u64,
    part: Part,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    /// Control has just come, from the instruction at this address if that is known.
    Arrival(Option<u64>),
    /// So many bytes into what is inserted.
    Before(usize),
    After(usize),
}

impl Cursor {
    pub fn arriving(address: u64, from: Option<u64>) -> Self {
        Self { address, part: Part::Arrival(from) }
    }

    pub fn is_arrival(self) -> bool {
        matches!(self.part, Part::Arrival(_))
    }
}

/// What a path meets up to the next instruction that does something.
#[derive(Default)]
pub(super) struct Gap {
    /// The instructions of the input that it arrives at.
    pub arrivals: Vec<u64>,
    /// Those of them at which a line may start.
    pub line_starts: Vec<u64>,
    pub jumps: i32,
    /// The bytes of NOPs that the output must have, delays aside.
    pub nops: u32,
    /// The NOPs of the delays that this path needs, and of all that it passes.
    pub needed_delay: u32,
    pub allowed_delay: u32,
    pub nops_per_jump: u32,
}

/// What ends a gap.
pub(super) enum Next {
    /// An instruction of the input, and where a path that falls through it goes on.
    Own(Instruction, Cursor),
    /// The same, for one that an edit adds.
    Added(Instruction, Cursor),
    /// Nothing within [`GAP_LIMIT`]. The path has come to this address.
    Endless(u64),
}

pub(super) struct Edited<'e> {
    object: &'e Object<'e>,
    /// By address.
    edits: HashMap<u64, Edit<'e>>,
    lines: Option<&'e LineStarts>,
}

impl<'e> Edited<'e> {
    pub fn new(lifted: &'e Lifted, new: &Object, declared: Option<Declared<'e>>) -> Self {
        let object = lifted.object;
        let patches = declared.into_iter().flat_map(|declared| declared.patches);
        let edits = patches.filter(|(_, patch)| patch.changes_code()).map(|(&place, patch)| {
            let address = object.address(place);
            let delay = patch.needed_on.as_ref().map(|delay| {
                let mut from: Vec<_> = delay.from.iter().map(|&from| object.address(from)).collect();
                // The walk follows neither tables nor unproved code, so with such a predecessor every path needs the delay.
                let is_proved = |from: &Place| lifted.analysis().text(from.section).has(from.offset, mark::START);
                if !delay.from.iter().all(is_proved)
                    || !from.iter().all(|&from| leads_to(&decode(object, from), address))
                {
                    from.clear();
                }
                from.sort_unstable();
                let entry = delay.entry.map(|entry| object.address(entry));
                Delay { nops: patch.before.len() as u32, nops_per_jump: delay.bytes_per_jump, from, entry }
            });
            let before = if delay.is_some() { &[] } else { &patch.before[..] };
            (address, Edit { delay, before, is_removed: patch.removed > 0, after: &patch.after })
        });
        let mut edited = Self { object, edits: edits.collect(), lines: declared.map(|declared| declared.lines) };
        if object.is_win64() {
            edited.move_delays_past_epilogs(lifted, new);
        }
        edited.move_delays_to_entries(new);
        edited
    }

    /// The addresses of the delayed instructions, sorted.
    fn delayed(&self) -> Vec<u64> {
        self.edits
            .iter()
            .filter(|(_, edit)| edit.delay.is_some())
            .map(|(&address, _)| address)
            .sorted_unstable()
            .collect()
    }

    /// A delay may stand behind an instruction that all its paths pass, because no branch comes between that and their entry.
    /// Where neither the delayed instruction nor a predecessor has changed, the delay has to be behind the first such
    /// instruction that has. Several delays that meet there count as the longest.
    fn move_delays_to_entries(&mut self, new: &Object) {
        let old = self.object;
        for address in self.delayed() {
            let is_kept = |&address: &u64| is_unchanged(old, new, &decode(old, address));
            let Some(edit) = self.edits.get_mut(&address).filter(|_| is_kept(&address)) else { continue };
            let Some(entry) =
                edit.delay.as_ref().filter(|delay| delay.from.iter().all(is_kept)).and_then(|delay| delay.entry)
            else {
                continue;
            };
            let run = std::iter::successors(Some(decode(old, entry)), |passed| Some(decode(old, passed.next_ip())));
            let mut run = run.take_while(|passed| passed.flow_control() == FlowControl::Next && passed.ip() != address);
            let Some(displaced) = run.find(|passed| !is_unchanged(old, new, passed)) else { continue };
            let Some(delay) = edit.delay.take() else { continue };
            let moved = Delay { from: vec![displaced.ip()], entry: None, ..delay };
            match &mut self.edits.entry(displaced.next_ip()).or_default().delay {
                Some(other) => other.nops = other.nops.max(moved.nops),
                empty => *empty = Some(moved),
            }
        }
    }

    /// A delay ahead of a Win64 epilog may stand ahead of its return instead. The output shows which: if the return has
    /// changed and the start has not, every path has to meet the delay at the return.
    fn move_delays_past_epilogs(&mut self, lifted: &Lifted, new: &Object) {
        let old = self.object;
        let is_same = |instruction: &Instruction| is_unchanged(old, new, instruction);
        let following = |instruction: &Instruction| {
            let next = old.locate_code(instruction.next_ip()).filter(|_| falls_through(instruction))?;
            lifted.is_within_epilog(next).then(|| decode(old, instruction.next_ip()))
        };
        for start in self.delayed().into_iter().map(|address| decode(old, address)).filter(is_same) {
            let last = std::iter::successors(following(&start), following).last();
            let Some(ret) = last.filter(|last| last.flow_control() == FlowControl::Return && !is_same(last)) else {
                continue;
            };
            if self.edits.get(&ret.ip()).is_none_or(|edit| edit.delay.is_none()) {
                let delay = self.edits.get_mut(&start.ip()).and_then(|edit| edit.delay.take());
                self.edits.entry(ret.ip()).or_default().delay = delay.map(|delay| Delay { from: Vec::new(), ..delay });
            }
        }
    }

    /// The edited instructions and the predecessors that delays list, sorted.
    pub fn watched(&self) -> Vec<u64> {
        let predecessors = self.edits.values().flat_map(|edit| &edit.delay).flat_map(|delay| &delay.from);
        let mut watched: Vec<_> = self.edits.keys().chain(predecessors).copied().collect();
        watched.sort_unstable();
        watched.dedup();
        watched
    }

    /// What is appended to an instruction.
    pub fn appended(&self, address: u64) -> &'e [u8] {
        self.edits.get(&address).map_or(&[], |edit| edit.after)
    }

    /// Follows a path through NOPs, plain jumps and deleted instructions, and describes them in `gap`.
    pub fn read(&self, Cursor { mut address, mut part }: Cursor, gap: &mut Gap) -> Next {
        gap.clear();
        let unedited = Edit::default();
        loop {
            let edit = self.edits.get(&address).unwrap_or(&unedited);
            let (instruction, next) = match part {
                Part::Arrival(_) if gap.arrivals.len() == GAP_LIMIT => return Next::Endless(address),
                Part::Arrival(from) => {
                    self.arrive(address, from, edit, gap);
                    part = Part::Before(0);
                    continue;
                }
                Part::Before(offset) if offset < edit.before.len() => {
                    let added = self.decode_added(&edit.before[offset..], address);
                    (added, Part::Before(offset + added.len()))
                }
                Part::After(offset) if offset < edit.after.len() => {
                    let added = self.decode_added(&edit.after[offset..], address);
                    (added, Part::After(offset + added.len()))
                }
                Part::After(_) => {
                    (address, part) = (decode(self.object, address).next_ip(), Part::Arrival(Some(address)));
                    continue;
                }
                Part::Before(_) if edit.is_removed => {
                    part = Part::After(0);
                    continue;
                }
                Part::Before(_) => {
                    let own = decode(self.object, address);
                    if is_plain_jump(&own) {
                        gap.jumps += 1;
                        (address, part) = (own.near_branch_target(), Part::Arrival(Some(address)));
                        continue;
                    }
                    let next = match edit.after {
                        [] => Cursor::arriving(own.next_ip(), Some(address)),
                        _ => Cursor { address, part: Part::After(0) },
                    };
                    if !is_nop(&own) {
                        return Next::Own(own, next);
                    }
                    gap.nops += own.len() as u32;
                    Cursor { address, part } = next;
                    continue;
                }
            };
            if !is_nop(&instruction) {
                return Next::Added(instruction, Cursor { address, part: next });
            }
            gap.nops += instruction.len() as u32;
            part = next;
        }
    }

    fn arrive(&self, address: u64, from: Option<u64>, edit: &Edit, gap: &mut Gap) {
        gap.arrivals.push(address);
        if let Some(delay) = &edit.delay {
            let is_needed = delay.from.is_empty() || from.is_some_and(|from| delay.from.binary_search(&from).is_ok());
            gap.needed_delay += if is_needed { delay.nops } else { 0 };
            gap.allowed_delay += delay.nops;
            gap.nops_per_jump = delay.nops_per_jump;
        }
        let Some((lines, place)) = self.lines.zip(self.object.locate_code(address)) else { return };
        let is_deleted = |from: u64| self.edits.get(&from).is_some_and(|edit| edit.is_removed);
        let follows_padding = from.is_some_and(|from| is_deleted(from) && is_nop(&decode(self.object, from)));
        if lines.may_start_at(place, follows_padding) && !self.object.bytes_at(address).starts_with(&[INT3]) {
            gap.line_starts.push(address);
        }
    }

    /// The instruction gets the address of the one that it is added to.
    fn decode_added(&self, bytes: &[u8], address: u64) -> Instruction {
        Decoder::with_ip(self.object.bitness, bytes, address, DecoderOptions::NONE).decode()
    }
}

impl Gap {
    /// Keeps the lists' memory.
    fn clear(&mut self) {
        let (mut arrivals, mut line_starts) =
            (std::mem::take(&mut self.arrivals), std::mem::take(&mut self.line_starts));
        arrivals.clear();
        line_starts.clear();
        *self = Self { arrivals, line_starts, ..Self::default() };
    }
}

fn leads_to(instruction: &Instruction, address: u64) -> bool {
    let is_jump = is_direct_branch(instruction) && instruction.flow_control() != FlowControl::Call;
    falls_through(instruction) && instruction.next_ip() == address
        || is_jump && instruction.near_branch_target() == address
}
