//! A value that is loaded once for all who wait for it.

use futures::{FutureExt, future::WeakShared};
use scanfleet_protocol::{Result, lock::Mutex};

use crate::cpu::Job;

pub struct Slot<T>(Mutex<State<T>>);

enum State<T> {
    Empty,
    /// The waiters own the job together: it outlives any one of them, and is cancelled with the last.
    Loading(WeakShared<Job<(T, u64)>>),
    Ready(T),
}

pub enum Outcome {
    /// Exactly one waiter gets this.
    Loaded {
        bytes: u64,
    },
    Shared,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(Mutex::new(State::Empty))
    }
}

impl<T: Clone> Slot<T> {
    pub fn is_ready(&self) -> bool {
        matches!(*self.0.lock(), State::Ready(_))
    }

    /// A failure reaches everyone who waits, and is not remembered.
    pub async fn get(&self, start: impl FnOnce() -> Job<(T, u64)>) -> Result<(T, Outcome)> {
        let job = {
            let mut state = self.0.lock();
            let running = match &*state {
                State::Ready(value) => return Ok((value.clone(), Outcome::Shared)),
                State::Loading(job) => job.upgrade().filter(|job| !matches!(job.peek(), Some(Err(_)))),
                State::Empty => None,
            };
            let job = running.unwrap_or_else(|| start().shared());
            *state = job.downgrade().map_or(State::Empty, State::Loading);
            job
        };
        // The spare handle keeps a finished job findable until its value is in the slot.
        let (value, bytes) = job.clone().await?;
        let was_ready = matches!(std::mem::replace(&mut *self.0.lock(), State::Ready(value.clone())), State::Ready(_));
        Ok((value, if was_ready { Outcome::Shared } else { Outcome::Loaded { bytes } }))
    }
}
