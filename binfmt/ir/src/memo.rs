//! Answers that many functions ask for, on any thread.

use std::hash::Hash;
use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;

pub(crate) struct Memo<K, V>(Mutex<HashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    /// No lock is held while `find` runs, as that may wait for other threads. If two race, both get the first one's answer.
    pub fn get(&self, key: K, find: impl FnOnce(&K) -> V) -> V {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = known().get(&key).cloned();
        earlier.unwrap_or_else(|| {
            let found = find(&key);
            known().entry(key).or_insert(found).clone()
        })
    }
}
