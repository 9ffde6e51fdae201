//! Who loads, who waits, and what is released.

use std::time::Duration;

use scanfleet_protocol::{ErrorKind, wire::Assignment};

use super::fixture::{Fixture, assignment, next, positions, read, without_first_rows};
use crate::WorkerOptions;

async fn sharing_one_file(fixture: &Fixture, tasks: i64, rows: i64) -> Assignment {
    assignment(
        fixture.tasks(tasks, rows, positions(&[0])).await,
        vec![fixture.first_rows("deletes", tasks as usize).await],
        vec![],
    )
}

#[tokio::test]
async fn a_shared_file_is_read_once_and_released_after_its_last_task_even_with_one_thread() {
    let fixture = Fixture::new(1);
    let assignment = sharing_one_file(&fixture, 8, 5).await;
    fixture.store.hold(Some("data7"));
    let mut run = fixture.start(&assignment);
    let mut ids = Vec::new();
    while ids.len() < 7 * 4 {
        ids.extend(next(run.as_mut()).await.unwrap().0);
    }
    fixture.until(|load| load.delete_references == 1 && load.delete_bytes_held > 0).await;

    fixture.store.hold(None);
    ids.extend(read(run.as_mut(), &assignment).await.0);
    fixture.until(|load| load.delete_references + load.delete_bytes_held == 0 && load.delete_bytes_idle > 0).await;
    assert_eq!(
        (ids, fixture.store.reads("deletes"), fixture.worker.current_load().delete_loads),
        (without_first_rows(8, 5), 1, 1)
    );
}

#[tokio::test]
async fn a_reader_that_leaves_returns_every_reference_and_byte() {
    let fixture = Fixture::new(4);
    let mut run = fixture.start(&sharing_one_file(&fixture, 8, 50_000).await);
    next(run.as_mut()).await.unwrap();
    assert!(fixture.worker.current_load().reserved_bytes > 0);
    drop(run);
    fixture.until_released().await;
}

#[tokio::test]
async fn an_error_arrives_in_its_place_names_its_file_and_is_not_remembered() {
    let fixture = Fixture::new(2);
    let mut assignment =
        assignment(fixture.tasks(6, 5, positions(&[])).await, vec![fixture.first_rows("deletes", 6).await], vec![]);
    assignment.tasks[2].deletes = Some(positions(&[0]));
    fixture.corrupt("deletes").await;

    let (ids, ended) = fixture.scan(&assignment).await;
    let error = ended.unwrap_err();
    assert_eq!((ids, error.kind), (Vec::from_iter(0..10), ErrorKind::Data));
    assert!(error.message.starts_with("position delete file s3://lake/deletes: "), "{error}");
    fixture.until_released().await;

    fixture.first_rows("deletes", 6).await;
    assert_eq!(fixture.scan(&assignment).await, ((0..30).filter(|id| *id != 10).collect(), Ok(())));
}

#[tokio::test]
async fn a_cancelled_loader_hands_over_to_those_who_wait() {
    let fixture = Fixture::new(2);
    let all = sharing_one_file(&fixture, 256, 3).await;
    fixture.store.hold(Some("deletes"));
    let first = fixture.start(&Assignment { tasks: all.tasks[..1].to_vec(), ..all.clone() });
    fixture.until(|_| fixture.store.reads("deletes") == 1).await;
    let mut others = fixture.start(&all);
    // Tasks beyond those that are opened ahead start after the first ones have asked for their deletes.
    fixture.until(|_| fixture.store.reads("data") > 200).await;
    drop(first);
    fixture.until(|load| load.assignments == 1).await;

    fixture.store.hold(None);
    assert_eq!(read(others.as_mut(), &all).await, (without_first_rows(256, 3), Ok(())));
    assert_eq!(fixture.store.reads("deletes"), 1);
}

#[tokio::test]
async fn tasks_that_wait_for_a_load_hold_no_thread() {
    let fixture = Fixture::new(1);
    let waiting = sharing_one_file(&fixture, 20, 5).await;
    fixture.store.hold(Some("deletes"));
    let _run = fixture.start(&waiting);
    fixture.until(|_| fixture.store.reads("data") == 20 && fixture.store.reads("deletes") == 1).await;

    let plain = assignment(fixture.tasks(1, 5, positions(&[])).await, vec![], vec![]);
    assert_eq!(fixture.scan(&plain).await, ((0..5).collect(), Ok(())));
}

#[tokio::test]
async fn a_waiting_reader_takes_memory_from_stalled_runs_which_then_resume_exactly() {
    let fixture = Fixture::with(WorkerOptions { memory: 2 << 20, ..Fixture::options() });
    let assignment = sharing_one_file(&fixture, 4, 50_000).await;
    let mut stalled = Vec::new();
    for _ in 0..5 {
        let mut run = fixture.start(&assignment);
        stalled.push((next(run.as_mut()).await.unwrap().0, run));
        assert!(fixture.worker.current_load().reserved_bytes <= 2 << 20);
    }
    assert!(fixture.worker.current_load().evictions >= 2);
    for (mut ids, mut run) in stalled {
        ids.extend(read(run.as_mut(), &assignment).await.0);
        assert!(ids == without_first_rows(4, 50_000));
    }
    fixture.until_released().await;
}

#[tokio::test]
async fn a_run_that_nobody_reads_gives_up_what_it_holds() {
    let fixture = Fixture::with(WorkerOptions { stall_timeout: Duration::from_millis(200), ..Fixture::options() });
    let assignment = sharing_one_file(&fixture, 1, 400_000).await;
    let mut run = fixture.start(&assignment);
    let mut ids = next(run.as_mut()).await.unwrap().0;
    fixture.until(|load| load.evictions > 0 && load.reserved_bytes + load.delete_references == 0).await;

    ids.extend(read(run.as_mut(), &assignment).await.0);
    assert!(ids == without_first_rows(1, 400_000));
}
