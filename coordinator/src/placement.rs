//! Which worker gets which tasks.
//!
//! A [`Layout`] depends on the plan alone: it bundles small groups and cuts large ones into pieces. Bundles then go
//! to workers by rendezvous hashing under a load cap, so a repeat scan finds warm caches.

use std::ops::Range;

use hashbrown::HashMap;
use scanfleet_protocol::{Tuning, digest};

/// Opening a file costs about as much as decoding this many bytes.
const FILE_COST: u64 = 64 << 10;
/// No worker gets more than this many percent of its share, unless a piece fits nowhere.
const LOAD_CAP_PERCENT: u128 = 105;

/// What placement knows of a task.
#[derive(Clone, Copy, Debug)]
pub struct TaskShape {
    /// Equal for tasks that share delete files.
    pub group: u32,
    /// A hash that names the group from one commit to the next.
    pub key: u64,
    pub bytes: u64,
    /// The size of the equality files that a worker indexes for this task.
    pub key_bytes: u64,
}

impl TaskShape {
    pub fn cost(&self) -> u64 {
        self.bytes.min(1 << 40) + FILE_COST
    }
}

/// Consecutive tasks that go to one worker.
#[derive(Clone, Debug)]
pub struct Piece {
    pub tasks: Range<u32>,
    bundle: usize,
    cost: u64,
}

/// A large group, or neighbouring small ones.
#[derive(Default)]
struct Bundle {
    key: u64,
    cost: u64,
    /// The most workers that it is worth loading its deletes on.
    width: usize,
    pieces: Vec<usize>,
}

pub struct Layout {
    pub pieces: Vec<Piece>,
    bundles: Vec<Bundle>,
}

/// A worker, as placement sees it.
#[derive(Clone, Copy)]
pub struct Candidate {
    hash: u64,
    threads: u64,
}

impl Candidate {
    pub fn new(id: &str, threads: u32) -> Self {
        Self { hash: digest(id), threads: threads.max(1).into() }
    }

    fn score(&self, key: u64) -> u64 {
        let product = u128::from(self.hash ^ key) * 0x9e37_79b9_7f4a_7c15;
        let folded = u128::from((product >> 64) as u64 ^ product as u64) * 0xd6e8_feb8_6659_fd93;
        (folded >> 64) as u64 ^ folded as u64
    }
}

impl Layout {
    pub fn new(tasks: &[TaskShape], tuning: &Tuning) -> Self {
        let target = tuning.assignment_bytes();
        let group_of = |index: usize| if tuning.ignore_groups { index as u32 } else { tasks[index].group };
        // By group: its cost, and the bytes that each worker loads for it.
        let mut sizes: HashMap<u32, (u64, u64)> = HashMap::new();
        for (index, task) in tasks.iter().enumerate() {
            let (cost, key_bytes) = sizes.entry(group_of(index)).or_default();
            (*cost, *key_bytes) = (*cost + task.cost(), task.key_bytes.max(*key_bytes));
        }

        let (mut bundles, mut bundle_of, mut is_open) = (Vec::<Bundle>::new(), HashMap::new(), false);
        let mut assign = |index: usize| {
            *bundle_of.entry(group_of(index)).or_insert_with(|| {
                let (cost, key_bytes) = sizes[&group_of(index)];
                let key = tasks[index].key ^ if tuning.ignore_groups { digest(index.to_le_bytes()) } else { 0 };
                // A group's own hash decides whether it starts a bundle, so a commit moves few boundaries.
                let joins = is_open
                    && !tuning.ignore_groups
                    && key % target >= cost
                    && bundles[bundles.len() - 1].cost + cost <= target * 2;
                if !joins {
                    bundles.push(Bundle {
                        key,
                        width: (cost / target.max(key_bytes)).max(1) as usize,
                        ..Bundle::default()
                    });
                }
                let last = bundles.len() - 1;
                bundles[last].cost += cost;
                is_open = cost < target;
                last
            })
        };
        let owners: Vec<usize> = (0..tasks.len()).map(&mut assign).collect();

        // Cut from the end: new data comes first, so the pieces of old data stay as they were.
        let mut pieces: Vec<Piece> = Vec::new();
        for (index, (task, bundle)) in tasks.iter().zip(owners).enumerate().rev() {
            // Keys that do not fit in memory are read again for each assignment, so theirs are longer.
            let room = target.max(task.key_bytes.saturating_mul(2));
            match pieces.last_mut() {
                Some(piece) if piece.bundle == bundle && piece.cost + task.cost() <= room => {
                    (piece.tasks.start, piece.cost) = (index as u32, piece.cost + task.cost());
                }
                _ => pieces.push(Piece { tasks: index as u32..index as u32 + 1, bundle, cost: task.cost() }),
            }
        }
        pieces.reverse();
        pieces.iter().enumerate().rev().for_each(|(index, piece)| bundles[piece.bundle].pieces.push(index));
        Self { pieces, bundles }
    }

    /// One equal piece for each key, as direct streams are.
    pub fn of_streams(keys: impl Iterator<Item = u64>) -> Self {
        let bundles: Vec<_> =
            keys.enumerate().map(|(index, key)| Bundle { key, cost: 1, width: 1, pieces: vec![index] }).collect();
        Self { pieces: (0..bundles.len()).map(|bundle| Piece { tasks: 0..0, bundle, cost: 1 }).collect(), bundles }
    }

    pub fn piece_of(&self, task: u32) -> usize {
        self.pieces.partition_point(|piece| piece.tasks.end <= task)
    }

    /// For each piece, an index into `workers`, which is not empty. `table` spreads the groups of different tables.
    pub fn place(&self, table: u64, workers: &[Candidate]) -> Vec<u32> {
        let mut owners = vec![0; self.pieces.len()];
        if workers.len() == 1 {
            return owners;
        }
        let total: u128 = self.bundles.iter().map(|bundle| u128::from(bundle.cost)).sum();
        let threads: u128 = workers.iter().map(|worker| u128::from(worker.threads)).sum();
        let cap = |worker: &Candidate| (total * u128::from(worker.threads) * LOAD_CAP_PERCENT / (threads * 100)) as u64;
        let (caps, mut loads): (Vec<u64>, _) = (workers.iter().map(cap).collect(), vec![0u64; workers.len()]);

        let mut order: Vec<&Bundle> = self.bundles.iter().collect();
        order.sort_by_key(|bundle| (std::cmp::Reverse(bundle.cost.ilog2()), bundle.key));
        for bundle in order {
            let (key, width) = (bundle.key ^ table, bundle.width.min(workers.len()));
            let mut stripe: Vec<usize> = Vec::with_capacity(width);
            for _ in 0..width {
                let free = (0..workers.len()).filter(|worker| !stripe.contains(worker));
                let with_room =
                    free.clone().filter(|worker| loads[*worker] + bundle.cost / width as u64 <= caps[*worker]);
                let least_loaded = || {
                    free.min_by_key(|worker| (loads[*worker] / workers[*worker].threads, !workers[*worker].score(key)))
                };
                stripe.extend(with_room.max_by_key(|worker| workers[*worker].score(key)).or_else(least_loaded));
            }
            // Rounds of short pieces keep all of the stripe busy within a stream's look-ahead.
            for (piece, worker) in bundle.pieces.iter().zip(stripe.iter().cycle()) {
                owners[*piece] = *worker as u32;
                loads[*worker] += self.pieces[*piece].cost;
            }
        }
        owners
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn tasks(groups: u32, per_group: u32, bytes: u64, key_bytes: u64) -> Vec<TaskShape> {
        let shape = |group: u32| TaskShape { group, key: digest(group.to_le_bytes()), bytes, key_bytes };
        (0..groups * per_group).map(|task| shape(task / per_group)).collect()
    }

    /// The worker of each task.
    fn place(tasks: &[TaskShape], workers: u32) -> Vec<u32> {
        let (layout, workers) =
            (Layout::new(tasks, &Tuning::default()), (0..workers).map(|id| Candidate::new(&id.to_string(), 1)));
        let owners = layout.place(0, &workers.collect::<Vec<_>>());
        (0..tasks.len() as u32).map(|task| owners[layout.piece_of(task)]).collect()
    }

    #[test]
    fn a_group_stays_whole_and_no_worker_is_overloaded() {
        let owners = place(&tasks(2000, 10, 200_000, 0), 8);
        assert!(owners.chunks(10).all(|group| group.iter().all(|owner| *owner == group[0])));
        assert!((0..8).all(|worker| owners.iter().filter(|owner| **owner == worker).count() <= 2500 * 11 / 10));
    }

    #[test]
    fn one_more_worker_moves_about_its_share() {
        let tasks = tasks(4000, 2, 8 << 20, 0);
        let moved =
            place(&tasks, 19).into_iter().zip(place(&tasks, 20)).filter(|(before, after)| before != after).count();
        assert!((300..800).contains(&moved), "{moved} of 8000");
    }

    #[test]
    fn a_giant_group_is_striped_only_as_far_as_its_deletes_are_worth_loading() {
        let cheap = place(&tasks(1, 24, 12 << 20, 1 << 20), 4);
        assert!(cheap.chunks(4).all(|round| BTreeSet::from_iter(round).len() == 4));
        assert_eq!(BTreeSet::from_iter(place(&tasks(1, 24, 12 << 20, 140 << 20), 4)).len(), 2);
    }
}
