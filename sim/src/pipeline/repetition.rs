//! Finds the point from which the pipeline repeats itself, so that a long run need not be simulated in full.
//!
//! Once an iteration, the state is compared with one saved state, which is replaced at growing intervals (Brent's
//! method). States are compared whole, relative to the current cycle and operation, so skipping changes no result.

use super::Core;
use super::observer::Observer;

pub(super) struct Period<O> {
    pub cycles: u64,
    pub ops: u64,
    /// The observer as it was one period ago.
    pub start: O,
}

struct Saved<O> {
    now: u64,
    tail: u64,
    /// Enough to tell most states apart without describing them.
    outline: (usize, u64),
    /// The small part of the state, then all of it.
    brief: usize,
    state: Vec<u64>,
    observer: O,
}

pub(super) struct Search<O> {
    next_look: u64,
    looks: u64,
    next_save: u64,
    saved: Option<Saved<O>>,
    state: Vec<u64>,
}

impl<O> Default for Search<O> {
    fn default() -> Self {
        Search { next_look: 0, looks: 0, next_save: 4, saved: None, state: Vec::new() }
    }
}

impl<O: Observer> Search<O> {
    #[inline]
    pub fn step<'a>(&mut self, core: &impl Core<'a>, now: u64, observer: &O) -> Option<Period<O>> {
        let window = &core.units().window;
        if window.tail < self.next_look || !observer.can_repeat(window.head) {
            return None;
        }
        self.next_look = (window.tail + 1).next_multiple_of(window.program.ops.len() as u64);
        self.look(core, now, observer)
    }

    fn look<'a>(&mut self, core: &impl Core<'a>, now: u64, observer: &O) -> Option<Period<O>> {
        let (units, state) = (core.units(), &mut self.state);
        let window = &units.window;
        let outline = (window.position(), window.tail - window.head);
        self.looks += 1;
        let saving = self.looks == self.next_save;
        let rival = self.saved.as_ref().filter(|saved| saved.outline == outline);
        if !saving && rival.is_none() {
            return None;
        }
        state.clear();
        core.describe(now, state);
        units.ports.describe(now, state);
        let brief = state.len();
        if !saving && rival.is_some_and(|saved| saved.state[..saved.brief] != state[..]) {
            return None;
        }
        units.memory.describe(window, state);
        units.renamer.describe(window, now, state);
        window.describe(now, state);
        if let Some(saved) = self.saved.take_if(|saved| saved.outline == outline && saved.state == *state) {
            return Some(Period { cycles: now - saved.now, ops: window.tail - saved.tail, start: saved.observer });
        }
        if saving {
            self.next_save += self.next_save / 2;
            let (state, observer) = (state.clone(), observer.clone());
            self.saved = Some(Saved { now, tail: window.tail, outline, brief, state, observer });
        }
        None
    }
}
