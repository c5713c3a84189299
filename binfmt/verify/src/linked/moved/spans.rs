//! What a table says of each byte of some code, and the comparison of two such tables along the runs of a part.

use padfn_format::move_map::{MovedFragment, Part, RunKind};

/// Values by address. Each holds up to the start of the next, and the first starts at zero.
pub(super) struct Spans<T> {
    starts: Vec<u64>,
    values: Vec<T>,
}

/// A byte of a copy, and the old byte that it stands for.
#[derive(Clone, Copy)]
pub(super) struct Twins {
    pub old: u64,
    pub new: u64,
}

impl<T: Default> Default for Spans<T> {
    fn default() -> Self {
        Self { starts: vec![0], values: vec![T::default()] }
    }
}

impl<T> Spans<T> {
    /// Gives every address one value.
    pub fn reset(&mut self, value: T) {
        self.starts.truncate(1);
        self.values.clear();
        self.values.push(value);
    }

    /// Gives another value to all from `start` on. False if a value starts later than that.
    #[must_use]
    pub fn push(&mut self, start: u64, value: T) -> bool {
        let is_in_order = self.starts.last().is_some_and(|&last| last <= start);
        if is_in_order {
            self.starts.push(start);
            self.values.push(value);
        }
        is_in_order
    }

    fn position(&self, address: u64) -> usize {
        self.starts.partition_point(|&start| start <= address) - 1
    }

    /// The position of the value at an address, which is no earlier than `position`.
    fn advance(&self, position: usize, address: u64) -> usize {
        position + self.starts[position + 1..].iter().take_while(|&&start| start <= address).count()
    }

    /// How many bytes from an address on have the value at `position`.
    fn reach(&self, position: usize, address: u64) -> u64 {
        self.starts.get(position + 1).map_or(u64::MAX, |next| next - address)
    }

    /// Whether no value has been pushed.
    pub fn is_uniform(&self) -> bool {
        self.values.len() == 1
    }

    pub fn at(&self, address: u64) -> &T {
        &self.values[self.position(address)]
    }

    /// Calls `compare` with the old and the new value of each stretch of a part in which neither changes.
    pub fn compare<E>(
        &self,
        new: &Self,
        fragment: &MovedFragment,
        part: &Part,
        mut compare: impl FnMut(&T, &T, Twins) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut after, mut compared) = (0, None);
        for (start, run) in part.placed_runs() {
            // A run that names the fragment's end has its last value.
            let old = (fragment.old.start + u64::from(run.old)).min(fragment.old.end.saturating_sub(1));
            let (end, mut twins) = (start + u64::from(run.new_size), Twins { old, new: start });
            let mut before = self.position(old);
            while twins.new < end {
                (before, after) = (self.advance(before, twins.old), new.advance(after, twins.new));
                if compared.replace((before, after)) != Some((before, after)) {
                    compare(&self.values[before], &new.values[after], twins)?;
                }
                let mut step = new.reach(after, twins.new).min(end - twins.new);
                if run.kind == RunKind::Copied {
                    step = step.min(self.reach(before, twins.old));
                    twins.old += step;
                }
                twins.new += step;
            }
        }
        Ok(())
    }
}
