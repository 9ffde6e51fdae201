//! Masks that equality deletes have been resolved to, each with exactly the files that it reflects.

use std::sync::Arc;

use quick_cache::{Weighter, sync::Cache};
use roaring::RoaringBitmap;
use scanfleet_protocol::{lock::Mutex, wire::Task};
use scanfleet_storage::Files;

use super::{Mask, equality::Use};

const ENTRY_BYTES: u64 = 200;

/// The caller's rights, the data file, and the task's byte range.
type Key = (u64, u64, u64, Option<u64>);

/// A run of a list's files, which starts at a task's first.
#[derive(Clone, Copy)]
struct Covered {
    files: u32,
    digest: u64,
}

#[derive(Clone)]
struct Entry {
    covers: Arc<[Covered]>,
    mask: Mask,
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<Key, Entry> for ByMemory {
    fn weight(&self, _: &Key, entry: &Entry) -> u64 {
        ENTRY_BYTES + entry.mask.serialized_size() as u64
    }
}

pub struct ResolvedMasks(Cache<Key, Entry, ByMemory>);

/// What the cache had for a task, and what a complete mask for it would cover.
pub struct Resolved {
    pub mask: Mask,
    key: Key,
    covers: Arc<[Covered]>,
}

impl ResolvedMasks {
    pub fn new(bytes: u64) -> Self {
        Self(Cache::with_weighter(1024, bytes, ByMemory))
    }

    pub fn bytes(&self) -> u64 {
        self.0.weight()
    }

    /// Moves each use past the files that the cached mask reflects. A mask that reflects any file that the task
    /// lacks, as one from a later snapshot does, is not used.
    pub fn look_up(&self, files: &Files, task: &Task, uses: &mut [Use]) -> Resolved {
        let key = (files.cache_scope(), task.file().digest(), task.start, task.end);
        let covered = |used: &Use, files| Some(Covered { files, digest: used.list.digest(used.first, files)? });
        let covers = uses.iter().filter_map(|used| covered(used, used.list.len() - used.first)).collect();
        let mut resolved = Resolved { mask: Mask::default(), key, covers };
        let Some(entry) = self.0.get(&key).filter(|_| !uses.is_empty()) else { return resolved };
        let starting_with = |run: &Covered| {
            let index =
                uses.iter().position(|used| covered(used, run.files).is_some_and(|own| own.digest == run.digest))?;
            Some((index, uses[index].first + run.files))
        };
        if let Some(skips) = entry.covers.iter().map(starting_with).collect::<Option<Vec<_>>>() {
            skips.into_iter().for_each(|(index, first)| uses[index].first = first);
            resolved.mask = entry.mask;
        }
        resolved
    }

    pub fn store(&self, resolved: &Resolved, mask: Mask) {
        self.0.insert(resolved.key, Entry { covers: resolved.covers.clone(), mask });
    }
}

/// A mask that slices add to, and how many rows they have probed.
pub struct Filling(Mutex<(RoaringBitmap, u64)>);

impl Filling {
    pub fn new(resolved: &Resolved) -> Self {
        Self(Mutex::new((RoaringBitmap::clone(&resolved.mask), 0)))
    }

    pub fn add(&self, deleted: RoaringBitmap) {
        self.0.lock().0 |= deleted;
    }

    /// Counts a slice's rows. Returns the mask once every row of the task has been probed.
    pub fn finish(&self, rows: u64, task_rows: Option<u64>) -> Option<RoaringBitmap> {
        let (mask, probed) = &mut *self.0.lock();
        *probed += rows;
        (Some(*probed) == task_rows).then(|| std::mem::take(mask))
    }
}
