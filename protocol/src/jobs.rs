//! Job records, and where coordinators keep them.

use std::{
    io::Read,
    time::{SystemTime, UNIX_EPOCH},
};

use async_trait::async_trait;
use bytes::Bytes;
use flate2::{
    Compression,
    bufread::{DeflateDecoder, DeflateEncoder},
};

use crate::{
    Error, Result,
    api::ScanRequest,
    limits,
    wire::{Cursor, JobRecord, StreamProgress},
};

/// A store in which everything about a job disappears when the job expires.
#[async_trait]
pub trait JobStore: Send + Sync {
    /// Does nothing if a job has this id already.
    async fn create(&self, record: JobRecord) -> Result<()>;
    async fn get(&self, id: &str) -> Result<Option<StoredJob>>;
    async fn list(&self) -> Result<Vec<StoredJob>>;
    async fn count(&self) -> Result<u64>;
    async fn cancel(&self, id: &str) -> Result<()>;
    /// Returns whether the job was cancelled.
    async fn report(&self, id: &str, progress: StreamProgress) -> Result<bool>;
}

#[derive(Clone, Debug, Default)]
pub struct StoredJob {
    pub record: JobRecord,
    pub cancelled: bool,
    pub streams: Vec<StreamProgress>,
}

impl JobRecord {
    pub const VERSION: u32 = 1;

    pub fn pack_request(request: &ScanRequest) -> Result<Bytes> {
        let mut packed = Vec::new();
        let json = request.to_json();
        DeflateEncoder::new(json.as_bytes(), Compression::default())
            .read_to_end(&mut packed)
            .map_err(Error::internal)?;
        if packed.len() > limits::JOB_REQUEST_BYTES {
            return Err(Error::limit(format!(
                "a job's request must deflate to at most {} bytes; scan without submitting a job",
                limits::JOB_REQUEST_BYTES
            )));
        }
        Ok(packed.into())
    }

    pub fn unpack_request(&self) -> Result<ScanRequest> {
        if self.version != Self::VERSION {
            return Err(Error::unsupported(format!("job record version {} needs a newer scanfleet", self.version)));
        }
        let mut json = Vec::new();
        let mut inflated = DeflateDecoder::new(self.request.as_ref()).take(limits::REQUEST_BYTES as u64 + 1);
        inflated.read_to_end(&mut json).map_err(|error| Error::data(format!("job {}: {error}", self.id)))?;
        ScanRequest::from_json(&json)
    }
}

impl StreamProgress {
    pub fn at(cursor: &Cursor, error: String) -> Self {
        Self {
            end: cursor.end,
            tasks_done: cursor.task - cursor.start,
            rows: cursor.rows,
            finished: cursor.finished,
            error,
            updated_ms: now_ms(),
        }
    }
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}
