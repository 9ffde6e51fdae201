//! Jobs: scans that are pinned now and fetched later, through any coordinator.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use aws_lc_rs::digest::{SHA256, digest};
use scanfleet_protocol::{
    Error, ErrorKind, JobStore, Result, StoredJob, Ticket,
    api::{Job, ScanRequest, SubmitJobRequest, job::State},
    limits,
    lock::{Mutex, MutexGuard},
    now_ms,
    wire::{Cursor, JobRecord, StreamProgress},
};

use crate::{Caller, Coordinator};

const DEFAULT_TTL_SECONDS: u32 = 24 * 3600;
/// A stream that has not reported for this long has lost its client or its server.
const RUNNING_FOR_MS: i64 = 3000;
/// How long a fetch waits for the store of jobs, when it could go on without it.
const STORE_PATIENCE: Duration = Duration::from_secs(1);
const ID_BYTES: usize = 12;

impl Coordinator {
    pub async fn submit(&self, caller: &Caller, submitted: SubmitJobRequest) -> Result<Job> {
        let (request, ttl) =
            (submitted.request.unwrap_or_default(), submitted.ttl_seconds.unwrap_or(DEFAULT_TTL_SECONDS));
        if !(1..=limits::JOB_TTL_SECONDS).contains(&ttl) {
            return Err(Error::limit(format!(
                "a job's time to live must be from 1 second to the limit of {} seconds",
                limits::JOB_TTL_SECONDS
            )));
        }
        let key = Some(submitted.idempotency_key)
            .filter(|key| !key.is_empty())
            .unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let hash = digest(&SHA256, serde_json::json!([caller.name, key]).to_string().as_bytes());
        let id: String = hash.as_ref()[..ID_BYTES].iter().map(|byte| format!("{byte:02x}")).collect();

        if self.stored(&id).await?.is_none() {
            let (packed, limit) = (JobRecord::pack_request(&request)?, self.0.options.max_jobs);
            if self.0.jobs.count().await? >= limit {
                return Err(Error::limit(format!(
                    "the server is at its limit of {limit} jobs (--max-jobs); wait for some to expire"
                )));
            }
            let plan = self.0.planner.plan(caller, &request).await?;
            let record = JobRecord {
                version: JobRecord::VERSION,
                id: id.clone(),
                owner: caller.name.clone(),
                request: packed,
                pin: Some(plan.table.pin),
                plan_digest: plan.digest,
                stream_ends: self.stream_ends(&plan, &request),
                created_ms: now_ms(),
                expires_ms: now_ms() + i64::from(ttl) * 1000,
            };
            self.0.jobs.create(record).await?;
            tracing::info!(job = id, caller = caller.name, table = request.table, "job submitted");
        }
        let job = self.job(caller, &id).await?;
        if job.request.as_ref() != Some(&request) {
            return Err(Error::invalid(format!("this idempotency key belongs to job {id}, which has another request")));
        }
        Ok(job)
    }

    async fn stored(&self, id: &str) -> Result<Option<StoredJob>> {
        if id.len() != 2 * ID_BYTES || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(None);
        }
        let found = self.0.jobs.get(id).await?;
        match &found {
            Some(job) if !job.cancelled => self.0.seen_jobs.insert(id.into(), job.record.clone()),
            _ => drop(self.0.seen_jobs.remove(id)),
        }
        Ok(found)
    }

    /// Another's job looks like one that does not exist.
    async fn own_job(&self, caller: &Caller, id: &str) -> Result<StoredJob> {
        let found = self.stored(id).await?.filter(|job| caller.may_see_jobs_of(&job.record.owner));
        found.ok_or_else(|| Error::not_found(format!("there is no job {id:.100}; it may have expired")))
    }

    pub async fn job(&self, caller: &Caller, id: &str) -> Result<Job> {
        let stored = self.own_job(caller, id).await?;
        let (mut job, record) = (describe(&stored)?, &stored.record);
        let pin = Cursor::start_of(record.pin.unwrap_or_default(), record.plan_digest, 0..0);
        let ticket = Ticket { job: Some(record.id.clone()), ..Ticket::default() };
        job.endpoints =
            self.endpoints(&caller.name, &job.request.clone().unwrap_or_default(), ticket, pin, &record.stream_ends);
        Ok(job)
    }

    /// Newest first, without tickets.
    pub async fn jobs(&self, caller: &Caller) -> Result<impl Iterator<Item = Result<Job>> + use<>> {
        let mut stored = self.0.jobs.list().await?;
        stored.retain(|job| caller.may_see_jobs_of(&job.record.owner));
        stored.sort_by_key(|job| std::cmp::Reverse(job.record.created_ms));
        Ok(stored.into_iter().map(|job| describe(&job)))
    }

    pub async fn cancel(&self, caller: &Caller, id: &str) -> Result<Job> {
        self.own_job(caller, id).await?;
        self.0.jobs.cancel(id).await?;
        tracing::info!(job = id, caller = caller.name, "job cancelled");
        self.job(caller, id).await
    }

    /// The request behind a cursor of one of a job's streams.
    pub(crate) async fn request_of(&self, caller: &Caller, id: &str, cursor: &Cursor) -> Result<ScanRequest> {
        let unpack = |record: JobRecord| match record.plan_digest == cursor.plan_digest
            && record.stream_ends.contains(&cursor.end)
        {
            true => record.unpack_request(),
            false => Err(Error::invalid(format!("the cursor does not fit any stream of job {id}"))),
        };
        let is_usable = |record: &JobRecord| record.expires_ms > now_ms() && caller.may_see_jobs_of(&record.owner);
        let seen = self.0.seen_jobs.get(id).filter(is_usable);
        let patience = if seen.is_some() { STORE_PATIENCE } else { Duration::MAX };
        match (tokio::time::timeout(patience, self.own_job(caller, id)).await, seen) {
            (Ok(Ok(job)), _) if job.cancelled => Err(cancelled(id)),
            (Ok(Ok(job)), _) => unpack(job.record),
            (Err(_) | Ok(Err(Error { kind: ErrorKind::Unavailable, .. })), Some(record)) => unpack(record),
            (Ok(Err(error)), _) => Err(error),
            (Err(elapsed), None) => Err(Error::unavailable(elapsed)),
        }
    }

    /// Fails with `Cancelled` if the job is.
    pub(crate) async fn report(&self, id: &str, cursor: &Cursor, mut error: String) -> Result<()> {
        error.truncate(error.floor_char_boundary(1000));
        if self.0.jobs.report(id, StreamProgress::at(cursor, error)).await? { Err(cancelled(id)) } else { Ok(()) }
    }
}

fn cancelled(id: &str) -> Error {
    Error::new(ErrorKind::Cancelled, format!("job {id} was cancelled"))
}

fn describe(StoredJob { record, cancelled, streams }: &StoredJob) -> Result<Job> {
    let streams: Vec<_> = streams.iter().filter(|stream| record.stream_ends.contains(&stream.end)).collect();
    let error = streams.iter().map(|stream| stream.error.clone()).find(|error| !error.is_empty());
    let state = match () {
        () if *cancelled => State::Cancelled,
        () if error.is_some() => State::Failed,
        () if streams.iter().filter(|stream| stream.finished).count() == record.stream_ends.len() => State::Finished,
        () if streams.iter().any(|stream| now_ms() - stream.updated_ms < RUNNING_FOR_MS) => State::Running,
        () => State::Ready,
    };
    Ok(Job {
        id: record.id.clone(),
        state: state.into(),
        owner: record.owner.clone(),
        request: Some(record.unpack_request()?),
        snapshot: record.pin.and_then(|pin| pin.snapshot),
        created_ms: record.created_ms,
        expires_ms: record.expires_ms,
        tasks: record.stream_ends.last().copied().unwrap_or(0).into(),
        tasks_done: streams.iter().map(|stream| u64::from(stream.tasks_done)).sum(),
        rows: streams.iter().fold(0, |rows, stream| rows.saturating_add(stream.rows)),
        error: error.filter(|_| !cancelled).unwrap_or_default(),
        endpoints: Vec::new(),
    })
}

/// Jobs that last no longer than the process.
#[derive(Default)]
pub struct MemoryJobs(Mutex<BTreeMap<String, StoredJob>>);

impl MemoryJobs {
    fn unexpired(&self) -> MutexGuard<'_, BTreeMap<String, StoredJob>> {
        let (mut jobs, now) = (self.0.lock(), now_ms());
        jobs.retain(|_, job| job.record.expires_ms > now);
        jobs
    }
}

#[async_trait]
impl JobStore for MemoryJobs {
    async fn create(&self, record: JobRecord) -> Result<()> {
        self.unexpired().entry(record.id.clone()).or_insert(StoredJob { record, ..StoredJob::default() });
        Ok(())
    }

    async fn get(&self, id: &str) -> Result<Option<StoredJob>> {
        Ok(self.unexpired().get(id).cloned())
    }

    async fn list(&self) -> Result<Vec<StoredJob>> {
        Ok(self.unexpired().values().cloned().collect())
    }

    async fn count(&self) -> Result<u64> {
        Ok(self.unexpired().len() as u64)
    }

    async fn cancel(&self, id: &str) -> Result<()> {
        self.unexpired().entry(id.into()).and_modify(|job| job.cancelled = true);
        Ok(())
    }

    async fn report(&self, id: &str, progress: StreamProgress) -> Result<bool> {
        let mut jobs = self.0.lock();
        let Some(job) = jobs.get_mut(id).filter(|job| job.record.stream_ends.contains(&progress.end)) else {
            return Ok(false);
        };
        job.streams.retain(|stream| stream.end != progress.end);
        job.streams.push(progress);
        Ok(job.cancelled)
    }
}
