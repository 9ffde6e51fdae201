//! One Flight stream, resumed from its cursor whenever its connection breaks.

use std::time::Duration;

use arrow::datatypes::SchemaRef;
use arrow_flight::FlightData;
use futures::StreamExt;
use scanfleet_protocol::{
    BatchMetadata, Chunk, Chunks, Error, ErrorKind, Frame, Payload, Result, Stats, Ticket, decode_schema, wire::Cursor,
};
use scanfleet_transport::Connection;
use tokio::time::Instant;
use tonic::{Status, Streaming};

use crate::{Client, flight};

/// How long a stream may go without any server answering.
const RESUME_WITHIN: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_millis(200);

struct Resuming {
    client: Client,
    ticket: Ticket,
    /// Cleared when the worker fails. Every coordinator serves the ticket too.
    worker_url: Option<String>,
    /// The turn of the coordinator in use.
    turn: usize,
    failing_since: Option<Instant>,
}

pub async fn open(client: Client, ticket: Ticket, worker_url: Option<String>) -> Result<Chunks> {
    let mut stream = Resuming { client, ticket, worker_url, turn: 0, failing_since: None };
    let (mut messages, schema, start) = stream.connect().await?;
    let chunks = async_stream::try_stream! {
        // A connection's statistics start from nothing.
        let (mut earlier, mut latest) = (Stats::default(), Stats::default());
        loop {
            match next_message(&mut messages).await {
                Ok(message) => {
                    let mut metadata = metadata(&message)?;
                    latest = earlier + metadata.stats;
                    (metadata.stats, stream.ticket.cursor, stream.failing_since) = (latest, Some(metadata.cursor), None);
                    let frame = Frame { header: message.data_header, body: vec![message.data_body] };
                    let is_last = metadata.cursor.finished;
                    yield Chunk { payload: Some(Payload::Frame(frame)), metadata };
                    if is_last {
                        break;
                    }
                }
                Err(status) => {
                    stream.recover(status).await?;
                    earlier = latest + Stats { task_retries: 1, ..Stats::default() };
                    messages = stream.connect().await?.0;
                }
            }
        }
    };
    Ok(Chunks { schema, start, stream: chunks.boxed() })
}

/// Only a finished cursor ends a stream, so an end before it is a failure.
async fn next_message(messages: &mut Streaming<FlightData>) -> Result<FlightData, Status> {
    messages.message().await?.ok_or_else(|| Status::unavailable("the stream ended early"))
}

fn metadata(message: &FlightData) -> Result<BatchMetadata> {
    serde_json::from_slice(&message.app_metadata)
        .map_err(|error| Error::internal(format!("a batch has no valid cursor: {error}")))
}

impl Resuming {
    async fn connection(&mut self) -> Result<Connection> {
        let Some(url) = &self.worker_url else {
            let (turn, _, connection) = self.client.server();
            self.turn = turn;
            return Ok(connection);
        };
        let mut workers = self.client.0.workers.lock().await;
        let connection = workers.get(url).cloned().map_or_else(|| self.client.0.worker_connector.connect(url), Ok)?;
        Ok(workers.entry(url.clone()).or_insert(connection).clone())
    }

    async fn connect(&mut self) -> Result<(Streaming<FlightData>, SchemaRef, Cursor)> {
        loop {
            let (mut server, ticket) =
                (flight(self.connection().await?), arrow_flight::Ticket::new(self.ticket.to_json()));
            let start = async {
                let mut messages = server.do_get(ticket).await?.into_inner();
                Ok((next_message(&mut messages).await?, messages))
            };
            match start.await {
                Ok((first, messages)) => {
                    let cursor = *self.ticket.cursor.insert(metadata(&first)?.cursor);
                    return Ok((messages, decode_schema(&first.data_header)?, cursor));
                }
                Err(status) => self.recover(status).await?,
            }
        }
    }

    /// Returns the error unless another server may do better.
    async fn recover(&mut self, status: Status) -> Result<()> {
        let (is_broken, error) = (Error::is_broken_connection(&status), Error::from(status));
        if let Some(worker) = self.worker_url.take() {
            tracing::debug!(worker, %error, "falling back to a coordinator");
            return if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Denied | ErrorKind::Unauthenticated) {
                Ok(())
            } else {
                Err(error)
            };
        }
        if !is_broken {
            return Err(error);
        }
        if self.failing_since.get_or_insert_with(Instant::now).elapsed() > RESUME_WITHIN {
            return Err(error.context(format_args!("cannot reach {} to resume the scan", self.client.server().1)));
        }
        self.client.pass_over(self.turn);
        tokio::time::sleep(RETRY_DELAY).await;
        Ok(())
    }
}
