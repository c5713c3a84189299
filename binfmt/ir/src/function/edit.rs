//! The changes that passes ask for.

use std::cmp::Reverse;

use super::InstId;
use crate::snippet::target::{APPENDED, Aim};
use crate::snippet::{Position, Snippet};

/// A change that a pass asks for.
///
/// Code that branches, calls or refers to data is a [`Snippet`]. Plain bytes have to be whole instructions that refer to
/// no address and that fall through or trap. padfn keeps addresses and metadata true.
/// That the new instructions do the right thing, and leave the stack pointer alone, is up to the pass.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Edit {
    /// Puts instructions ahead of another. All that reached the other now reaches the first of them.
    Insert {
        /// The other instruction.
        before: InstId,
        /// The new instructions.
        bytes: Vec<u8>,
    },
    /// Puts instructions behind another, which neither calls nor goes on with the stack pointer changed. Jumps to the next instruction pass them by.
    Append {
        /// The other instruction.
        after: InstId,
        /// The new instructions.
        bytes: Vec<u8>,
    },
    /// Puts instructions in place of one that falls through, refers to no address and leaves the stack pointer alone.
    Replace {
        /// The old instruction.
        id: InstId,
        /// The new instructions.
        bytes: Vec<u8>,
    },
    /// Takes such an instruction out.
    Delete {
        /// The instruction.
        id: InstId,
    },
    /// Asks that an instruction start on a boundary. If layout cannot do it, it says so and makes the other edits.
    Align {
        /// The instruction.
        id: InstId,
        /// A power of two, up to 4096.
        boundary: u32,
    },
    /// Asks in the same way that some instructions neither cross a boundary nor end on one.
    AvoidBoundary {
        /// The first of them.
        first: InstId,
        /// The last, which follows in the same section.
        last: InstId,
        /// A power of two, up to 4096.
        boundary: u32,
    },
    /// Holds an instruction back with one-byte NOPs. Where they cannot stand ahead of it, as in a Win64 epilog or in a
    /// linked file, the listed predecessors are redirected through a stub of NOPs, or the NOPs go near the function's entry.
    Delay {
        /// The instruction.
        before: InstId,
        /// How many NOPs.
        nops: u32,
        /// Its predecessors on the paths that need the delay. None, if it is the function's entry.
        from: Vec<InstId>,
        /// How many of the NOPs an added jump stands for.
        nops_per_jump: u32,
    },
    /// Moves a function of a linked x86-64 ELF file, and puts some of its blocks one behind another. Jumps are added,
    /// inverted and dropped to match. Each such edit of a pass makes one part of the function, and they replace an earlier
    /// pass's. The entry leads its part, and a block that none lists stays behind the one ahead of it in the input.
    Order {
        /// The first instruction of each block.
        blocks: Vec<InstId>,
        /// The parts of all functions are placed in the order of their ranks.
        rank: u64,
    },
    /// Adds a snippet. [`Snippet`] makes it.
    #[doc(hidden)]
    Snippet { id: InstId, position: Position, snippet: Box<Snippet> },
}

impl Edit {
    pub(super) fn id(&self) -> InstId {
        match self {
            Self::Insert { before: id, .. }
            | Self::Append { after: id, .. }
            | Self::Replace { id, .. }
            | Self::Delete { id }
            | Self::Snippet { id, .. }
            | Self::Align { id, .. }
            | Self::AvoidBoundary { first: id, .. }
            | Self::Delay { before: id, .. } => *id,
            Self::Order { .. } => unreachable!("orders are taken out first"),
        }
    }

    /// All the instructions that it names.
    pub(super) fn ids(&self) -> impl Iterator<Item = InstId> {
        let others = match self {
            Self::AvoidBoundary { last, .. } => std::slice::from_ref(last),
            Self::Delay { from, .. } => from,
            _ => &[],
        };
        [self.id()].into_iter().chain(others.iter().copied()).chain(self.aims_inside())
    }

    /// The instructions that a snippet refers to behind the start of what is inserted at their place.
    pub(super) fn aims_inside(&self) -> impl Iterator<Item = InstId> {
        let fixups = if let Self::Snippet { snippet, .. } = self { &snippet.fixups[..] } else { &[] };
        fixups.iter().filter_map(|fixup| match fixup.aim {
            Aim::Inside { place, ahead } if ahead != APPENDED => {
                Some(InstId { ahead: Reverse(ahead), ..InstId::original(place) })
            }
            _ => None,
        })
    }

    pub(super) fn removes(&self) -> bool {
        matches!(self, Self::Replace { .. } | Self::Delete { .. } | Self::Snippet { position: Position::InsteadOf, .. })
    }
}
