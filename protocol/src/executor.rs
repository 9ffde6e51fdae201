//! How a coordinator drives a worker, whether it is in the same process or across a network.

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use async_trait::async_trait;

use crate::{
    Frame, FrameEncoder, Result,
    api::WorkerLoad,
    wire::{Assignment, Progress, Usage},
};

#[async_trait]
pub trait Executor: Send + Sync {
    /// Starts work in the background. Dropping the run cancels it.
    fn start(&self, assignment: Assignment) -> Box<dyn Run>;

    async fn load(&self) -> Result<WorkerLoad>;
}

/// An assignment in progress.
#[async_trait]
pub trait Run: Send {
    /// The next rows. The first call puts the run at the head of its stream. Cancel-safe.
    ///
    /// There is no end marker that a failure could imitate: the run is complete when an output's
    /// progress is past the last task, or its limit is met.
    async fn next(&mut self) -> Result<Output>;

    /// What was read since the last call.
    fn take_usage(&mut self) -> Usage;
}

#[derive(Debug, Default)]
pub struct Output {
    /// Absent for a count, and when there is progress but no row.
    pub payload: Option<Payload>,
    pub progress: Progress,
}

impl Output {
    pub fn rows(&self) -> u64 {
        self.progress.runs.iter().map(|run| run.rows).sum()
    }
}

#[derive(Clone, Debug)]
pub enum Payload {
    Batch(RecordBatch),
    Frame(Frame),
}

impl Payload {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Batch(batch) => batch.get_array_memory_size(),
            Self::Frame(frame) => frame.encoded_len(),
        }
    }

    pub fn into_batch(self, schema: &SchemaRef) -> Result<RecordBatch> {
        match self {
            Self::Batch(batch) => Ok(batch),
            Self::Frame(frame) => frame.decode(schema),
        }
    }

    pub fn into_frame(self) -> Result<Frame> {
        match self {
            Self::Batch(batch) => FrameEncoder::new(&batch.schema())?.encode(&batch),
            Self::Frame(frame) => Ok(frame),
        }
    }
}

impl Usage {
    pub fn add(&mut self, other: Self) {
        self.data_bytes += other.data_bytes;
        self.delete_bytes += other.delete_bytes;
        self.delete_files.extend(other.delete_files);
    }
}
