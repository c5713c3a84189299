//! Why a fragment has to run where it stands.
//!
//! A copy does what the original does, with two exceptions: its instructions have other addresses, and so have the return
//! addresses that its calls push. Each check here looks for a way in which the program could notice one of those.

use foldhash::HashSet;
use iced_x86::InstructionInfoFactory;
use padfn_format::Reason;
use padfn_format::loaded::Loaded;
use padfn_format::place::Place;
use rayon::prelude::*;

use super::{Body, Flow, Fragment, Instruction, is_plt, return_address};
use crate::decode::NOP;
use crate::jump_table::IndirectJump;
use crate::pinning::KnownAddresses;
use crate::{Lifted, PinnedRanges};

/// `lea 0(%rsp), %rsp`, which `ms_hook_prologue` puts at an entry for a hot patch to overwrite.
const HOOK_PROLOGUE: &[u8] = &[0x48, 0x8d, 0xa4, 0x24, 0, 0, 0, 0];
/// A debugger learns of new libraries and of compiled code from a breakpoint on one of these, which calls must not pass by. It
/// takes the address from `r_debug` or from the dynamic symbols, and those name the old code.
const DEBUGGER_HOOKS: [&[u8]; 5] =
    [b"_dl_debug_state", b"_rtld_debug_state", b"r_debug_state", b"rtld_db_dlactivity", b"__jit_debug_register_code"];
const RET: u8 = 0xc3;
const CALL: u8 = 0xe8;

/// What the checks of all fragments share.
pub struct Obstacles<'l> {
    lifted: &'l Lifted<'l>,
    loaded: &'l Loaded<'l>,
    pinned: PinnedRanges,
    known: KnownAddresses<'l>,
    /// The addresses of the functions that count from their return addresses.
    base_takers: HashSet<u64>,
}

impl<'l> Obstacles<'l> {
    pub fn new(lifted: &'l Lifted, loaded: &'l Loaded) -> Self {
        // Instructions that overlap are pinned against edits. Each can be copied by itself.
        let pinned: Vec<_> =
            lifted.analysis().pinned.iter().filter(|pinned| pinned.reason != Reason::FixedSequence).cloned().collect();
        let takes_base = |info: &mut InstructionInfoFactory, entry: Place| {
            return_address::is_used_as_base(lifted, entry, info).then(|| lifted.object.address(entry))
        };
        let entries = lifted.extents().par_iter().map(|function| function.entry);
        let base_takers: Vec<_> = entries.map_init(InstructionInfoFactory::new, takes_base).flatten().collect();
        let base_takers = base_takers.into_iter().collect();
        Self {
            lifted,
            loaded,
            pinned: PinnedRanges::exact(&pinned),
            known: KnownAddresses::new(lifted, loaded),
            base_takers,
        }
    }

    pub fn check(&self, body: &Body) -> Result<(), Reason> {
        let Self { lifted, loaded, .. } = *self;
        let (fragment, object) = (body.fragment, lifted.object);
        let unless = |reason: Reason, is_in_the_way: bool| if is_in_the_way { Err(reason) } else { Ok(()) };
        let addresses = object.address(fragment.start)..object.address(fragment.places().end);
        loaded.obstacle.or(self.pinned.overlapping(fragment.section(), &fragment.range())).map_or(Ok(()), Err)?;
        unless(Reason::FixedSequence, is_plt(lifted, fragment) || self.is_patched_at_run_time(body))?;
        unless(
            Reason::RelocatedField,
            loaded.has_text_relocations && loaded.has_relocated_field_in(addresses.clone()),
        )?;
        // Two instructions may share their end, as where a jump skips a prefix. Any other overlap has no one order.
        let is_askew = |pair: &[Instruction]| pair[1].at < pair[0].end() && pair[1].end() != pair[0].end();
        unless(Reason::FixedSequence, body.instructions.windows(2).any(is_askew))?;
        // A static probe is a NOP whose note can follow it. Any other table that names an instruction cannot.
        let anchored = &loaded.anchored[loaded.anchored.partition_point(|&address| address < addresses.start)..];
        let is_probe = |address: u64| object.bytes_at(address).first() == Some(&NOP);
        unless(
            Reason::UnknownSection,
            anchored.iter().take_while(|&&address| address < addresses.end).any(|&address| !is_probe(address)),
        )?;
        unless(Reason::OwnAddress, body.instructions.iter().any(|call| self.shows_address(fragment, call)))?;
        unless(Reason::KnownAddress, self.known.holds_any(fragment) || self.is_debugger_hook(fragment))?;
        // It may lead to any instruction, even one that a jump to the copy would overwrite.
        unless(
            Reason::AddressArithmetic,
            body.indirect_jumps(lifted).any(|(_, jump)| matches!(jump, IndirectJump::Computed)),
        )
    }

    fn is_debugger_hook(&self, fragment: Fragment) -> bool {
        let mut labels = self.lifted.declared.labels_at(fragment.start).iter();
        labels.any(|&(_, index)| DEBUGGER_HOOKS.contains(&self.lifted.object.symbols[index as usize].name))
    }

    fn is_patched_at_run_time(&self, body: &Body) -> bool {
        let (section, start) = (body.fragment.section(), body.fragment.start);
        self.lifted.object.section(section).data[start.offset as usize..].starts_with(HOOK_PROLOGUE)
            || self.lifted.analysis().patch_space.overlaps(body.fragment.places())
    }

    /// Whether the return address that an instruction pushes serves for more than returning.
    fn shows_address(&self, fragment: Fragment, call: &Instruction) -> bool {
        let (object, next) = (self.lifted.object, fragment.section().at(call.end()));
        let data = &object.section(fragment.section()).data;
        // `__morestack` goes on one byte behind its return address, which is that of a `ret`. The large code model calls it indirectly.
        let may_split_stack = data.get(next.offset as usize) == Some(&RET)
            && next.offset + 1 < fragment.end
            && self.lifted.follows_call(next);
        let is_inner =
            || (object.address(fragment.start) + 1..object.address(fragment.places().end)).contains(&call.target);
        let is_call = call.flow == Flow::Call && data[call.at as usize + usize::from(call.field) - 1] == CALL;
        may_split_stack || is_call && (is_inner() || self.base_takers.contains(&call.target))
    }
}
