//! `shuffle`: moves every function, with the functions and their blocks in a random order.
//!
//! It makes no program better. It is the test of moving code: whatever a real layout could break, this breaks sooner.

use padfn_binfmt::{Edit, Function, InstId};

use crate::pass::{Outcome, Pass};

/// One in so many fragments is split in two parts.
const SPLIT_ODDS: u32 = 3;

/// The pass and its setting.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Shuffle {
    /// The same seed gives the same order.
    pub seed: u64,
}

impl Shuffle {
    pub(crate) const NAME: &str = "shuffle";
}

impl Pass for Shuffle {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn run(&self, function: &Function) -> Outcome {
        let entry = function.entry();
        // Each function has a stream of its own, so the threads have no bearing on the result.
        let mut random =
            fastrand::Rng::with_seed(fastrand::Rng::with_seed(self.seed).u64(..) ^ function.address(entry));
        let mut parts = Vec::new();
        let mut fragments = function.block_starts();
        fragments.sort_by_key(|blocks| blocks[0]);
        for mut blocks in fragments {
            random.shuffle(&mut blocks[1..]);
            let is_split = blocks.len() > 1 && random.u32(..SPLIT_ODDS) == 0;
            let rest = is_split.then(|| blocks.split_off(random.usize(1..blocks.len())));
            parts.extend([blocks].into_iter().chain(rest));
        }
        // gdb moves a breakpoint that lies below its function's entry to the entry. So each part stays on its side of that.
        let mut ranks: Vec<u64> = parts.iter().map(|_| random.u64(..)).collect();
        ranks.sort_unstable();
        let order = |(blocks, rank): (Vec<_>, _)| Edit::Order {
            blocks: blocks.into_iter().map(InstId::original).collect(),
            rank,
        };
        Outcome { edits: parts.into_iter().zip(ranks).map(order).collect(), ..Outcome::default() }
    }
}
