//! What a client receives.

use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::{Payload, Result, api::Endpoint, wire::Cursor};

/// A scan that is pinned and planned.
#[derive(Clone, Debug)]
pub struct Prepared {
    pub schema: SchemaRef,
    /// Their streams concatenate to the result.
    pub endpoints: Vec<Endpoint>,
    pub summary: Summary,
}

/// A `FlightInfo`'s `app_metadata`, as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub format: String,
    pub snapshot: Option<i64>,
    pub tasks: u64,
    /// As another request's `pin`, this reads the same state of the table.
    pub pin: Cursor,
}

/// An open stream. It ends with an error, or with a chunk whose cursor is finished.
pub struct Chunks {
    pub schema: SchemaRef,
    pub start: Cursor,
    pub stream: BoxStream<'static, Result<Chunk>>,
}

/// One step of a stream.
#[derive(Debug)]
pub struct Chunk {
    /// Absent when there is progress but no row.
    pub payload: Option<Payload>,
    pub metadata: BatchMetadata,
}

/// A batch's `app_metadata`, as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BatchMetadata {
    /// Where to resume after this batch.
    pub cursor: Cursor,
    /// The tasks that the rows came from, in order, each with its number of rows.
    pub runs: Vec<(u32, u64)>,
    /// Totals since this connection began.
    pub stats: Stats,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stats {
    pub rows: u64,
    /// Tasks that were started.
    pub tasks: u64,
    pub task_retries: u64,
    /// Counted once for each worker that read the file.
    pub delete_files_read: u64,
    pub delete_bytes_read: u64,
    pub data_bytes_read: u64,
}

impl std::ops::Add for Stats {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            rows: self.rows + other.rows,
            tasks: self.tasks + other.tasks,
            task_retries: self.task_retries + other.task_retries,
            delete_files_read: self.delete_files_read + other.delete_files_read,
            delete_bytes_read: self.delete_bytes_read + other.delete_bytes_read,
            data_bytes_read: self.data_bytes_read + other.data_bytes_read,
        }
    }
}
