//! Issues tickets, and opens the streams that they name.

use std::{sync::Arc, time::Instant};

use futures::StreamExt;
use scanfleet_protocol::{
    Chunk, Chunks, Error, Payload, Prepared, Result, Ticket,
    api::{Endpoint, ScanRequest, SubmitJobRequest},
    digest, encode_schema, limits, now_ms,
    wire::{Assignment, Cursor, RedeemRequest, Redemption},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::{Instrument, Span};

use crate::{
    Caller, Coordinator,
    merge::{Merge, MergeOptions},
    metrics::{METRICS, Raised},
    placement::{Candidate, Layout},
    plan::Plan,
};

/// A scan's streams share one place among the scans that are admitted, so opening all of them always fits.
const SHARES_PER_SCAN: u64 = 16 * limits::STREAMS as u64;
/// All of a scan's tickets travel in one message. Past this size they name a job instead of repeating the request.
const TICKETS_BYTES: usize = 2 << 20;
const GRANT_LIFE_MS: i64 = 12 * 3_600_000;
const ASSIGNMENTS_PER_REDEMPTION: usize = 8;

pub fn admission(max_scans: u32) -> Semaphore {
    Semaphore::new((u64::from(max_scans) * SHARES_PER_SCAN + u64::from(limits::STREAMS)) as usize)
}

impl Coordinator {
    /// Pins and plans a scan. Reads no delete file.
    pub async fn prepare(&self, caller: &Caller, request: &ScanRequest) -> Result<Prepared> {
        let plan = self.0.planner.plan(caller, request).await?;
        let (ends, pin) = (self.stream_ends(&plan, request), Cursor::start_of(plan.table.pin, plan.digest, 0..0));
        let endpoints = if ends.len() > 1 && ends.len() * request.to_json().len() > TICKETS_BYTES {
            let request = Some(ScanRequest { pin: Some(pin.to_token()), ..request.clone() });
            self.submit(caller, SubmitJobRequest { request, ..SubmitJobRequest::default() }).await?.endpoints
        } else {
            self.endpoints(&caller.name, request, request.clone().into(), pin, &ends)
        };
        let (format, snapshot, tasks) = (plan.table.format.into(), plan.table.pin.snapshot, plan.tasks.len() as u64);
        Ok(Prepared {
            schema: plan.schema.clone(),
            endpoints,
            summary: scanfleet_protocol::Summary { format, snapshot, tasks, pin },
        })
    }

    pub(crate) fn stream_ends(&self, plan: &Plan, request: &ScanRequest) -> Vec<u32> {
        let one_each = if request.direct { (self.0.workers.borrow().len() as u32).min(limits::STREAMS) } else { 1 };
        plan.stream_ends(if request.is_divisible() { request.streams.unwrap_or(one_each) } else { 1 })
    }

    /// `pin` is any cursor of the plan.
    pub(crate) fn endpoints(
        &self,
        owner: &str,
        request: &ScanRequest,
        ticket: Ticket,
        pin: Cursor,
        ends: &[u32],
    ) -> Vec<Endpoint> {
        let members = self.0.workers.borrow().clone();
        let workers: Vec<_> = members
            .iter()
            .map(|worker| &worker.member)
            .filter(|member| request.direct && request.is_divisible() && !member.url.is_empty())
            .collect();
        let candidates: Vec<_> = workers.iter().map(|member| Candidate::new(&member.id, member.threads)).collect();
        let layout = Layout::of_streams((0..ends.len() as u64).map(|stream| digest(stream.to_le_bytes())));
        let owners = if workers.is_empty() { Vec::new() } else { layout.place(digest(&request.table), &candidates) };
        let endpoint = |(index, (start, end)): (usize, (&u32, &u32))| {
            let cursor = Cursor::start_of(pin.pin.unwrap_or_default(), pin.plan_digest, *start..*end);
            let mut ticket = Ticket { cursor: Some(cursor), ..ticket.clone() };
            let worker_url = owners.get(index).map(|owner| workers[*owner as usize].url.clone());
            ticket.grant = worker_url.as_ref().map(|_| self.tokens().sign(&ticket, owner, now_ms() + GRANT_LIFE_MS));
            Endpoint { ticket: ticket.to_json(), worker_url }
        };
        [&0].into_iter().chain(ends).zip(ends).enumerate().map(endpoint).collect()
    }

    async fn resolve(&self, caller: &Caller, ticket: &Ticket) -> Result<(ScanRequest, Arc<Plan>, Cursor)> {
        let request = match (&ticket.request, &ticket.job) {
            (_, Some(job)) => self.request_of(caller, job, &ticket.cursor.unwrap_or_default()).await?,
            (request, None) => request.clone().unwrap_or_default(),
        };
        let (plan, cursor) = match ticket.cursor {
            Some(cursor) => (self.0.planner.resume(caller, &request, &cursor).await?, cursor),
            None => {
                let plan = self.0.planner.plan(caller, &request).await?;
                let cursor = Cursor::start_of(plan.table.pin, plan.digest, 0..plan.tasks.len() as u32);
                (plan, cursor)
            }
        };
        Ok((request, plan, cursor))
    }

    /// Does no work until the stream is read. With `encode`, rows come as IPC frames.
    pub async fn open(&self, caller: &Caller, ticket: Ticket, encode: bool) -> Result<Chunks> {
        let job =
            ticket.job.clone().unwrap_or_else(|| format!("scan-{}", &uuid::Uuid::new_v4().simple().to_string()[..12]));
        let mut outcome =
            Outcome::new(tracing::info_span!("scan", job, caller = caller.name, table = tracing::field::Empty));
        let admit = async {
            let (request, plan, start) = self.resolve(caller, &ticket).await?;
            Span::current().record("table", &request.table);
            Ok((self.admit(&plan, &start)?, request, plan, start))
        };
        let (place, request, plan, start) =
            admit.instrument(outcome.span.clone()).await.inspect_err(|error| outcome.failed(error))?;

        let options = MergeOptions { limit: request.limit, encode, job, grace: self.0.options.worker_grace };
        let (schema, mut merge) = (plan.schema.clone(), Merge::new(plan, start, self.0.workers.clone(), options));
        let stream = async_stream::stream! {
            let last = loop {
                let next = merge.next().instrument(outcome.span.clone()).await;
                if outcome.is_last(&next) {
                    break next;
                }
                yield next;
            };
            // A reader need not poll past the last chunk for everything to be released.
            drop((merge, place, outcome));
            yield last;
        };
        let chunks = Chunks { schema, start, stream: stream.boxed() };
        let Some(job) = ticket.job else { return Ok(chunks) };
        let coordinator = self.clone();
        Ok(scanfleet_transport::reported(chunks, move |cursor, error| {
            let (coordinator, job) = (coordinator.clone(), job.clone());
            async move { coordinator.report(&job, &cursor, error).await }
        }))
    }

    fn admit(&self, plan: &Plan, cursor: &Cursor) -> Result<OwnedSemaphorePermit> {
        let shares =
            (SHARES_PER_SCAN * u64::from(cursor.end - cursor.start)).checked_div(plan.tasks.len() as u64).unwrap_or(0);
        self.0.admission.clone().try_acquire_many_owned(shares.max(1) as u32).map_err(|_| {
            Error::limit(format!(
                "the server is at its limit of {} concurrent scans (--max-scans); try again later",
                self.0.options.max_scans
            ))
        })
    }

    /// A worker asks for the work behind a signed ticket, or reports how far it has come.
    pub(crate) async fn redeem(&self, request: RedeemRequest) -> Result<Redemption> {
        let ticket = Ticket::parse(request.ticket.as_bytes())?;
        let (caller, cursor) = (self.tokens().verify(&ticket)?, ticket.cursor.unwrap_or_default());
        let Some(mut next) = request.from_task else {
            return self
                .report(&ticket.job.unwrap_or_default(), &cursor, request.error)
                .await
                .map(|()| Redemption::default());
        };
        let ((_, plan, _), mut assignments) = (self.resolve(&caller, &ticket).await?, Vec::new());
        let (access, job) =
            (plan.rights.access().await?, ticket.job.unwrap_or_else(|| format!("direct-{:x}", plan.digest)));
        while (cursor.task..cursor.end).contains(&next) && assignments.len() < ASSIGNMENTS_PER_REDEMPTION {
            let end = plan.layout.pieces[plan.layout.piece_of(next)].tasks.end.min(cursor.end);
            let position = if next == cursor.task { cursor.position } else { 0 };
            assignments.push(Assignment {
                encode: true,
                job: job.clone(),
                ..plan.assignment(next..end, position, access.clone())
            });
            next = end;
        }
        Ok(Redemption { assignments, schema: encode_schema(&plan.schema) })
    }
}

/// Counts and logs how a stream ended, also when it is dropped.
struct Outcome {
    span: Span,
    started: Instant,
    rows: u64,
    result: Option<Result<()>>,
    _active: Raised,
}

impl Outcome {
    fn new(span: Span) -> Self {
        Self { span, started: Instant::now(), rows: 0, result: None, _active: Raised::by(&METRICS.active, 1) }
    }

    fn failed(&mut self, error: &Error) {
        self.result = Some(Err(error.clone()));
    }

    fn is_last(&mut self, next: &Result<Chunk>) -> bool {
        match next {
            Ok(Chunk { payload, metadata }) => {
                if let Some(payload) = payload {
                    METRICS.rows.inc_by(metadata.runs.iter().map(|(_, rows)| rows).sum());
                    METRICS.sent_bytes.inc_by(Payload::bytes(payload) as u64);
                }
                self.rows = metadata.stats.rows;
                self.result = metadata.cursor.finished.then_some(Ok(()));
            }
            Err(error) => self.failed(error),
        }
        self.result.is_some()
    }
}

impl Drop for Outcome {
    fn drop(&mut self) {
        let (outcome, counter, error) = match &self.result {
            Some(Ok(())) => ("ok", &METRICS.scans.ok, None),
            Some(Err(error)) => ("error", &METRICS.scans.error, Some(error.message.as_str())),
            None => ("cancelled", &METRICS.scans.cancelled, None),
        };
        counter.inc();
        let seconds = self.started.elapsed().as_secs_f64();
        self.span.in_scope(|| tracing::info!(outcome, rows = self.rows, seconds, error, "scan ended"));
    }
}
