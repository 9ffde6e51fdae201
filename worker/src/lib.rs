//! Runs assignments. A worker knows files, masks and columns, and no table format.
//!
//! An assignment is a [`run`]. Once [`admission`] has reserved its memory, the [`pipeline`] opens each
//! [`task`], decodes the task's slices on the [`cpu`] pool, and joins their rows in order.

mod admission;
mod coalesce;
mod cpu;
mod deletes;
mod direct;
mod metrics;
mod pipeline;
mod read;
mod rows;
mod run;
mod scan;
mod service;
mod task;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
pub use direct::Redeemer;
pub use metrics::register_metrics;
use quick_cache::sync::Cache;
use scanfleet_protocol::{
    Executor, Result, Run, Tuning,
    api::WorkerLoad,
    wire::{Assignment, Member},
};
use scanfleet_storage::Storage;

use crate::{
    admission::Admission,
    cpu::Cpu,
    deletes::{DeleteCache, ResolvedMasks},
    read::Footers,
    run::LocalRun,
    scan::Scan,
};

const SCANS_KEPT: usize = 16;

#[derive(Clone, Debug)]
pub struct WorkerOptions {
    pub threads: usize,
    /// Bounds caches and buffers together.
    pub memory: u64,
    /// A run that nobody reads for this long gives up all that it holds.
    pub stall_timeout: Duration,
    pub tuning: Tuning,
}

impl WorkerOptions {
    fn percent_of_memory(&self, percent: u64) -> u64 {
        self.memory / 100 * percent
    }
}

#[derive(Clone)]
pub struct Worker(Arc<Resources>);

/// What all runs on a worker share.
struct Resources {
    options: WorkerOptions,
    storage: Arc<Storage>,
    cpu: Cpu,
    admission: Admission,
    deletes: Arc<DeleteCache>,
    masks: ResolvedMasks,
    footers: Footers,
    /// Bound once for all of a scan's assignments, since a long `IN` list is slow to parse.
    scans: Cache<u64, Arc<Scan>>,
    /// Held by the one run that takes equality keys in passes, which may use `pass_bytes`.
    pass_turn: tokio::sync::Mutex<()>,
    pass_bytes: u64,
}

impl Worker {
    pub fn new(options: WorkerOptions, storage: Arc<Storage>) -> Result<Self> {
        Ok(Self(Arc::new(Resources {
            cpu: Cpu::new(options.threads, storage.runtime())?,
            admission: Admission::new(options.percent_of_memory(40), options.threads),
            deletes: Arc::new(DeleteCache::new(options.percent_of_memory(25))),
            pass_bytes: options.percent_of_memory(20),
            masks: ResolvedMasks::new(options.percent_of_memory(10)),
            footers: Footers::new(options.percent_of_memory(5)),
            scans: Cache::new(SCANS_KEPT),
            pass_turn: tokio::sync::Mutex::new(()),
            options,
            storage,
        })))
    }

    pub fn options(&self) -> &WorkerOptions {
        &self.0.options
    }

    /// Without a name or an address.
    pub fn member(&self) -> Member {
        Member { threads: self.0.options.threads as u32, memory_bytes: self.0.options.memory, ..Member::default() }
    }

    pub fn current_load(&self) -> WorkerLoad {
        let mut load = WorkerLoad { mask_bytes: self.0.masks.bytes(), ..WorkerLoad::default() };
        self.0.admission.describe(&mut load);
        self.0.deletes.describe(&mut load);
        load
    }
}

#[async_trait]
impl Executor for Worker {
    fn start(&self, assignment: Assignment) -> Box<dyn Run> {
        Box::new(LocalRun::start(self.0.clone(), assignment))
    }

    async fn load(&self) -> Result<WorkerLoad> {
        Ok(self.current_load())
    }
}
