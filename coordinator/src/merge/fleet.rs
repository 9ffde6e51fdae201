//! The workers as one stream sees them: those that are members, less those that have failed it.

use std::{sync::Arc, time::Duration};

use scanfleet_protocol::digest;
use tokio::time::Instant;

use crate::{WorkerHandle, Workers, placement::Candidate, plan::Plan};

/// A dead worker stays a member until its lease ends, and is not asked again for this long.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Fleet {
    plan: Arc<Plan>,
    members: Workers,
    /// By id: until when, and whether it failed or is only slow.
    avoided: Vec<(String, Instant, bool)>,
    usable: Vec<WorkerHandle>,
    /// For each piece, an index into `usable`.
    owners: Vec<u32>,
    is_stale: bool,
    backups: usize,
}

impl Fleet {
    pub fn new(plan: Arc<Plan>, members: Workers) -> Self {
        Self { plan, members, avoided: Vec::new(), usable: Vec::new(), owners: Vec::new(), is_stale: true, backups: 0 }
    }

    fn refresh(&mut self) {
        let (now, avoided) = (Instant::now(), self.avoided.len());
        self.avoided.retain(|(_, until, _)| *until > now);
        if !std::mem::take(&mut self.is_stale)
            && avoided == self.avoided.len()
            && !self.members.has_changed().unwrap_or(false)
        {
            return;
        }
        let members = self.members.borrow_and_update().clone();
        let without = |slow_too: bool| -> Vec<WorkerHandle> {
            let is_avoided =
                |id: &str| self.avoided.iter().any(|(avoided, _, failed)| avoided == id && (*failed || slow_too));
            members.iter().filter(|worker| !is_avoided(&worker.member.id)).cloned().collect()
        };
        self.usable = Some(without(true)).filter(|usable| !usable.is_empty()).unwrap_or_else(|| without(false));
        if !self.usable.is_empty() {
            let candidates: Vec<_> =
                self.usable.iter().map(|worker| Candidate::new(&worker.member.id, worker.member.threads)).collect();
            self.owners = self.plan.layout.place(digest(&self.plan.table.identity), &candidates);
        }
    }

    pub fn threads(&mut self) -> usize {
        self.refresh();
        self.usable.iter().map(|worker| worker.member.threads as usize).sum()
    }

    pub fn worker_for(&mut self, piece: usize) -> Option<WorkerHandle> {
        self.refresh();
        self.usable.get(*self.owners.get(piece)? as usize).cloned()
    }

    /// `None` from the deadline on, even if there is a worker: it has had its tries.
    pub async fn await_worker(&mut self, piece: usize, deadline: Instant) -> Option<WorkerHandle> {
        while Instant::now() < deadline {
            match self.worker_for(piece) {
                None => tokio::time::sleep(POLL_INTERVAL).await,
                found => return found,
            }
        }
        None
    }

    /// Takes the others in turn.
    pub fn other_than(&mut self, id: &str) -> Option<WorkerHandle> {
        self.refresh();
        self.backups += 1;
        self.usable.iter().filter(|worker| worker.member.id != id).cycle().nth(self.backups).cloned()
    }

    pub fn failed(&mut self, id: &str) {
        self.avoided.push((id.into(), Instant::now() + RETRY_AFTER, true));
        self.is_stale = true;
    }

    /// A slow worker is still used when there is no other.
    pub fn avoid(&mut self, id: &str, time: Duration) {
        self.avoided.push((id.into(), Instant::now() + time, false));
        self.is_stale = true;
    }
}
