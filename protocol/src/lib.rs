//! The vocabulary that clients, coordinators and workers share. Nothing here does I/O.

pub mod column;
mod cursor;
mod error;
mod executor;
mod frame;
mod jobs;
pub mod limits;
pub mod lock;
pub mod metadata_columns;
mod request;
mod stream;
mod tally;
mod task;
mod ticket;
mod tuning;
mod value;

pub use error::{Error, ErrorKind, FileRole, Result, ResultExt};
pub use executor::{Executor, Output, Payload, Run};
pub use frame::{Frame, FrameEncoder, decode_schema, encode_schema};
pub use jobs::{JobStore, StoredJob, now_ms};
pub use stream::{BatchMetadata, Chunk, Chunks, Prepared, Stats, Summary};
pub use tally::Tally;
pub use task::digest;
pub use ticket::Ticket;
pub use tuning::Tuning;
pub use value::Value;

#[allow(clippy::all, clippy::unwrap_used)]
mod generated {
    pub mod v1 {
        tonic::include_proto!("scanfleet.v1");
    }
    pub mod internal {
        pub mod v1 {
            tonic::include_proto!("scanfleet.internal.v1");
        }
    }
}

/// Messages between coordinators and workers, and stored records.
pub use generated::internal::v1 as wire;
/// The coordinator's public API.
pub use generated::v1 as api;

/// The public API's file descriptors, for gRPC reflection.
pub const API_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/api.bin"));
