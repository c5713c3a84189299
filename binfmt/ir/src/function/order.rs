//! A new order for a function's blocks. It is a side table, so identifiers and graphs keep their meaning.

use padfn_format::place::Place;

/// Blocks that are to stand one behind another. Those of each fragment make a part: the fragment of the entry, or a cold one.
///
/// A block that no chain lists stays behind the block that is ahead of it in the input.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chain {
    /// Where each block starts in the input. A fragment's first block has to come first in its chain.
    pub blocks: Vec<Place>,
    /// The chains of all functions are placed in the order of their ranks.
    pub rank: u64,
}

impl Chain {
    /// The rank of blocks that need no copy. Control goes to their old code, where that is safe.
    pub const STAYS: u64 = u64::MAX;
}
