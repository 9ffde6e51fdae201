//! Memory for runs. A run whose reader waits takes it from look-ahead and from stalled streams.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use scanfleet_protocol::{api::WorkerLoad, lock::Mutex};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::cpu::Rank;

const SMALLEST_RESERVATION: u64 = 4 << 20;
const LARGEST_RESERVATION: u64 = 192 << 20;
/// Compressed bytes in flight, and what they decode to.
pub const BYTES_PER_STORED_BYTE: u64 = 5;
/// Under pressure, a head whose reader has been away this long counts as stalled.
const STALLED_AFTER: Duration = Duration::from_millis(500);

/// How much a run's reader wants its rows.
pub struct Demand {
    pub rank: Rank,
    /// `None` while the reader waits.
    away_since: Mutex<Option<Instant>>,
    _counted: Arc<()>,
}

impl Demand {
    pub fn is_head(&self) -> bool {
        self.rank.get() == 0
    }

    pub fn away_for(&self) -> Duration {
        self.away_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Marks the reader as waiting until the guard is dropped.
    pub fn waiting(&self) -> impl Drop {
        struct Waiting<'a>(&'a Demand);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                *self.0.away_since.lock() = Some(Instant::now());
            }
        }
        *self.away_since.lock() = None;
        Waiting(self)
    }

    fn is_urgent(&self) -> bool {
        self.is_head() && self.away_for() < STALLED_AFTER
    }
}

struct Claim {
    demand: Arc<Demand>,
    bytes: u64,
    granted: bool,
    evict: CancellationToken,
}

/// Claims by order of arrival.
struct Ledger {
    capacity: u64,
    claims: BTreeMap<u64, Claim>,
}

impl Ledger {
    fn reserved(&self, counts: impl Fn(&Claim) -> bool) -> u64 {
        self.claims.values().filter(|claim| claim.granted && counts(claim)).map(|claim| claim.bytes).sum()
    }

    /// Grants waiting claims, urgent ones first. Returns whether any was granted.
    fn settle(&mut self) -> bool {
        let waiting = self.claims.iter().filter(|(_, claim)| !claim.granted);
        let mut waiting: Vec<_> = waiting.map(|(id, claim)| (!claim.demand.is_urgent(), *id, claim.bytes)).collect();
        waiting.sort_unstable();
        let (mut reserved, mut any) = (self.reserved(|_| true), false);
        for (can_wait, id, bytes) in waiting {
            if reserved + bytes > self.capacity {
                if !can_wait {
                    self.make_room(bytes);
                }
                break;
            }
            self.claims.entry(id).and_modify(|claim| claim.granted = true);
            (reserved, any) = (reserved + bytes, true);
        }
        any
    }

    fn make_room(&self, bytes: u64) {
        let mut staying = self.reserved(|claim| !claim.evict.is_cancelled());
        let dispensable = |claim: &&Claim| claim.granted && !claim.evict.is_cancelled() && !claim.demand.is_urgent();
        for claim in self.claims.values().rev().filter(dispensable) {
            if staying + bytes <= self.capacity {
                break;
            }
            claim.evict.cancel();
            staying -= claim.bytes;
        }
    }
}

pub struct Admission {
    ledger: Mutex<Ledger>,
    granted: Notify,
    largest: u64,
    arrivals: AtomicU64,
    evictions: AtomicU64,
    runs: Arc<()>,
}

/// A place in the queue, and then the memory itself.
pub struct Reservation<'a> {
    admission: &'a Admission,
    id: u64,
    pub bytes: u64,
}

impl Admission {
    pub fn new(capacity: u64, threads: usize) -> Self {
        Self {
            ledger: Mutex::new(Ledger { capacity, claims: BTreeMap::new() }),
            granted: Notify::new(),
            largest: (capacity / (threads.min(8) as u64 + 1)).min(LARGEST_RESERVATION),
            arrivals: AtomicU64::new(1),
            evictions: AtomicU64::new(0),
            runs: Arc::default(),
        }
    }

    pub fn register(&self) -> Arc<Demand> {
        let rank = Rank::new(self.arrivals.fetch_add(1, Relaxed));
        Arc::new(Demand { rank, away_since: Mutex::new(Some(Instant::now())), _counted: self.runs.clone() })
    }

    /// Waits for memory to scan this many bytes of files. `evict` is cancelled when it is wanted back.
    pub async fn reserve(&self, demand: &Arc<Demand>, stored_bytes: u64, evict: CancellationToken) -> Reservation<'_> {
        let bytes = stored_bytes.saturating_mul(BYTES_PER_STORED_BYTE).max(SMALLEST_RESERVATION).min(self.largest);
        let reservation = Reservation { admission: self, id: self.arrivals.fetch_add(1, Relaxed), bytes };
        self.ledger
            .lock()
            .claims
            .insert(reservation.id, Claim { demand: demand.clone(), bytes, granted: false, evict });
        self.settle();
        loop {
            let granted = self.granted.notified();
            if self.ledger.lock().claims.get(&reservation.id).is_some_and(|claim| claim.granted) {
                return reservation;
            }
            // A stream stalls without any event to say so.
            if tokio::time::timeout(STALLED_AFTER / 2, granted).await.is_err() && demand.is_urgent() {
                self.settle();
            }
        }
    }

    /// Call this when a run has become urgent.
    pub fn settle(&self) {
        if self.ledger.lock().settle() {
            self.granted.notify_waiters();
        }
    }

    pub fn count_eviction(&self) {
        self.evictions.fetch_add(1, Relaxed);
    }

    pub fn describe(&self, load: &mut WorkerLoad) {
        load.assignments = Arc::strong_count(&self.runs) as u64 - 1;
        load.reserved_bytes = self.ledger.lock().reserved(|_| true);
        load.evictions = self.evictions.load(Relaxed);
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.admission.ledger.lock().claims.remove(&self.id);
        self.admission.settle();
    }
}
