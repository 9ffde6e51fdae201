//! Parsed deletes, counted by the tasks that refer to them.

use std::{
    any::{Any, TypeId},
    collections::BTreeMap,
    ops::Deref,
    sync::Arc,
};

use hashbrown::HashMap;
use scanfleet_protocol::{Result, api::WorkerLoad, lock::Mutex};

use super::slot::{Outcome, Slot};
use crate::{cpu::Rank, read::Reader};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Key {
    kind: TypeId,
    /// The rights under which the entry was read.
    scope: u64,
    content: u64,
}

struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    references: u64,
    bytes: u64,
    /// Its key in `State::idle`, while it has no references.
    released: u64,
}

#[derive(Default)]
struct State {
    entries: HashMap<Key, Entry>,
    /// Least recently used first.
    idle: BTreeMap<u64, Key>,
    releases: u64,
    references: u64,
    held_bytes: u64,
    idle_bytes: u64,
    loads: u64,
    hits: u64,
}

pub struct DeleteCache {
    budget: u64,
    state: Mutex<State>,
}

/// Keeps an entry in the cache until it is dropped.
pub struct Reference<T> {
    cache: Arc<DeleteCache>,
    key: Key,
    value: Arc<T>,
}

impl DeleteCache {
    pub fn new(budget: u64) -> Self {
        Self { budget, state: Mutex::default() }
    }

    /// `empty` makes the entry if there is none. It must not load anything.
    pub fn reference<T: Any + Send + Sync>(
        self: &Arc<Self>,
        scope: u64,
        content: u64,
        empty: impl Fn() -> T,
    ) -> Reference<T> {
        let key = Key { kind: TypeId::of::<T>(), scope, content };
        let state = &mut *self.state.lock();
        let entry = state.entries.entry(key).or_insert_with(|| Entry {
            value: Arc::new(empty()),
            references: 0,
            bytes: 0,
            released: 0,
        });
        if entry.references == 0 {
            state.idle.remove(&entry.released);
            state.idle_bytes -= entry.bytes;
            state.held_bytes += entry.bytes;
        }
        entry.references += 1;
        state.references += 1;
        // The key has the type in it, so the downcast holds.
        let value = entry.value.clone().downcast().unwrap_or_else(|_| Arc::new(empty()));
        Reference { cache: self.clone(), key, value }
    }

    pub fn describe(&self, load: &mut WorkerLoad) {
        let state = self.state.lock();
        (load.delete_references, load.delete_loads, load.delete_hits) = (state.references, state.loads, state.hits);
        (load.delete_bytes_held, load.delete_bytes_idle) = (state.held_bytes, state.idle_bytes);
    }
}

impl State {
    fn charge(&mut self, key: Key, bytes: u64, budget: u64) {
        self.entries.entry(key).and_modify(|entry| entry.bytes += bytes);
        self.held_bytes += bytes;
        self.trim(budget);
    }

    fn trim(&mut self, budget: u64) {
        while self.held_bytes + self.idle_bytes > budget
            && let Some((_, key)) = self.idle.pop_first()
        {
            self.idle_bytes -= self.entries.remove(&key).map_or(0, |entry| entry.bytes);
        }
    }
}

impl<T> Reference<T> {
    /// The value of one of the entry's slots. The first to ask runs `load`, which also says how many bytes it adds.
    pub async fn load<V, F>(&self, slot: &Slot<V>, reader: &Reader, load: impl FnOnce() -> F) -> Result<V>
    where
        V: Clone + Send + Sync + 'static,
        F: Future<Output = Result<(V, u64)>> + Send + 'static,
    {
        // A reader may be waiting for this, whichever run happened to ask first.
        let (value, outcome) = slot.get(|| reader.worker.cpu.spawn(&Rank::first(), load())).await?;
        let mut state = self.cache.state.lock();
        match outcome {
            Outcome::Loaded { bytes } => {
                state.loads += 1;
                state.charge(self.key, bytes, self.cache.budget);
            }
            Outcome::Shared => state.hits += 1,
        }
        Ok(value)
    }

    /// Raises the entry's charge to `bytes`, unless the budget has no room for that.
    pub fn try_reserve(&self, bytes: u64) -> bool {
        let mut state = self.cache.state.lock();
        let more = bytes.saturating_sub(state.entries.get(&self.key).map_or(0, |entry| entry.bytes));
        let fits = more == 0 || state.held_bytes.saturating_add(more) <= self.cache.budget;
        if fits {
            state.charge(self.key, more, self.cache.budget);
        }
        fits
    }
    /// For a load, which must not keep the entry referenced.
    pub fn value(&self) -> Arc<T> {
        self.value.clone()
    }
}

impl<T> Clone for Reference<T> {
    fn clone(&self) -> Self {
        let mut state = self.cache.state.lock();
        state.entries.entry(self.key).and_modify(|entry| entry.references += 1);
        state.references += 1;
        Self { cache: self.cache.clone(), key: self.key, value: self.value.clone() }
    }
}

impl<T> Deref for Reference<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Reference<T> {
    fn drop(&mut self) {
        let state = &mut *self.cache.state.lock();
        let Some(entry) = state.entries.get_mut(&self.key) else { return };
        state.references -= 1;
        entry.references -= 1;
        if entry.references > 0 {
            return;
        }
        state.held_bytes -= entry.bytes;
        if entry.bytes == 0 {
            state.entries.remove(&self.key);
            return;
        }
        state.releases += 1;
        entry.released = state.releases;
        state.idle.insert(entry.released, self.key);
        state.idle_bytes += entry.bytes;
        state.trim(self.cache.budget);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counters(cache: &DeleteCache) -> (u64, u64, u64) {
        let mut load = WorkerLoad::default();
        cache.describe(&mut load);
        (load.delete_references, load.delete_bytes_held, load.delete_bytes_idle)
    }

    #[test]
    fn an_entry_is_held_until_its_last_reference_goes_and_then_idles() {
        let cache = Arc::new(DeleteCache::new(100));
        let first = cache.reference(0, 1, || "loaded");
        assert!(first.try_reserve(60));
        let second = first.clone();
        drop(first);
        assert_eq!(counters(&cache), (1, 60, 0));
        drop(second);
        assert_eq!(counters(&cache), (0, 0, 60));
        let again = cache.reference(0, 1, || "new");
        assert_eq!((*again, counters(&cache)), ("loaded", (1, 60, 0)));
    }

    #[test]
    fn idle_entries_make_room_oldest_first_and_held_ones_never() {
        let cache = Arc::new(DeleteCache::new(100));
        let held = cache.reference(0, 0, || "loaded");
        assert!(held.try_reserve(30));
        for content in 1..=3 {
            assert!(cache.reference(0, content, || "loaded").try_reserve(30));
        }
        assert!(!cache.reference(0, 4, || "loaded").try_reserve(71));
        assert_eq!(
            [0, 1, 2, 3].map(|content| *cache.reference(0, content, || "new")),
            ["loaded", "new", "loaded", "loaded"]
        );
    }

    #[test]
    fn callers_with_other_rights_share_nothing() {
        let cache = Arc::new(DeleteCache::new(100));
        let _mine = cache.reference(1, 7, || "mine");
        assert_eq!(*cache.reference(2, 7, || "theirs"), "theirs");
    }
}
