//! A function as a pass sees it: the input's instructions, with the edits so far laid over them.
//!
//! All its methods are here. One that takes more than a few lines hands on to the module that holds its logic.

mod added;
mod apply;
mod callee;
pub(crate) mod choice;
pub(crate) mod edit;
pub(crate) mod held_imports;
mod inst;
pub(crate) mod order;
mod own_code;
pub(crate) mod patch;
mod place_snippet;
pub(crate) mod skimmer;
mod splice;
pub(crate) mod storage;
pub(crate) mod targets;
pub(crate) mod trap;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::OnceLock;

use iced_x86::FlowControl;
use padfn_format::Result;
use padfn_format::place::Place;
use padfn_lift::decode::{Reader, Step, falls_through, is_call};
use padfn_lift::extent::Extent;
use padfn_lift::jump_table::IndirectJump;
use padfn_lift::{Lifted, mark};
use padfn_symbolize::is_meant_by;

use crate::cfg::Cfg;
use crate::liveness::Outside;
use crate::snippet::target::Fixup;
use crate::{Edit, Liveness, Meter, Program, References, TargetSet, Trap, coverage, liveness, syntax};
use inst::Part;
pub use inst::{Inst, InstId};
use patch::Patch;

/// A function, with its cold parts and any code of others that it jumps into.
pub struct Function<'p> {
    pub(crate) program: &'p Program<'p>,
    lifted: &'p Lifted<'p>,
    extent: &'p Extent,
    /// The edits so far. Boxed, as most maps have one entry and a node has room for eleven.
    #[doc(hidden)]
    pub patches: BTreeMap<Place, Box<Patch>>,
    /// The order that a pass has given its blocks. If there is one, the function has to move.
    #[doc(hidden)]
    pub order: Vec<order::Chain>,
    /// By the place that they lead to: the patches that hold jumps there.
    aimed_from: BTreeMap<Place, BTreeSet<Place>>,
    /// While edits are applied that aim into added code: the changes so far.
    shifts: Option<Vec<splice::Shift>>,
    /// The user has ruled it out, so not even its calls are retargeted.
    #[doc(hidden)]
    pub is_excluded: bool,
    cfg: OnceLock<Box<Cfg>>,
}

impl<'p> Function<'p> {
    pub(crate) fn new(program: &'p Program<'p>, extent: &'p Extent) -> Self {
        Self {
            program,
            lifted: &program.lifted,
            extent,
            patches: BTreeMap::new(),
            order: Vec::new(),
            aimed_from: BTreeMap::new(),
            shifts: None,
            is_excluded: false,
            cfg: OnceLock::new(),
        }
    }

    /// Its symbols, the most public first.
    pub fn names(&self) -> impl Iterator<Item = Cow<'p, str>> + use<'p> {
        let symbols = &self.lifted.object.symbols;
        let labels = self.lifted.declared.labels_at(self.extent.entry).iter();
        labels.map(|&(_, index)| String::from_utf8_lossy(symbols[index as usize].name)).filter(|name| !name.is_empty())
    }

    /// Its first symbol, or else its section and offset.
    pub fn name(&self) -> Cow<'p, str> {
        self.names().next().unwrap_or_else(|| self.lifted.object.show(self.extent.entry).into())
    }

    /// The name of its section.
    pub fn section_name(&self) -> Cow<'p, str> {
        self.lifted.object.section(self.extent.entry.section).label()
    }

    /// Its offsets in the input's section. With no stated size, it runs to the next function.
    pub fn range(&self) -> Range<u32> {
        self.extent.range()
    }

    /// 32 or 64.
    pub fn bitness(&self) -> u32 {
        self.lifted.object.bitness
    }

    /// Its first instruction.
    pub fn entry(&self) -> InstId {
        self.head(self.extent.entry)
    }

    /// Where it starts in the input.
    pub(crate) fn entry_place(&self) -> Place {
        self.extent.entry
    }

    /// Whether the compiler expects an instruction to be seldom run.
    pub fn is_cold(&self, id: InstId) -> bool {
        self.lifted.is_cold(id.place)
    }

    /// False for the place where an ELF program starts, which nothing calls.
    pub fn has_return_address(&self) -> bool {
        let object = self.lifted.object;
        let start = object.loaded.as_ref().and_then(|loaded| loaded.start);
        start != Some(object.address(self.lifted.origin(self.extent.entry)))
            && !(object.is_elf() && self.names().any(|name| name == "_start"))
    }

    /// The largest power of two that an instruction's address in the input is sure to be a multiple of.
    pub fn known_alignment(&self, id: InstId) -> u32 {
        let object = self.lifted.object;
        let most = if object.is_linked() { 1 << 12 } else { object.section(id.place.section).align };
        1 << (object.address(id.place) as u32 | most).trailing_zeros()
    }

    /// In a linked file, where its blocks start: a list for its main part, and one for each cold part. Each list starts with the
    /// part's first block.
    #[doc(hidden)]
    pub fn block_starts(&self) -> Vec<Vec<Place>> {
        padfn_lift::body::block_starts(self.lifted, self.extent.entry)
    }

    /// Whether any edit has been applied.
    pub fn is_edited(&self) -> bool {
        !self.patches.is_empty() || !self.order.is_empty()
    }

    /// What control meets first on reaching `place`.
    fn head(&self, place: Place) -> InstId {
        let mut first = self.first_of(place, Part::Main);
        while let Some(patch) =
            self.patches.get(&first.place).filter(|patch| patch.removed > 0 && patch.before.is_empty())
        {
            if !patch.after.is_empty() {
                return self.first_of(first.place, Part::After);
            }
            first = self.first_of(first.place.plus(patch.removed.into()), Part::Main);
        }
        first
    }

    fn is_removed(&self, place: Place) -> bool {
        self.patches.get(&place).is_some_and(|patch| patch.removed > 0)
    }

    /// All the instructions that stand for one of the input's, in order.
    fn instructions_at(&self, original: Inst) -> impl Iterator<Item = Inst> {
        let added = move |part| {
            let following = |inst: &Inst| {
                let ahead = inst.id.ahead.0.checked_sub(inst.instruction.len() as u32).filter(|&ahead| ahead > 0)?;
                self.instruction(InstId { ahead: Reverse(ahead), ..inst.id })
            };
            let first = Some(self.first_of(original.id.place, part)).filter(|first| first.ahead.0 > 0);
            std::iter::successors(first.and_then(|first| self.instruction(first)), following)
        };
        let kept = Some(original).filter(|_| !self.is_removed(original.id.place));
        added(Part::Main).chain(kept).chain(added(Part::After)).chain(added(Part::Trampoline))
    }

    fn first_of(&self, place: Place, part: Part) -> InstId {
        InstId {
            place,
            part,
            ahead: Reverse(self.patches.get(&place).map_or(0, |patch| patch.part(part).len() as u32)),
        }
    }

    /// Decodes an instruction. `None` if the bytes are none that padfn knows.
    pub fn instruction(&self, id: InstId) -> Option<Inst> {
        if id.ahead.0 > 0 {
            return added::instruction(self, id);
        }
        let mut reader = Reader::new(self.lifted.object, id.place.section);
        let step = reader.read(id.place.offset).filter(Step::relocs_fit)?;
        let (is_relocated, is_dispatch, destination) =
            (!step.relocs.is_empty(), step.is_dispatch(), reader.destination(&step));
        Some(Inst { id, instruction: step.instruction, is_relocated, is_dispatch, destination })
    }

    /// Decodes the input's instruction at a place, whatever edits it has, and whichever function it is in.
    #[doc(hidden)]
    pub fn input_instruction(&self, place: Place) -> Option<Inst> {
        self.instruction(InstId::original(place))
    }

    /// The instruction at `place`, unless control leaves this function there.
    fn within(&self, place: Place) -> Option<InstId> {
        let is_code = place.offset < self.lifted.object.section(place.section).len();
        let is_elsewhere = || {
            self.lifted.starts_function(place)
                || place.section != self.extent.entry.section && self.lifted.is_plt(place.section)
        };
        (is_code && (place == self.extent.entry || !is_elsewhere())).then(|| self.head(place))
    }

    /// The instruction that control falls through to, unless that is another function's entry.
    pub fn next(&self, inst: &Inst) -> Option<InstId> {
        let (id, length) = (inst.id, inst.instruction.len() as u32);
        if !falls_through(&inst.instruction) {
            return None;
        }
        let is_last_call =
            is_call(&inst.instruction) && (id.ahead.0 == 0 || id.ahead.0 == length && self.is_removed(id.place));
        let next = match id.ahead.0 {
            0 => self.behind(id, Some(length)),
            ahead => self.reached(InstId { ahead: Reverse(ahead.checked_sub(length)?), ..id }),
        };
        next.filter(|next| !(is_last_call && next.place != id.place && self.lifted.ends_fragment(next.place)))
    }

    /// The instruction that control runs on coming to a point in added code, which may be the end of that.
    fn reached(&self, id: InstId) -> Option<InstId> {
        if id.ahead.0 > 0 || id.part == Part::Main && !self.is_removed(id.place) {
            Some(id)
        } else {
            self.behind(id, None)
        }
    }

    /// What follows the end of a part. `length` is that of the input's instruction, if it is at hand.
    fn behind(&self, id: InstId, length: Option<u32>) -> Option<InstId> {
        let appended = self.first_of(id.place, Part::After);
        if id.part == Part::Main && appended.ahead.0 > 0 {
            return Some(appended);
        }
        let length = length.or_else(|| Some(self.instruction(InstId::original(id.place))?.instruction.len() as u32))?;
        self.within(id.place.plus(length.into()))
    }

    pub(crate) fn lifted(&self) -> &'p Lifted<'p> {
        self.lifted
    }

    pub(crate) fn fixup_of(&self, inst: &Inst) -> Option<&Fixup> {
        added::fixup_of(self, inst)
    }

    pub(crate) fn jumps_to_entry(&self) -> Vec<Inst> {
        added::jumps_to_entry(self)
    }

    /// Whether a call or a jump leads to the function or the import of this name in C: directly, through its slot, or
    /// through a register that is loaded from that on every path in the [graph](Self::cfg).
    pub fn calls(&self, inst: &Inst, name: &str) -> bool {
        callee::calls(self, inst, name)
    }

    /// Whether direct calls lead here from the function of this name in C, through any others of the same object or linked file.
    pub fn is_called_by(&self, name: &str) -> bool {
        callee::is_called_by(self, name)
    }

    /// Whether a jump is a tail call.
    pub(crate) fn leaves_for_function(&self, jump: &Inst) -> bool {
        let is_entry = |place: Place| self.lifted.starts_function(place) || self.lifted.is_plt(place.section);
        let is_named = || jump.is_relocated || jump.instruction.is_ip_rel_memory_operand();
        jump.instruction.flow_control() != FlowControl::Next
            && !is_call(&jump.instruction)
            && !jump.is_dispatch
            && jump.destination.map_or_else(is_named, is_entry)
    }

    /// Whether it is called as C functions are, once the program has started. That is not so of the start of a program, a
    /// cold part, an IFUNC's resolver, a [thunk](Self::is_thunk), and the routines that padfn adds.
    pub fn is_ordinary(&self) -> bool {
        callee::is_ordinary(self)
    }

    /// Whether it is one of the thunks that compilers use in place of a return or an indirect branch, or to learn an address.
    pub fn is_thunk(&self) -> bool {
        callee::is_thunk(self)
    }

    /// Where an exception that a call throws is caught or cleaned up after.
    pub fn landing_pad(&self, inst: &Inst) -> Option<InstId> {
        self.lifted.landing_pad(inst.id.place).filter(|_| is_call(&inst.instruction)).and_then(|pad| self.within(pad))
    }

    /// Whether control may arrive at an instruction from outside this function's own flow.
    pub(crate) fn is_entered(&self, id: InstId) -> bool {
        let text = self.lifted.analysis().text(id.place.section);
        // A target that is deleted hands its part on.
        let is_target = |place: Place| text.has(place.offset, mark::TARGET);
        let mut head = id.place;
        let mut deleted = self.patches.range(..id.place).rev().take_while(|&(&place, patch)| {
            let is_gone = patch.removed > 0 && patch.before.is_empty() && patch.after.is_empty();
            is_gone && place.plus(patch.removed.into()) == std::mem::replace(&mut head, place)
        });
        self.head(id.place) == id && (is_target(id.place) || deleted.any(|(&place, _)| is_target(place)))
            || !self.patches.is_empty() && added::is_jumped_to(self, id)
    }

    /// Whether a NOP is there for alignment, so that it may go when the code ahead of it moves.
    pub fn is_alignment(&self, id: InstId) -> bool {
        let is_fill = || {
            let fills = &self.lifted.analysis().text(id.place.section).fills;
            let later = &fills[fills.partition_point(|fill| fill.range.end <= id.place.offset)..];
            later.first().is_some_and(|fill| fill.range.contains(&id.place.offset))
        };
        id == InstId::original(id.place) && !self.lifted.object.is_linked() && is_fill()
    }

    pub(crate) fn is_computed_jump(&self, inst: &Inst) -> bool {
        inst.is_dispatch && self.lifted.analysis().indirect_jump(inst.id.place) == IndirectJump::Computed
    }

    pub(crate) fn ends_block(&self, inst: &Inst) -> bool {
        let goes_on = inst.instruction.flow_control() == FlowControl::Next || is_call(&inst.instruction);
        !goes_on || self.landing_pad(inst).is_some()
    }

    /// Its basic blocks. They are built on the first call, which analyses the whole object.
    pub fn cfg(&self) -> &Cfg {
        self.cfg.get_or_init(|| Box::new(Cfg::build(self)))
    }

    /// Frees its graph, which takes many times the bytes of its code. [`Self::cfg`] builds it again.
    #[doc(hidden)]
    pub fn forget_cfg(&mut self) {
        self.cfg.take();
    }

    /// Counts the instructions of one graph or one search for paths.
    #[doc(hidden)]
    pub fn step_meter(&self) -> Meter<'p> {
        self.program.steps.meter(self.extent.entry)
    }

    /// Counts the edits of one pass.
    #[doc(hidden)]
    pub fn edit_meter(&self) -> Meter<'p> {
        self.program.edits.meter(self.extent.entry)
    }

    /// [`Program::check_limits`], for its object.
    #[doc(hidden)]
    pub fn check_limits(&self) -> Result<()> {
        self.program.check_limits()
    }

    /// Where a jump leads within this function. A tail call leads nowhere, and a jump through a table to many places.
    pub fn targets(&self, inst: &Inst) -> Vec<InstId> {
        self.targets_through(inst, |_| true)
    }

    /// As [`Self::targets`], less the targets of each table that is not wanted, which cost no time.
    #[doc(hidden)]
    pub fn targets_through(&self, inst: &Inst, is_wanted: impl FnMut(TargetSet) -> bool) -> Vec<InstId> {
        targets::targets_through(self, inst, is_wanted)
    }

    /// The address that a disassembler shows for an instruction of the input. One that a pass inserted has the address of
    /// the instruction that follows it.
    pub fn address(&self, id: InstId) -> u64 {
        self.lifted.object.address(id.place)
    }

    /// Whether a user means this function by `name`: a symbol, a demangled name with or without its signature, or the
    /// entry's address as `0x1a0`.
    pub fn has_name(&self, name: &str) -> bool {
        // 32-bit Windows puts an underscore ahead of every C name.
        let is_decorated = self.bitness() == 32 && !self.lifted.object.is_elf();
        let is_meant = |symbol: &str| {
            is_meant_by(symbol, name)
                || is_decorated && symbol.strip_prefix('_').is_some_and(|plain| is_meant_by(plain, name))
        };
        let address = name.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        address == Some(self.address(self.entry()))
            || self.name() == name
            || self.names().any(|symbol| is_meant(&symbol))
    }

    /// The function as the input has it.
    pub fn unedited(&self) -> Self {
        Self::new(self.program, self.extent)
    }

    /// The instructions in the function's own bytes, in order, whether or not control reaches them. Data is left out, and
    /// so is the fill behind the last one. No instruction belongs to two functions. This analyses the whole object.
    pub fn own_instructions(&self) -> Vec<Inst> {
        self.each_own_instruction().collect()
    }

    /// As [`Self::own_instructions`], one at a time. A list takes up to 72 times the bytes of the code.
    #[doc(hidden)]
    pub fn each_own_instruction(&self) -> impl Iterator<Item = Inst> {
        own_code::each_own_instruction(self)
    }

    /// As [`Self::each_own_instruction`], followed by those of its cold parts that have no name, and so are no functions.
    #[doc(hidden)]
    pub fn each_instruction_with_cold_parts(&self) -> impl Iterator<Item = Inst> {
        own_code::each_own_instruction(self).chain(own_code::unnamed_cold_parts(self))
    }

    /// Its bytes, up to the next entry. What is left of a function with a second entry goes to that one.
    pub(crate) fn own_range(&self) -> Range<u32> {
        own_code::own_range(self)
    }

    /// Whether control reaches bytes of its own that cannot be decoded, so that [`Self::own_instructions`] lacks some.
    pub fn has_undecodable_code(&self) -> bool {
        coverage::has_undecodable_code(self)
    }

    /// An instruction in AT&T syntax, with demangled symbols where it refers to any.
    pub fn text(&self, inst: &Inst) -> String {
        syntax::text(self, inst)
    }

    /// What an instruction's constants point into.
    pub fn references(&self, inst: &Inst) -> References {
        storage::references(self, inst)
    }

    /// What stands behind an instruction that does not fall through.
    #[doc(hidden)]
    pub fn trap_behind(&self, inst: &Inst) -> Trap {
        trap::trap_behind(self, inst)
    }

    /// Whether a patch does no more than claim the `int3` that a linked file has there already.
    #[doc(hidden)]
    pub fn only_claims_trap(&self, place: Place, patch: &Patch) -> bool {
        trap::only_claims_trap(self, place, patch)
    }

    /// Works out what is live at each instruction.
    pub fn liveness(&self) -> Liveness {
        liveness::liveness(self, Outside::ReadsAll)
    }

    /// The same, if all calls and returns keep to the calling convention. Then the flags are dead at each of those, and so are
    /// the scratch registers that hold no argument or result.
    ///
    /// That is safe for what a compiler has made of C, C++ or Rust, even where it keeps values in scratch registers across a
    /// call of a function that it can see. It is not safe for assembly or for a compiler's own calling conventions, such as
    /// `preserve_all`, `regcall`, and those of Go, Swift, OCaml and Haskell.
    pub fn liveness_by_convention(&self) -> Liveness {
        liveness::liveness(self, Outside::KeepsConvention)
    }

    /// Lays edits over the function. Their identifiers all refer to the function as it was before the call.
    pub fn apply(&mut self, edits: Vec<Edit>) -> Result<()> {
        apply::apply(self, edits)
    }

    /// Whether an instruction may be parted from the one ahead of it. Those of a Win64 epilog may not.
    pub fn may_insert_before(&self, id: InstId) -> bool {
        id != InstId::original(id.place) || !self.lifted.is_within_epilog(id.place)
    }

    /// Whether an instruction is known to be one, so that it can be edited. Bytes that nothing is seen to reach may be data.
    pub fn is_proved(&self, id: InstId) -> bool {
        self.lifted.analysis().text(id.place.section).has(id.place.offset, mark::START)
    }

    /// Whether [`Edit::Delete`] and [`Edit::Replace`] can take an instruction out.
    pub fn may_delete(&self, id: InstId) -> bool {
        if id.ahead.0 > 0 { added::may_delete(self, id) } else { self.lifted.may_remove(id.place) }
    }
}
