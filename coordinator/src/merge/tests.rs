//! The merge, on workers that follow a script. Each task has two rows.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use scanfleet_protocol::{
    Executor, Tuning,
    api::{ScanRequest, WorkerLoad},
    lock::Mutex,
    wire::{File, Member, Pin, Progress, Task, TaskRows, Usage},
};
use tokio::sync::watch;

use super::*;
use crate::{
    catalog::Rights,
    plan::Budget,
    table::{DataFile, Listing, Pinned, Selection},
};

const TASKS: u32 = 40;
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Fault {
    None,
    Fail(ErrorKind),
    Hang,
}

/// Delivers a row at a time, and has its fault from some row on.
struct Scripted {
    fault: Fault,
    rows_before_fault: usize,
    rows: AtomicUsize,
    started: Mutex<Vec<Range<u32>>>,
}

struct ScriptedRun(Arc<Scripted>, u64);

#[async_trait]
impl Executor for ScriptedRun {
    fn start(&self, assignment: Assignment) -> Box<dyn Run> {
        self.0.started.lock().push(assignment.first_task..assignment.end_task());
        Box::new(Self(self.0.clone(), u64::from(assignment.first_task) * 2 + assignment.first_position))
    }

    async fn load(&self) -> Result<WorkerLoad> {
        Ok(WorkerLoad::default())
    }
}

#[async_trait]
impl Run for ScriptedRun {
    async fn next(&mut self) -> Result<Output> {
        let Self(worker, row) = self;
        match worker.fault {
            _ if worker.rows.load(Relaxed) < worker.rows_before_fault => {}
            Fault::Fail(kind) => return Err(Error::new(kind, "scripted")),
            Fault::Hang => std::future::pending().await,
            Fault::None => {}
        }
        worker.rows.fetch_add(1, Relaxed);
        let runs = vec![TaskRows { task: *row as u32 / 2, rows: 1 }];
        *row += 1;
        Ok(Output {
            payload: None,
            progress: Progress { runs, task: *row as u32 / 2, position: *row % 2, usage: None },
        })
    }

    fn take_usage(&mut self) -> Usage {
        Usage::default()
    }
}

fn worker(fault: Fault, rows_before_fault: usize) -> Arc<Scripted> {
    Arc::new(Scripted { fault, rows_before_fault, rows: 0.into(), started: Mutex::default() })
}

fn handles(workers: &[&Arc<Scripted>]) -> Arc<[WorkerHandle]> {
    let handle = |(id, worker): (usize, &&Arc<Scripted>)| WorkerHandle {
        member: Member { id: id.to_string(), threads: 1, ..Member::default() },
        executor: Arc::new(ScriptedRun(Arc::clone(worker), 0)),
    };
    workers.iter().enumerate().map(handle).collect()
}

fn merge(workers: &[&Arc<Scripted>], limit: Option<u64>) -> (Merge, watch::Sender<Arc<[WorkerHandle]>>) {
    let (source, identity, columns, metadata_columns) = Default::default();
    let table = Pinned { format: "test", source, identity, pin: Pin::default(), columns, metadata_columns };
    let selection = Selection::bind(&ScanRequest::new("t"), &table).unwrap();
    let mut listing = Listing::default();
    for index in 0..TASKS {
        let file = File { url: format!("{index:02}"), size: 4 << 20, ..File::default() };
        listing.files.push(DataFile::new(Task { file: Some(file), ..Task::default() }, Arc::default(), 0));
    }
    let (rights, charge) = (Arc::new(Rights::within(Vec::new())), Arc::new(Arc::new(Budget::new(1 << 30)).open()));
    let plan = Arc::new(Plan::new(table, &selection, None, listing, rights, charge, &Tuning::default()).unwrap());
    let (members, watched) = watch::channel(handles(workers));
    let options = MergeOptions { limit, encode: false, job: String::new(), grace: GRACE };
    (Merge::new(plan, Cursor::start_of(Pin::default(), 0, 0..TASKS), watched, options), members)
}

/// Each row's task, and then the number of tasks that were retried.
async fn read(merge: &mut Merge) -> (Vec<u32>, Result<u64>) {
    let mut rows = Vec::new();
    loop {
        match merge.next().await.inspect(|chunk| rows.extend(chunk.metadata.runs.iter().map(|(task, _)| task))) {
            Ok(chunk) if !chunk.metadata.cursor.finished => {}
            ended => return (rows, ended.map(|chunk| chunk.metadata.stats.task_retries)),
        }
    }
}

fn every_row() -> Vec<u32> {
    (0..TASKS * 2).map(|row| row / 2).collect()
}

#[tokio::test]
async fn nothing_starts_before_the_first_read_and_a_limit_starts_one_task() {
    let only = worker(Fault::None, 0);
    let (mut merge, _members) = merge(&[&only], Some(2));
    assert!(only.started.lock().is_empty());
    assert_eq!(read(&mut merge).await, (vec![0, 0], Ok(0)));
    assert_eq!(only.started.lock().iter().map(ExactSizeIterator::len).sum::<usize>(), 1);
}

#[tokio::test]
async fn a_worker_that_dies_or_hangs_inside_a_task_costs_no_row_and_repeats_none() {
    for fault in [Fault::Fail(ErrorKind::Unavailable), Fault::Hang] {
        let (faulty, sound) = (worker(fault, 7), worker(Fault::None, 0));
        let (rows, retries) = read(&mut merge(&[&faulty, &sound], None).0).await;
        assert_eq!((rows, faulty.rows.load(Relaxed)), (every_row(), 7));
        assert!(retries.unwrap() > 0);
    }
}

#[tokio::test]
async fn an_error_in_the_data_is_not_retried() {
    let (rows, ended) =
        read(&mut merge(&[&worker(Fault::Fail(ErrorKind::Data), 3), &worker(Fault::None, 0)], None).0).await;
    assert_eq!(ended.unwrap_err().kind, ErrorKind::Data);
    assert_eq!(rows, every_row()[..rows.len()]);
}

#[tokio::test]
async fn without_a_worker_that_works_a_scan_fails_after_the_grace_period() {
    for workers in [&[][..], &[&worker(Fault::Fail(ErrorKind::Unavailable), 0)]] {
        let started = Instant::now();
        assert!(read(&mut merge(workers, None).0).await.1.unwrap_err().message.contains("no workers"));
        assert!(started.elapsed() >= GRACE);
    }
}

#[tokio::test]
async fn a_worker_that_joins_gets_work() {
    let (first, late) = (worker(Fault::None, 0), worker(Fault::None, 0));
    let (mut merge, members) = merge(&[&first], None);
    merge.next().await.unwrap();
    members.send_replace(handles(&[&first, &late]));
    assert_eq!(read(&mut merge).await, (every_row()[1..].to_vec(), Ok(0)));
    assert!(late.rows.load(Relaxed) > 0);
}
