//! Keeps the work on an object's functions in proportion to the size of its code.
//!
//! Many functions may jump into one body of code or through one table, and each then has all of it in its graph. Paths
//! multiply, and a branch of two bytes takes an edit of hundreds. So whatever does such work counts it on a [`Meter`], and
//! stops once the object's [`Budget`] is spent. What it found is then incomplete, and [`crate::Program::check_limits`] refuses the
//! object before anything is written or shown.
//!
//! A function is charged for the largest piece of work on it, not for the sum, so more passes spend no more. No meter
//! stops before the budget is spent, so whether it is spent does not depend on the order of the threads.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use padfn_format::model::{Object, Role};
use padfn_format::place::Place;

/// A meter counts this much for free, and then draws this much at a time. Few functions ever take the lock.
const INSTALMENT: u64 = 1 << 10;

/// The steps of any object, and those that each byte of its code adds.
const BASE_STEPS: u64 = 1 << 22;
const STEPS_PER_BYTE: u64 = 4;
/// The edits of any object, and the bytes of code that add one. Compiled code has a branch in about fourteen bytes.
const BASE_EDITS: u64 = 1 << 18;
const BYTES_PER_EDIT: u64 = 4;

/// How much of one kind of work an object's functions may take.
pub(crate) struct Budget {
    pub limit: u64,
    spent: AtomicU64,
    /// What each function has drawn, by its entry.
    drawn: Mutex<HashMap<Place, u64>>,
}

impl Budget {
    /// For the instructions of graphs and paths.
    pub fn of_steps(object: &Object) -> Self {
        Self::new(BASE_STEPS + STEPS_PER_BYTE * code_size(object))
    }

    /// For the edits of passes that make one at every branch.
    pub fn of_edits(object: &Object) -> Self {
        Self::new(BASE_EDITS + code_size(object) / BYTES_PER_EDIT)
    }

    fn new(limit: u64) -> Self {
        Self { limit, spent: AtomicU64::new(0), drawn: Mutex::default() }
    }

    pub fn meter(&self, function: Place) -> Meter<'_> {
        Meter { budget: self, function, used: 0, granted: INSTALMENT }
    }

    pub fn is_spent(&self) -> bool {
        self.spent.load(Ordering::Relaxed) > self.limit
    }

    /// Raises a function's share to `amount`. False if the budget is spent.
    fn draw(&self, function: Place, amount: u64) -> bool {
        let mut drawn = self.drawn.lock().unwrap_or_else(PoisonError::into_inner);
        let share = drawn.entry(function).or_insert(INSTALMENT);
        self.spent.fetch_add(amount.saturating_sub(*share), Ordering::Relaxed);
        *share = amount.max(*share);
        !self.is_spent()
    }
}

pub(crate) fn code_size(object: &Object) -> u64 {
    object.sections_with(Role::Code).map(|(_, section)| u64::from(section.len())).sum()
}

/// Counts one piece of work on one function.
#[doc(hidden)]
pub struct Meter<'p> {
    budget: &'p Budget,
    function: Place,
    used: u64,
    granted: u64,
}

impl Meter<'_> {
    /// Counts `amount` more. False if the work has to stop, and the object will be refused.
    #[must_use]
    pub fn take(&mut self, amount: usize) -> bool {
        self.used += amount as u64;
        if self.used > self.granted && self.budget.draw(self.function, self.used + INSTALMENT) {
            self.granted = self.used + INSTALMENT;
        }
        self.used <= self.granted
    }
}
