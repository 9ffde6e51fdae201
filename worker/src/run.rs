//! An assignment in progress. When it is evicted, it starts again from where its reader is.

use std::sync::Arc;

use async_trait::async_trait;
use scanfleet_protocol::{
    Output, Result, Run,
    wire::{Assignment, Usage},
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    Resources,
    admission::Demand,
    cpu::Job,
    pipeline::{self, Position},
    read::Meter,
};

pub struct LocalRun {
    work: Work,
    delivered: Position,
    attempt: Attempt,
}

/// What every attempt at an assignment needs.
#[derive(Clone)]
pub struct Work {
    pub worker: Arc<Resources>,
    pub assignment: Arc<Assignment>,
    pub demand: Arc<Demand>,
    pub meter: Meter,
    span: tracing::Span,
}

struct Attempt {
    outputs: mpsc::Receiver<Output>,
    /// `None` once it has ended without an error.
    job: Option<Job<()>>,
}

impl LocalRun {
    pub fn start(worker: Arc<Resources>, assignment: Assignment) -> Self {
        let (first_task, tasks) = (assignment.first_task, assignment.tasks.len());
        let span = tracing::info_span!("assignment", job = assignment.job, first_task, tasks);
        scanfleet_transport::trace::continue_in(&span, &assignment.trace);
        let delivered = Position { task: first_task, row: assignment.first_position };
        let demand = worker.admission.register();
        let work = Work { worker, assignment: Arc::new(assignment), demand, meter: Meter::default(), span };
        Self { attempt: Attempt::start(&work, delivered), work, delivered }
    }

    pub fn promote(&self) {
        if !self.work.demand.is_head() {
            let _waiting = self.work.demand.waiting();
            self.work.demand.rank.promote();
            self.work.worker.admission.settle();
        }
    }

    /// The next rows. An evicted run has none until it is promoted. Cancel-safe.
    pub async fn receive(&mut self) -> Result<Output> {
        let _waiting = self.work.demand.waiting();
        loop {
            if let Some(output) = self.attempt.outputs.recv().await {
                self.delivered = Position { task: output.progress.task, row: output.progress.position };
                return Ok(output);
            }
            if let Some(job) = &mut self.attempt.job {
                let ended = job.await;
                self.attempt.job = None;
                ended?;
            }
            if !self.work.demand.is_head() {
                std::future::pending::<()>().await;
            }
            self.attempt = Attempt::start(&self.work, self.delivered);
        }
    }
}

#[async_trait]
impl Run for LocalRun {
    async fn next(&mut self) -> Result<Output> {
        self.promote();
        self.receive().await
    }

    fn take_usage(&mut self) -> Usage {
        self.work.meter.take()
    }
}

impl Attempt {
    fn start(work: &Work, from: Position) -> Self {
        let (sender, outputs) = mpsc::channel(1);
        let job = attempt(work.clone(), from, sender).instrument(work.span.clone());
        Self { outputs, job: Some(work.worker.cpu.spawn(&work.demand.rank, job)) }
    }
}

async fn attempt(work: Work, from: Position, outputs: mpsc::Sender<Output>) -> Result<()> {
    tracing::debug!(task = from.task, row = from.row, "starting");
    let evict = CancellationToken::new();
    tokio::select! {
        biased;
        () = evict.cancelled() => tracing::debug!("evicted for a more urgent run"),
        () = stalled(&work) => tracing::debug!("evicted because its reader stalled"),
        ended = pipeline::run(&work, from, evict.clone(), outputs) => return ended,
    }
    work.worker.admission.count_eviction();
    Ok(())
}

async fn stalled(work: &Work) {
    while let Some(left) = work.worker.options.stall_timeout.checked_sub(work.demand.away_for()) {
        tokio::time::sleep(left).await;
    }
}
