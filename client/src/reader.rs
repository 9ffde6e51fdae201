//! A scan's streams as one sequence of batches.

use std::{collections::VecDeque, sync::Arc};

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use futures::{
    StreamExt, TryFutureExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use scanfleet_protocol::{Chunk, Chunks, Error, Payload, Result, Stats, Ticket, api::Endpoint};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

const STREAMS_AHEAD: usize = 32;
/// Shared by the streams that are read ahead.
const BUFFER_KIBIBYTES: usize = 256 << 10;

type Opener = dyn Fn(Ticket, Option<String>) -> BoxFuture<'static, Result<Chunks>> + Send + Sync;
type ChunkStream = BoxStream<'static, Result<Chunk>>;

/// Batches in order. Dropping it cancels the scan.
pub struct Reader {
    schema: SchemaRef,
    /// The streams that have not finished. The first one's cursor is after the last batch that was returned.
    remaining: VecDeque<(Ticket, Option<String>)>,
    /// One for each of the first few of `remaining`.
    open: VecDeque<ChunkStream>,
    opener: Box<Opener>,
    /// The end of the last stream, which is what is left when nothing remains.
    last: Option<Ticket>,
    failure: Option<Error>,
    ended: Progress,
    current: Progress,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    stats: Stats,
    tasks_done: u64,
}

impl Reader {
    /// Reads endpoints through `opener`, which takes a ticket and its worker's URL. Most programs use
    /// [`Client::read`](crate::Client::read).
    pub async fn open(
        endpoints: Vec<Endpoint>,
        opener: impl Fn(Ticket, Option<String>) -> BoxFuture<'static, Result<Chunks>> + Send + Sync + 'static,
    ) -> Result<Self> {
        let parse = |endpoint: Endpoint| Ok((Ticket::parse(endpoint.ticket.as_bytes())?, endpoint.worker_url));
        let mut remaining = endpoints.into_iter().map(parse).collect::<Result<VecDeque<_>>>()?;
        let (ticket, worker_url) =
            remaining.front_mut().ok_or_else(|| Error::invalid("there is no endpoint to read"))?;
        let Chunks { schema, start, stream } = opener(ticket.clone(), worker_url.clone()).await?;
        ticket.cursor = Some(start);
        let (ended, current) = Default::default();
        Ok(Self {
            schema,
            remaining,
            open: [stream].into(),
            opener: Box::new(opener),
            last: None,
            failure: None,
            ended,
            current,
        })
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The next batch, which is never empty. After an error it keeps returning that error. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        self.advance().await.inspect_err(|error| self.fail(error.clone()))
    }

    /// Stops the scan and frees what it holds. Unless it had finished, reading on gives this error.
    pub fn fail(&mut self, error: Error) {
        self.open.clear();
        if !self.remaining.is_empty() {
            self.failure.get_or_insert(error);
        }
    }

    async fn advance(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let ahead = self.remaining.len().min(STREAMS_AHEAD);
            for (ticket, worker_url) in self.remaining.range(self.open.len()..ahead) {
                self.open
                    .push_back(read_ahead((self.opener)(ticket.clone(), worker_url.clone()), BUFFER_KIBIBYTES / ahead));
            }
            let Some((stream, (ticket, _))) = self.open.front_mut().zip(self.remaining.front_mut()) else {
                return Ok(None);
            };
            let Chunk { payload, metadata } =
                stream.next().await.ok_or_else(|| Error::internal("a stream ended early"))??;
            let batch = payload.map(|payload| payload.into_batch(&self.schema)).transpose()?;
            ticket.cursor = Some(metadata.cursor);
            self.current =
                Progress { stats: metadata.stats, tasks_done: (metadata.cursor.task - metadata.cursor.start).into() };
            if metadata.cursor.finished {
                self.ended = Progress { stats: self.stats(), tasks_done: self.tasks_done() };
                self.current = Progress::default();
                self.last = self.remaining.pop_front().map(|(ticket, _)| ticket);
                self.open.pop_front();
            }
            if let Some(batch) = batch.filter(|batch| batch.num_rows() > 0) {
                return Ok(Some(batch));
            }
        }
    }

    /// Endpoints that resume after the last batch that was returned. They can be stored, and read by another process.
    pub fn remaining(&self) -> Vec<Endpoint> {
        let unfinished =
            self.remaining.iter().map(|(ticket, url)| Endpoint { ticket: ticket.to_json(), worker_url: url.clone() });
        let finished = self
            .last
            .iter()
            .filter(|_| self.remaining.is_empty())
            .map(|ticket| Endpoint { ticket: ticket.to_json(), worker_url: None });
        unfinished.chain(finished).collect()
    }

    /// Totals up to the last batch that was returned.
    pub fn stats(&self) -> Stats {
        self.ended.stats + self.current.stats
    }

    /// How many of the plan's tasks are complete.
    pub fn tasks_done(&self) -> u64 {
        self.ended.tasks_done + self.current.tasks_done
    }
}

/// Buffers a stream in the background until its turn comes.
fn read_ahead(opening: BoxFuture<'static, Result<Chunks>>, kibibytes: usize) -> ChunkStream {
    let ((sender, receiver), room) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(kibibytes)));
    let reading = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut chunks = opening.map_ok(|chunks| chunks.stream).try_flatten_stream();
        while let Some(chunk) = chunks.next().await {
            let bytes = chunk.as_ref().ok().and_then(|chunk| chunk.payload.as_ref()).map_or(0, Payload::bytes);
            let place = room.clone().acquire_many_owned((bytes >> 10).clamp(1, kibibytes) as u32).await;
            let _ = sender.send((chunk, place));
        }
    }));
    stream::unfold((receiver, reading), async |(mut receiver, reading)| {
        Some((receiver.recv().await?.0, (receiver, reading)))
    })
    .boxed()
}
