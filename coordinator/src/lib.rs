//! Plans scans, places their tasks on workers, and merges what comes back into ordered streams.
//!
//! A request is pinned to a snapshot by a [`table`] format and becomes a [`plan`]. [`placement`] gives the plan's
//! groups to workers, and [`merge`] drives them. [`api`] serves all of that over gRPC.

mod api;
mod auth;
mod catalog;
mod jobs;
mod merge;
mod metrics;
pub mod placement;
mod plan;
mod planner;
mod scans;
mod table;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use auth::{Caller, TokenConfig, Tokens};
pub use catalog::CatalogConfig;
pub use jobs::MemoryJobs;
pub use metrics::register_metrics;
use scanfleet_protocol::{
    Executor, JobStore, Result, Tuning,
    api::{Explanation, ScanRequest, Snapshot, WorkerInfo},
    wire::{JobRecord, Member},
};
use scanfleet_storage::Storage;
use tokio::sync::{Semaphore, watch};

use crate::planner::Planner;

const JOBS_REMEMBERED: usize = 256;
const LOAD_TIMEOUT: Duration = Duration::from_secs(2);

pub struct CoordinatorOptions {
    pub catalogs: BTreeMap<String, CatalogConfig>,
    pub tokens: Tokens,
    pub tuning: Tuning,
    /// Bounds all plans together, with the metadata that is cached for them.
    pub plan_memory: u64,
    pub max_scans: u32,
    pub max_jobs: u64,
    /// How long a scan waits when no worker can run it.
    pub worker_grace: Duration,
}

impl Default for CoordinatorOptions {
    fn default() -> Self {
        Self {
            catalogs: BTreeMap::new(),
            tokens: Tokens::default(),
            tuning: Tuning::default(),
            plan_memory: 2 << 30,
            max_scans: 256,
            max_jobs: 10_000,
            worker_grace: Duration::from_secs(30),
        }
    }
}

#[derive(Clone)]
pub struct WorkerHandle {
    /// Its URL is empty if it is in this process.
    pub member: Member,
    pub executor: Arc<dyn Executor>,
}

/// The workers that take new work, as they come and go.
pub type Workers = watch::Receiver<Arc<[WorkerHandle]>>;

#[derive(Clone)]
pub struct Coordinator(Arc<Shared>);

struct Shared {
    options: CoordinatorOptions,
    planner: Planner,
    workers: Workers,
    jobs: Arc<dyn JobStore>,
    /// Records never change, so these serve running scans while the store of jobs is down.
    seen_jobs: quick_cache::sync::Cache<String, JobRecord>,
    admission: Arc<Semaphore>,
}

impl Coordinator {
    pub fn new(
        options: CoordinatorOptions,
        storage: Arc<Storage>,
        workers: Workers,
        jobs: Arc<dyn JobStore>,
    ) -> Result<Self> {
        let admission = Arc::new(scans::admission(options.max_scans));
        let (planner, seen_jobs) = (Planner::new(&options, storage)?, quick_cache::sync::Cache::new(JOBS_REMEMBERED));
        Ok(Self(Arc::new(Shared { options, planner, workers, jobs, seen_jobs, admission })))
    }

    pub fn tokens(&self) -> &Tokens {
        &self.0.options.tokens
    }

    /// The result's schema, which needs no plan.
    pub async fn schema(&self, caller: &Caller, request: &ScanRequest) -> Result<arrow::datatypes::SchemaRef> {
        let (table, request) = (self.0.planner.open(caller, request).await?.0, request.clone());
        table::blocking(move || Ok(table::Selection::bind(&request, table.pinned())?.schema())).await
    }

    pub async fn explain(&self, caller: &Caller, request: &ScanRequest) -> Result<Explanation> {
        Ok(self.0.planner.plan(caller, request).await?.explain(&request.table))
    }

    pub async fn snapshots(&self, caller: &Caller, table: &str) -> Result<Vec<Snapshot>> {
        self.0.planner.open(caller, &ScanRequest::new(table)).await?.0.snapshots().await
    }

    /// The catalogs' tables that the caller may read, each as the parts of its name.
    pub async fn tables(&self, caller: &Caller) -> Result<Vec<Vec<String>>> {
        self.0.planner.catalogs.tables(caller).await
    }

    pub async fn workers(&self) -> Vec<WorkerInfo> {
        let workers = self.0.workers.borrow().clone();
        let describe = async |WorkerHandle { member, executor }: &WorkerHandle| WorkerInfo {
            id: member.id.clone(),
            url: member.url.clone(),
            threads: member.threads,
            memory_bytes: member.memory_bytes,
            load: tokio::time::timeout(LOAD_TIMEOUT, executor.load()).await.ok().and_then(Result::ok),
        };
        futures::future::join_all(workers.iter().map(describe)).await
    }
}
