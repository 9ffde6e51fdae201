//! A stream of chunks as the messages of Flight's `DoGet`.

use std::time::Duration;

use arrow::array::RecordBatch;
use futures::{Stream, StreamExt};
use scanfleet_protocol::{BatchMetadata, Chunks, Error, Frame, Payload, Result, encode_schema, limits::HEARTBEAT};
use tokio::time::{Instant, timeout_at};

use crate::Message;

pub const DO_GET: &str = "/arrow.flight.protocol.FlightService/DoGet";
/// Progress without rows is worth a message only this often.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub fn flight_messages(chunks: Chunks) -> impl Stream<Item = Result<Message>> {
    let Chunks { schema, start, mut stream } = chunks;
    let message = |frame, metadata: &BatchMetadata| {
        Ok::<_, Error>(Message { frame, metadata: serde_json::to_vec(metadata).map_err(Error::internal)?.into() })
    };
    async_stream::try_stream! {
        let mut latest = BatchMetadata { cursor: start, ..BatchMetadata::default() };
        yield message(Frame { header: encode_schema(&schema), body: Vec::new() }, &latest)?;
        // Not every client accepts a message without a batch.
        let no_rows = Payload::Batch(RecordBatch::new_empty(schema)).into_frame()?;
        let mut sent = Instant::now();
        loop {
            let payload = match timeout_at(sent + HEARTBEAT, stream.next()).await {
                Ok(None) => break,
                Ok(Some(chunk)) => {
                    let chunk = chunk?;
                    latest = chunk.metadata;
                    if chunk.payload.is_none() && !latest.cursor.finished && sent.elapsed() < PROGRESS_INTERVAL {
                        continue;
                    }
                    chunk.payload
                }
                Err(_) => None,
            };
            if payload.is_none() {
                latest.runs.clear();
            }
            yield message(payload.map_or_else(|| Ok(no_rows.clone()), Payload::into_frame)?, &latest)?;
            sent = Instant::now();
        }
    }
}
