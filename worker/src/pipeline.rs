//! One attempt at an assignment: opens tasks ahead, decodes slices side by side, and delivers them in order.
//!
//! Memory is handed out in the order of delivery, so the slice that is needed next never waits for a later one.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, TryStreamExt};
use scanfleet_protocol::{Error, Output, Result, wire::Access};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use crate::{
    coalesce::{Coalescer, Piece},
    cpu::Job,
    deletes::{self, TaskDeletes},
    read::{Reader, Slices},
    run::Work,
    scan::Scan,
    task::{OpenTask, Opened},
};

const TASKS_OPENED_AHEAD: usize = 128;
/// Rows wait no longer than this for others to fill their batch.
const COALESCING_DELAY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// An index into the plan.
    pub task: u32,
    pub row: u64,
}

/// What an attempt's tasks share.
pub struct Context {
    pub work: Work,
    pub scan: Arc<Scan>,
    pub reader: Reader,
}

enum Step {
    Slice { pieces: mpsc::Receiver<Piece>, job: Job<()>, _memory: OwnedSemaphorePermit },
    Whole(Piece),
    TaskEnded(u32),
    Failed(Error),
}

/// A part of the run's reservation, in kibibytes.
struct Allowance {
    free: Arc<Semaphore>,
    total: u32,
}

impl Allowance {
    fn new(bytes: u64) -> Self {
        let total = (bytes >> 10).clamp(1, 1 << 28) as u32;
        Self { free: Arc::new(Semaphore::new(total as usize)), total }
    }

    /// Something larger than the allowance gets all of it.
    async fn take(&self, bytes: u64) -> Result<OwnedSemaphorePermit> {
        let wanted = (bytes >> 10).clamp(1, self.total.into()) as u32;
        self.free.clone().acquire_many_owned(wanted).await.map_err(Error::internal)
    }
}

pub async fn run(work: &Work, from: Position, evict: CancellationToken, outputs: mpsc::Sender<Output>) -> Result<()> {
    let Work { worker, assignment, demand, meter, .. } = work;
    let files = worker.storage.files(assignment.access.as_ref().unwrap_or(&Access::default()))?;
    let reader = Reader { worker: worker.clone(), files, meter: meter.clone() };
    let context = Arc::new(Context { work: work.clone(), scan: Scan::of(assignment, &worker.scans)?, reader });
    let skipped = (from.task - assignment.first_task) as usize;
    let deletes = deletes::reference(&context, from.task)?;

    let stored_bytes = assignment.tasks.iter().skip(skipped).fold(0u64, |sum, task| sum.saturating_add(task.bytes()));
    let reservation = worker.admission.reserve(demand, stored_bytes, evict).await;
    let pipeline = Pipeline {
        context,
        opening: Allowance::new(reservation.bytes / 4),
        decoding: Allowance::new(reservation.bytes / 4 * 3),
        // A scan with a limit may end at any slice, so it earns its look-ahead.
        slices_ahead: Semaphore::new(if assignment.limit.is_some() { 1 } else { u32::MAX as usize }),
    };
    let (opened, to_slice) = mpsc::channel(TASKS_OPENED_AHEAD);
    let (steps, to_deliver) = mpsc::unbounded_channel();
    let feed = async {
        tokio::try_join!(pipeline.open_tasks(from, deletes, opened), pipeline.start_slices(to_slice, steps))?;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        failed = feed => failed,
        ended = pipeline.deliver(from, to_deliver, outputs) => ended,
    }
}

struct Pipeline {
    context: Arc<Context>,
    opening: Allowance,
    decoding: Allowance,
    slices_ahead: Semaphore,
}

type Opening = (u32, Job<Opened>, OwnedSemaphorePermit);

impl Pipeline {
    fn spawn<T: Send + 'static>(&self, job: impl Future<Output = Result<T>> + Send + 'static) -> Job<T> {
        self.context.work.worker.cpu.spawn(&self.context.work.demand.rank, job)
    }

    async fn open_tasks(&self, from: Position, deletes: Vec<TaskDeletes>, opened: mpsc::Sender<Opening>) -> Result<()> {
        for (task, deletes) in (from.task..).zip(deletes) {
            let start = Position { task, row: if task == from.task { from.row } else { 0 } };
            let memory = self.opening.take(OpenTask::bytes_to_open(&self.context, task)).await?;
            let Ok(place) = opened.reserve().await else { break };
            let slice_budget = u64::from(self.decoding.total) << 10;
            place.send((task, self.spawn(OpenTask::open(self.context.clone(), start, deletes, slice_budget)), memory));
        }
        Ok(())
    }

    async fn start_slices(
        &self,
        mut opened: mpsc::Receiver<Opening>,
        steps: mpsc::UnboundedSender<Step>,
    ) -> Result<()> {
        // The receiver lives as long as this future does.
        let send = |step| steps.send(step).unwrap_or(());
        while let Some((index, opening, _memory)) = opened.recv().await {
            let started = match opening.await {
                Ok(Opened::Slices(task, slices)) => self.start_task(task, slices, send).await,
                Ok(Opened::Whole(piece)) => {
                    piece.into_iter().for_each(|piece| send(Step::Whole(piece)));
                    Ok(())
                }
                Err(error) => Err(error),
            };
            if let Err(error) = started {
                send(Step::Failed(error));
                break;
            }
            send(Step::TaskEnded(index));
        }
        Ok(())
    }

    async fn start_task(&self, task: Arc<OpenTask>, mut slices: Slices, send: impl Fn(Step)) -> Result<()> {
        while let Some(slice) = slices.try_next().await? {
            let slice = task.sized(slice);
            self.slices_ahead.acquire().await.map_err(Error::internal)?.forget();
            let memory = self.decoding.take(slice.bytes()).await?;
            let (sender, pieces) = mpsc::channel(slice.batches_in((memory.num_permits() as u64) << 10));
            send(Step::Slice { pieces, job: self.spawn(task.clone().scan(slice, sender)), _memory: memory });
        }
        Ok(())
    }

    async fn deliver(
        &self,
        from: Position,
        mut steps: mpsc::UnboundedReceiver<Step>,
        outputs: mpsc::Sender<Output>,
    ) -> Result<()> {
        let mut sink = Sink { coalescer: Coalescer::new(&self.context, from)?, outputs };
        let ended = async {
            while !sink.coalescer.is_complete()
                && let Some(step) = sink.wait(steps.recv()).await?
            {
                match step {
                    Step::Slice { mut pieces, job, _memory } => {
                        while let Some(piece) = sink.wait(pieces.recv()).await? {
                            sink.push(piece).await?;
                            if sink.coalescer.is_complete() {
                                return Ok(());
                            }
                        }
                        job.await?;
                        self.slices_ahead.add_permits(2);
                    }
                    Step::Whole(piece) => sink.push(piece).await?,
                    Step::TaskEnded(task) => sink.coalescer.end_task(task),
                    Step::Failed(error) => return Err(error),
                }
            }
            Ok(())
        };
        let ended = ended.await;
        // The rows before an error are delivered before it.
        sink.flush().await?;
        ended
    }
}

struct Sink {
    coalescer: Coalescer,
    outputs: mpsc::Sender<Output>,
}

impl Sink {
    async fn push(&mut self, piece: Piece) -> Result<()> {
        self.coalescer.push(piece)?;
        self.send().await
    }

    async fn flush(&mut self) -> Result<()> {
        self.coalescer.flush()?;
        self.send().await
    }

    async fn send(&mut self) -> Result<()> {
        while let Some(output) = self.coalescer.pop() {
            self.outputs.send(output).await.map_err(Error::internal)?;
        }
        Ok(())
    }

    /// Awaits `next`, and sends what is pending if that takes long.
    async fn wait<T>(&mut self, next: impl Future<Output = T>) -> Result<T> {
        let mut next = std::pin::pin!(next);
        if let Some(ready) = next.as_mut().now_or_never() {
            return Ok(ready);
        }
        if let Some(since) = self.coalescer.pending_since() {
            match tokio::time::timeout_at((since + COALESCING_DELAY).into(), &mut next).await {
                Ok(ready) => return Ok(ready),
                Err(_) => self.flush().await?,
            }
        }
        Ok(next.await)
    }
}
