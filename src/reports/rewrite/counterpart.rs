//! Finds the input's functions in the output.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use padfn_binfmt::{Function, Inst, MoveMap, Object, Program, Result};

use super::Input;
use crate::reports::listing::{Listing, Path};

/// A rewritten object, lifted afresh.
pub(super) struct Output<'o> {
    pub object: &'o Object<'o>,
    pub program: &'o Program<'o>,
    functions: Vec<Function<'o>>,
    /// For each function of the input, its position in `functions`.
    counterparts: Vec<Option<usize>>,
    /// The code that this rewrite has moved, sorted.
    copies: Vec<CopiedRun>,
    /// Their positions, in the order of their old addresses.
    by_old_address: Vec<usize>,
}

/// Some instructions in a new segment, and what they stand for.
struct CopiedRun {
    new: Range<u64>,
    old: u64,
    /// Each byte stands for its own byte of the input. If not, all stand for the one instruction at `old`.
    is_linear: bool,
}

impl<'o> Output<'o> {
    pub fn new(input: Input, object: &'o Object<'o>, program: &'o Program<'o>) -> Result<Self> {
        let functions = program.functions();
        // The input may have maps of its own, from earlier rewrites.
        let map = match object.is_linked() {
            true => MoveMap::all(object)?.into_iter().nth(MoveMap::all(input.object)?.len()).unwrap_or_default(),
            false => MoveMap::default(),
        };
        let counterparts = match object.is_linked() {
            true => by_address(input.functions, &functions, &map),
            false => by_order(input.functions, &functions),
        };
        let copies = copies(&map);
        let mut by_old_address: Vec<_> = (0..copies.len()).collect();
        by_old_address.sort_by_key(|&at| copies[at].old);
        Ok(Self { object, program, functions, counterparts, copies, by_old_address })
    }

    /// What has become of the input's function at this position.
    pub fn counterpart(&self, index: usize) -> Option<&Function<'o>> {
        self.counterparts[index].map(|position| &self.functions[position])
    }

    /// Lists the counterpart of the function that `before` lists.
    ///
    /// For a copy the map decides what belongs to it, because its graph may hold too little or too much. A part that is split
    /// off may look like a function of its own. And a copy that ends in a call jumps on to the code that followed, which is
    /// another function's if the callee never returns.
    pub fn listing(&self, new: &Function, before: &Listing, paths: &[Path]) -> Listing {
        if !self.is_copy(new.address(new.entry())) {
            return Listing::new(new, paths);
        }
        let own: HashSet<_> = before.lines.iter().map(|line| line.address).collect();
        let is_own = |inst: &Inst| own.contains(&self.original_address(new.address(inst.id())));
        let decode = |run: &CopiedRun| {
            let (at, end) = (|address| new.input_instruction(self.object.locate_code(address)?), run.new.end);
            let next = move |inst: &Inst| {
                Some(new.address(inst.id()) + inst.decoded().len() as u64).filter(|&next| next < end)
            };
            std::iter::successors(at(run.new.start), move |inst| at(next(inst)?))
        };
        let copied = own.iter().flat_map(|&address| self.runs_from(address)).flat_map(decode).filter(is_own);
        Listing::of_code(new, paths, |block| block.iter().any(is_own), copied.collect())
    }

    /// The runs that stand for the input's code from an address on.
    fn runs_from(&self, old: u64) -> impl Iterator<Item = &CopiedRun> {
        let later = &self.by_old_address[self.by_old_address.partition_point(|&at| self.copies[at].old < old)..];
        later.iter().map(|&at| &self.copies[at]).take_while(move |run| run.old == old)
    }

    pub fn is_copy(&self, address: u64) -> bool {
        self.copy_holding(address).is_some()
    }

    /// For an address in moved code, the input's address that it stands for. Any other is returned as it is.
    pub fn original_address(&self, address: u64) -> u64 {
        let original = |copy: &CopiedRun| copy.old + if copy.is_linear { address - copy.new.start } else { 0 };
        self.copy_holding(address).map_or(address, original)
    }

    fn copy_holding(&self, address: u64) -> Option<&CopiedRun> {
        let later = &self.copies[self.copies.partition_point(|copy| copy.new.end <= address)..];
        later.first().filter(|copy| copy.new.contains(&address))
    }
}

/// The functions of an object keep their order. If lifting finds more or fewer of them, their names decide.
fn by_order(old: &[Function], new: &[Function]) -> Vec<Option<usize>> {
    if old.len() == new.len() {
        return (0..old.len()).map(Some).collect();
    }
    let mut by_name: HashMap<_, Vec<usize>> = HashMap::new();
    new.iter().enumerate().rev().for_each(|(at, function)| by_name.entry(function.name()).or_default().push(at));
    old.iter().map(|function| by_name.get_mut(&function.name())?.pop()).collect()
}

/// A function of a linked file keeps its address, or else the map has that of its copy.
fn by_address(old: &[Function], new: &[Function], map: &MoveMap) -> Vec<Option<usize>> {
    let entry = |function: &Function| function.address(function.entry());
    let positions: HashMap<_, _> = new.iter().map(entry).zip(0..).collect();
    let forward: Vec<_> = map.fragments.iter().map(|fragment| fragment.forward()).collect();
    let moved = |address| forward[map.fragment_at(address)?].address(address);
    old.iter().map(entry).map(|address| positions.get(&moved(address).unwrap_or(address)).copied()).collect()
}

fn copies(map: &MoveMap) -> Vec<CopiedRun> {
    let mut copies = Vec::new();
    for fragment in &map.fragments {
        let runs = fragment.parts.iter().flat_map(|part| part.placed_runs()).filter(|(_, run)| run.new_size > 0);
        copies.extend(runs.map(|(start, run)| CopiedRun {
            new: start..start + u64::from(run.new_size),
            old: fragment.old.start + u64::from(run.old),
            is_linear: run.old_size == run.new_size,
        }));
    }
    copies.sort_unstable_by_key(|copy| copy.new.start);
    copies
}
