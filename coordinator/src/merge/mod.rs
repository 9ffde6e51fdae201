//! One stream: starts assignments ahead of the reader, delivers their rows in order, and retries from the cursor.

mod fleet;
#[cfg(test)]
mod tests;
mod window;

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use arrow::array::{Int64Array, RecordBatch};
use scanfleet_protocol::{
    Chunk, Error, ErrorKind, Output, Payload, Result, Run, Tally,
    wire::{Access, Assignment, Cursor, scan_spec::Mode},
};
use tokio::time::Instant;

use self::{fleet::Fleet, window::Window};
use crate::{
    WorkerHandle, Workers,
    metrics::{METRICS, Raised},
    plan::Plan,
};

/// A head that is silent for this long, or for several times the usual wait, is also started on another worker.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);
const PATIENCE_FACTOR: u32 = 8;
/// How often in a row a run may work for long, deliver nothing and fail, without using up the grace period.
const SILENT_FAILURES: u32 = 3;

pub struct MergeOptions {
    pub limit: Option<u64>,
    /// Have workers encode their rows, for a reader that sends them on.
    pub encode: bool,
    pub job: String,
    pub grace: Duration,
}

pub struct Merge {
    plan: Arc<Plan>,
    options: MergeOptions,
    fleet: Fleet,
    window: Window,
    tally: Tally,
    /// In plan order. The first is the head.
    running: VecDeque<Launched>,
    next_task: u32,
    usual_wait: Duration,
    /// Since when nothing has worked.
    failing_since: Option<Instant>,
    silent_failures: u32,
    renewed_credentials: bool,
}

struct Launched {
    tasks: Range<u32>,
    worker: String,
    access: Access,
    run: Box<dyn Run>,
    started: Instant,
    /// Read and delivered so far.
    bytes: u64,
}

impl Merge {
    pub fn new(plan: Arc<Plan>, cursor: Cursor, workers: Workers, options: MergeOptions) -> Self {
        Self {
            fleet: Fleet::new(plan.clone(), workers),
            window: Window::new(options.limit.is_some(), plan.is_remote()),
            tally: Tally::new(cursor),
            running: VecDeque::new(),
            next_task: cursor.task,
            usual_wait: Duration::ZERO,
            failing_since: None,
            silent_failures: 0,
            renewed_credentials: false,
            plan,
            options,
        }
    }

    /// Starts nothing until it is first called. The last chunk's cursor is finished.
    pub async fn next(&mut self) -> Result<Chunk> {
        let Cursor { task, end, rows, .. } = self.tally.cursor;
        let known = rows.saturating_add(self.plan.rows_from_metadata);
        let wanted = self.options.limit.unwrap_or(u64::MAX);
        if task >= end || known >= wanted {
            return self.finish(known.min(wanted));
        }
        let _backlog = Raised::by(&METRICS.backlog, (end - task).into());
        let output = loop {
            self.launch_ahead().await?;
            match self.await_head().await {
                Ok(output) => break output,
                Err(error) => self.recover(error).await?,
            }
        };
        (self.failing_since, self.silent_failures, self.renewed_credentials) = (None, 0, false);
        self.deliver(output, wanted - known)
    }

    fn deliver(&mut self, mut output: Output, wanted: u64) -> Result<Chunk> {
        if let Some(head) = self.running.front_mut() {
            let usage = head.run.take_usage();
            head.bytes += usage.data_bytes + output.payload.as_ref().map_or(0, Payload::bytes) as u64;
            self.tally.add_usage(&head.worker, usage);
            self.window.read();
            if output.progress.task >= head.tasks.end {
                self.window.ended(head.bytes);
                self.running.pop_front();
            }
        }
        if output.rows() < wanted {
            return Ok(self.tally.chunk(output));
        }
        let mut left = wanted;
        output.progress.runs.retain_mut(|run| {
            run.rows = run.rows.min(left);
            left -= run.rows;
            run.rows > 0
        });
        let cut = |payload: Payload| {
            payload.into_batch(&self.plan.schema).map(|batch| Payload::Batch(batch.slice(0, wanted as usize)))
        };
        output.payload = output.payload.map(cut).transpose()?;
        let Chunk { payload, metadata } = self.tally.chunk(output);
        let mut last = self.finish(self.options.limit.unwrap_or(u64::MAX))?;
        (last.payload, last.metadata.runs) = (last.payload.or(payload), metadata.runs);
        Ok(last)
    }

    fn finish(&mut self, count: u64) -> Result<Chunk> {
        for mut launched in std::mem::take(&mut self.running) {
            self.tally.add_usage(&launched.worker, launched.run.take_usage());
        }
        if self.plan.spec.mode() != Mode::Count || self.tally.cursor.finished {
            return Ok(self.tally.finish(None));
        }
        (self.tally.stats.rows, self.tally.cursor.rows) = (count, count);
        let batch =
            RecordBatch::try_new(self.plan.schema.clone(), vec![Arc::new(Int64Array::from(vec![count as i64]))])?;
        Ok(self.tally.finish(Some(Payload::Batch(batch))))
    }

    async fn launch_ahead(&mut self) -> Result<()> {
        while self.next_task < self.tally.cursor.end {
            let room = self.window.room(
                (self.next_task - self.tally.cursor.task) as usize,
                self.running.len(),
                self.fleet.threads(),
            );
            let piece = self.plan.layout.piece_of(self.next_task);
            let end = self.plan.layout.pieces[piece]
                .tasks
                .end
                .min(self.tally.cursor.end)
                .min(self.next_task.saturating_add(room));
            // Waiting for more room makes for fewer and longer assignments.
            if room == 0 || (end - self.next_task == room && (room as usize) < self.window.tasks() / 2) {
                break;
            }
            let worker = match self.fleet.worker_for(piece) {
                Some(worker) => worker,
                None if self.running.is_empty() => self.await_worker(piece, None).await?,
                None => break,
            };
            let launched = self.launch(self.next_task..end, &worker).await?;
            self.tally.stats.tasks += launched.tasks.len() as u64;
            self.running.push_back(launched);
            self.next_task = end;
        }
        Ok(())
    }

    /// Starts those of `tasks` that are past the cursor.
    async fn launch(&mut self, tasks: Range<u32>, worker: &WorkerHandle) -> Result<Launched> {
        let (cursor, access) = (self.tally.cursor, self.plan.rights.access().await?);
        let (tasks, position) =
            if tasks.start <= cursor.task { (cursor.task..tasks.end, cursor.position) } else { (tasks, 0) };
        let assignment = Assignment {
            limit: self.options.limit,
            encode: self.options.encode,
            job: self.options.job.clone(),
            trace: scanfleet_transport::trace::context_of(&tracing::Span::current()),
            ..self.plan.assignment(tasks.clone(), position, access.clone())
        };
        Ok(Launched {
            tasks,
            worker: worker.member.id.clone(),
            access,
            run: worker.executor.start(assignment),
            started: Instant::now(),
            bytes: 0,
        })
    }

    async fn await_worker(&mut self, piece: usize, cause: Option<&Error>) -> Result<WorkerHandle> {
        let deadline = *self.failing_since.get_or_insert_with(Instant::now) + self.options.grace;
        self.fleet.await_worker(piece, deadline).await.ok_or_else(|| {
            let cause = cause.map_or(String::new(), |cause| format!(" (last: {cause})"));
            Error::unavailable(format!("no workers could run the scan within {:?}{cause}", self.options.grace))
        })
    }

    /// The head's next output, from whichever worker has it first.
    async fn await_head(&mut self) -> Result<Output> {
        let (started, patience) = (Instant::now(), LEAST_PATIENCE.max(self.usual_wait * PATIENCE_FACTOR));
        let no_head = || Error::internal("a stream has tasks left and none running");
        let head = self.running.front_mut().ok_or_else(no_head)?;
        let other = loop {
            if let Ok(output) = tokio::time::timeout(patience, head.run.next()).await {
                self.usual_wait = (self.usual_wait * 7 + started.elapsed()) / 8;
                return output;
            }
            if let Some(other) = self.fleet.other_than(&head.worker) {
                break other;
            }
        };
        let tasks = head.tasks.clone();
        let mut backup = self.launch(tasks, &other).await?;
        let head = self.running.front_mut().ok_or_else(no_head)?;
        let (output, backup_won) = tokio::select! {
            biased;
            output = head.run.next() => (output, false),
            Ok(output) = backup.run.next() => (Ok(output), true),
        };
        if backup_won {
            tracing::warn!(slow = head.worker, taken_by = backup.worker, "moving a straggler's tasks");
            std::mem::swap(head, &mut backup);
            self.failing_since = None;
            self.count_retry(&backup.tasks);
            self.fleet.avoid(&backup.worker, patience * PATIENCE_FACTOR);
            self.relaunch(|launched| launched.worker == backup.worker, None).await?;
        } else {
            self.usual_wait = started.elapsed();
        }
        self.tally.add_usage(&backup.worker, backup.run.take_usage());
        output
    }

    /// Returns the error unless it is one that starting again can cure.
    async fn recover(&mut self, error: Error) -> Result<()> {
        let Some(Launched { worker, access, started, .. }) = self.running.front() else { return Err(error) };
        // A run that lasted had a worker, even if it delivered nothing. One that kills every worker must still end.
        if self.failing_since.is_some()
            && started.elapsed() > self.options.grace / 2
            && self.silent_failures < SILENT_FAILURES
        {
            (self.failing_since, self.silent_failures) = (None, self.silent_failures + 1);
        }
        let (worker, access) = (worker.clone(), access.clone());
        match error.kind {
            ErrorKind::Unavailable => {
                let error = error.context(format_args!("worker {worker}"));
                tracing::warn!(%error, "retrying from the cursor");
                self.fleet.failed(&worker);
                self.relaunch(|launched| launched.worker == worker, Some(&error)).await
            }
            ErrorKind::Denied if !self.renewed_credentials && self.plan.rights.renew(&access).await => {
                self.renewed_credentials = true;
                self.relaunch(|launched| launched.access == access, None).await
            }
            _ => Err(error),
        }
    }

    async fn relaunch(&mut self, is_affected: impl Fn(&Launched) -> bool, cause: Option<&Error>) -> Result<()> {
        for index in 0..self.running.len() {
            if is_affected(&self.running[index]) {
                let tasks = self.running[index].tasks.clone();
                let worker = self.await_worker(self.plan.layout.piece_of(tasks.start), cause).await?;
                let launched = self.launch(tasks, &worker).await?;
                self.count_retry(&launched.tasks);
                self.running[index] = launched;
            }
        }
        Ok(())
    }

    fn count_retry(&mut self, tasks: &Range<u32>) {
        let tasks = u64::from(tasks.end - tasks.start.max(self.tally.cursor.task));
        self.tally.stats.task_retries += tasks;
        METRICS.task_retries.inc_by(tasks);
    }
}
