//! The threads that decode. They run futures, so one that waits for bytes holds no thread.
//!
//! tokio has no priorities, and the rows that a reader waits for must come before look-ahead.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc, Condvar, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::Poll,
};

use async_task::Runnable;
use futures::FutureExt;
use scanfleet_protocol::{Error, Result, lock::Mutex};
use tokio::runtime::Handle;

/// Dropping a job cancels it.
pub type Job<T> = async_task::Task<Result<T>>;

/// Lower runs first. Jobs of equal rank run in the order in which they were spawned.
#[derive(Clone, Debug, Default)]
pub struct Rank(Arc<AtomicU64>);

impl Rank {
    pub fn first() -> Self {
        Self::default()
    }

    pub fn new(rank: u64) -> Self {
        Self(Arc::new(rank.into()))
    }

    pub fn promote(&self) {
        self.0.store(0, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub struct Cpu {
    queue: Arc<Queue>,
    spawned: AtomicU64,
}

struct Queue {
    /// Not a heap, because ranks change while jobs wait. `None` once the pool has shut down.
    ready: Mutex<Option<Vec<(Rank, u64, Runnable)>>>,
    filled: Condvar,
}

impl Cpu {
    pub fn new(threads: usize, runtime: &Handle) -> Result<Self> {
        let queue = Arc::new(Queue { ready: Mutex::new(Some(Vec::new())), filled: Condvar::new() });
        let cpu = Self { queue, spawned: AtomicU64::new(0) };
        for _ in 0..threads.max(1) {
            let (queue, runtime) = (cpu.queue.clone(), runtime.clone());
            let work = move || {
                let _timers = runtime.enter();
                while let Some(runnable) = queue.pop() {
                    runnable.run();
                }
            };
            std::thread::Builder::new().name("scanfleet-cpu".into()).spawn(work).map_err(Error::internal)?;
        }
        Ok(cpu)
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        rank: &Rank,
        job: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Job<T> {
        let (queue, rank, order) = (self.queue.clone(), rank.clone(), self.spawned.fetch_add(1, Relaxed));
        let (runnable, job) = async_task::spawn(catching_panics(job), move |runnable| {
            if let Some(ready) = queue.ready.lock().as_mut() {
                ready.push((rank.clone(), order, runnable));
            }
            queue.filled.notify_one();
        });
        runnable.schedule();
        job
    }
}

impl Queue {
    fn pop(&self) -> Option<Runnable> {
        let mut guard = self.ready.lock();
        loop {
            let ready = guard.as_mut()?;
            match (0..ready.len()).min_by_key(|index| (ready[*index].0.get(), ready[*index].1)) {
                Some(index) => return Some(ready.swap_remove(index).2),
                None => guard = self.filled.wait(guard).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }
}

impl Drop for Cpu {
    fn drop(&mut self) {
        // Dropped after the lock is released, since dropping a job can wake another.
        let _abandoned = self.queue.ready.lock().take();
        self.queue.filled.notify_all();
    }
}

pub async fn catching_panics<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(Error::from_panic(panic)))
}

/// Lets a more urgent job have the thread, and lets a cancelled one end.
pub async fn yield_now() {
    let mut yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
