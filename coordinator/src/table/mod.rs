//! Table formats. Each pins a snapshot, and lists its data files as tasks with the deletes that apply.

mod delta;
mod detect;
mod iceberg;
mod listing;
mod parquet;
mod selection;

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use async_trait::async_trait;
use bytes::Bytes;
use quick_cache::{Weighter, sync::Cache};
use scanfleet_protocol::{
    Error, Result,
    api::{ScanRequest, Snapshot},
    limits,
    wire::{Cursor, Pin},
};
use scanfleet_storage::Files;
use tokio::sync::Semaphore;

pub use self::{
    detect::open_path,
    iceberg::open_loaded,
    listing::{DataFile, Listing, Partition},
    selection::Selection,
};
use crate::plan::Charge;

/// A table as of one snapshot.
#[async_trait]
pub trait Table: Send + Sync {
    fn pinned(&self) -> &Pinned;

    /// The live data files in which the selection may find rows.
    async fn list(&self, selection: &Arc<Selection>, charge: &Arc<Charge>) -> Result<Listing>;

    /// Tasks that yield the rows inserted and deleted after the snapshot `from`.
    async fn list_changes(&self, from: i64, selection: &Arc<Selection>, charge: &Arc<Charge>) -> Result<Listing>;

    /// Oldest first.
    async fn snapshots(&self) -> Result<Vec<Snapshot>>;
}

#[derive(Clone)]
pub struct Pinned {
    pub format: &'static str,
    /// The metadata file or directory that was read.
    pub source: String,
    /// Tells the table from an earlier one at the same place. Empty if its files can be overwritten.
    pub identity: String,
    pub pin: Pin,
    pub columns: Vec<FieldRef>,
    /// Those that only this format has.
    pub metadata_columns: Vec<FieldRef>,
}

/// Which state of a table to read.
#[derive(Clone, Debug, PartialEq)]
pub enum When {
    Newest,
    Pinned(Pin),
    Snapshot(i64),
    AsOfMs(i64),
    Ref(String),
}

impl When {
    pub fn of(request: &ScanRequest) -> Result<Self> {
        Ok(match request {
            ScanRequest { pin: Some(cursor), .. } => Self::Pinned(Cursor::from_token(cursor)?.pin.unwrap_or_default()),
            ScanRequest { snapshot: Some(id), .. } => Self::Snapshot(*id),
            ScanRequest { as_of: Some(time), .. } => {
                Self::AsOfMs(scanfleet_predicate::parse_time(time)?.timestamp_millis())
            }
            ScanRequest { r#ref: Some(name), .. } => Self::Ref(name.clone()),
            _ => Self::Newest,
        })
    }
}

/// The bytes of metadata files that never change.
pub struct MetadataCache {
    files: Cache<(u64, String, String), Bytes, ByLength>,
    /// Many files are fetched at once, and parsing more than one a core would only cost memory.
    parsers: Semaphore,
}

#[derive(Clone)]
struct ByLength;

impl Weighter<(u64, String, String), Bytes> for ByLength {
    fn weight(&self, (_, _, url): &(u64, String, String), bytes: &Bytes) -> u64 {
        (url.len() + bytes.len()) as u64
    }
}

impl MetadataCache {
    pub fn new(bytes: u64) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { files: Cache::with_weighter(1024, bytes, ByLength), parsers: Semaphore::new(cores) }
    }

    /// Keeps the file only if it parses, so that a failure is not remembered.
    async fn parse<T: Send + 'static>(
        &self,
        files: &Files,
        table: &str,
        url: &str,
        parse: impl FnOnce(&[u8]) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let key = (files.cache_scope(), table.to_owned(), url.to_owned());
        let bytes = match self.files.get(&key) {
            Some(bytes) => bytes,
            None => files.read(url, limits::METADATA_BYTES).await?,
        };
        let (input, _turn) = (bytes.clone(), self.parsers.acquire().await);
        let parsed = blocking(move || parse(&input)).await?;
        self.files.insert(key, bytes);
        Ok(parsed)
    }
}

/// Runs work that computes or blocks away from the threads that serve connections.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| error.try_into_panic().map_or_else(Error::internal, Error::from_panic))?
}

fn too_deep() -> Error {
    Error::limit(format!("a column is nested deeper than the limit of {} levels", limits::SCHEMA_DEPTH))
}
