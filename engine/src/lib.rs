//! One interface to scans in this process and on a server, for the CLI and for Python.

mod config;
mod export;
mod resources;

use std::sync::Arc;

use arrow::{array::RecordBatch, datatypes::SchemaRef};
pub use config::Config;
pub use resources::{Resources, parse_size};
use scanfleet_client::{Client, Reader};
use scanfleet_coordinator::{Caller, Coordinator, CoordinatorOptions, MemoryJobs, WorkerHandle};
use scanfleet_protocol::{
    Error, Prepared, Result, Stats,
    api::{Endpoint, Explanation, ScanRequest, Snapshot},
    wire::Member,
};
use scanfleet_storage::{AllowList, Storage};
use scanfleet_worker::Worker;

/// Beside a program's own data, a larger default would only keep more deletes idle.
const EMBEDDED_MEMORY: u64 = 4 << 30;

#[derive(Clone)]
pub enum Engine {
    Local(Coordinator),
    Remote(Client),
}

/// A coordinator that drives workers of this process, with no serialising between them.
pub fn embed(options: CoordinatorOptions, storage: Arc<Storage>, workers: &[Worker]) -> Result<Coordinator> {
    let handle = |(index, worker): (usize, &Worker)| WorkerHandle {
        member: Member { id: format!("local-{index}"), ..worker.member() },
        executor: Arc::new(worker.clone()),
    };
    let (_, workers) = tokio::sync::watch::channel(workers.iter().enumerate().map(handle).collect());
    Coordinator::new(options, storage, workers, Arc::new(MemoryJobs::default()))
}

impl Engine {
    /// Must be called within the tokio runtime that is to do the I/O.
    pub fn local(config: &Config, resources: Resources) -> Result<Self> {
        let resources = Resources {
            memory: Some(resources.memory.unwrap_or_else(|| resources.memory().min(EMBEDDED_MEMORY))),
            ..resources
        };
        let storage = resources.storage(config, AllowList::everything())?;
        let worker = Worker::new(resources.worker_options(config, 1), storage.clone())?;
        // The program that embeds a scan decides how many it runs, and how large.
        let plan_memory = CoordinatorOptions::default().plan_memory.max(Resources::default().memory() / 2);
        Ok(Self::Local(embed(
            CoordinatorOptions { max_scans: 1 << 16, plan_memory, ..config.coordinator_options() },
            storage,
            &[worker],
        )?))
    }

    pub async fn prepare(&self, request: &ScanRequest) -> Result<Prepared> {
        match self {
            Self::Local(coordinator) => coordinator.prepare(&Caller::administrator(), &anchored(request)).await,
            Self::Remote(client) => client.prepare(request).await,
        }
    }

    pub async fn read(&self, endpoints: Vec<Endpoint>) -> Result<Reader> {
        let coordinator = match self {
            Self::Local(coordinator) => coordinator.clone(),
            Self::Remote(client) => return client.read(endpoints).await,
        };
        Reader::open(endpoints, move |ticket, _| {
            let coordinator = coordinator.clone();
            Box::pin(async move { coordinator.open(&Caller::administrator(), ticket, false).await })
        })
        .await
    }

    pub async fn schema(&self, request: &ScanRequest) -> Result<SchemaRef> {
        match self {
            Self::Local(coordinator) => coordinator.schema(&Caller::administrator(), request).await,
            Self::Remote(client) => client.schema(request).await,
        }
    }

    pub async fn explain(&self, request: &ScanRequest) -> Result<Explanation> {
        match self {
            Self::Local(coordinator) => coordinator.explain(&Caller::administrator(), request).await,
            Self::Remote(client) => client.explain(request).await,
        }
    }

    pub async fn snapshots(&self, table: &str) -> Result<Vec<Snapshot>> {
        match self {
            Self::Local(coordinator) => coordinator.snapshots(&Caller::administrator(), table).await,
            Self::Remote(client) => client.snapshots(table).await,
        }
    }

    pub async fn tables(&self) -> Result<Vec<String>> {
        match self {
            Self::Local(coordinator) => {
                Ok(coordinator.tables(&Caller::administrator()).await?.iter().map(|parts| parts.join(".")).collect())
            }
            Self::Remote(client) => client.tables().await,
        }
    }

    /// Writes a scan's masks as one file in a local directory, and returns the descriptors that a commit needs.
    pub async fn write_masks(
        &self,
        request: &ScanRequest,
        directory: &std::path::Path,
    ) -> Result<(RecordBatch, Stats)> {
        if request.limit.is_some() {
            return Err(Error::invalid("masks cannot be written with a limit, since some would be missing"));
        }
        let Prepared { endpoints, summary, .. } = self.prepare(&ScanRequest { masks: true, ..request.clone() }).await?;
        let mut reader = self.read(endpoints).await?;
        Ok((export::write(&mut reader, &summary.format, directory).await?, reader.stats()))
    }
}

/// Makes a relative path absolute, so that its tickets hold when the directory changes.
fn anchored(request: &ScanRequest) -> ScanRequest {
    let path = std::path::Path::new(&request.table);
    let absolute = (request.table.contains('/') && path.exists())
        .then(|| std::path::absolute(path).ok()?.into_os_string().into_string().ok());
    ScanRequest { table: absolute.flatten().unwrap_or_else(|| request.table.clone()), ..request.clone() }
}
