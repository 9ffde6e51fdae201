//! Which rows each kind of delete removes, and what is kept of the work.

use scanfleet_protocol::wire::Assignment;

use super::fixture::{Fixture, assignment, equality, next, positions};
use crate::WorkerOptions;

fn ids_but(end: i64, deleted: &[i64]) -> (Vec<i64>, scanfleet_protocol::Result<()>) {
    ((0..end).filter(|id| !deleted.contains(id)).collect(), Ok(()))
}

#[tokio::test]
async fn a_position_file_applies_once_and_only_to_the_tasks_that_list_it() {
    let fixture = Fixture::new(2);
    let mut assignment =
        assignment(fixture.tasks(2, 3, positions(&[])).await, vec![fixture.first_rows("deletes", 2).await], vec![]);
    assignment.tasks[1].deletes = Some(positions(&[0, 0]));
    assert_eq!((fixture.scan(&assignment).await, fixture.store.reads("deletes")), (ids_but(6, &[3]), 1));
}

#[tokio::test]
async fn a_run_resumes_at_a_physical_position() {
    let fixture = Fixture::new(2);
    let whole = assignment(fixture.tasks(2, 5, equality(0)).await, vec![], vec![fixture.keys("keys", [1, 3, 5]).await]);
    let resumed = Assignment { first_task: 7, first_position: 3, ..whole.clone() };
    assert_eq!(fixture.scan(&resumed).await, (vec![4, 6, 7, 8, 9], Ok(())));
    // What a part of a task has found is no mask for all of it.
    assert_eq!(fixture.scan(&whole).await, ids_but(10, &[1, 3, 5]));
}

#[tokio::test]
async fn a_key_deletes_only_in_tasks_that_are_older_than_its_newest_file() {
    let fixture = Fixture::new(2);
    let files = vec![fixture.keys("keys0", [0, 3, 4]).await, fixture.keys("keys1", [1, 4]).await];
    let mut assignment = assignment(fixture.tasks(2, 3, equality(0)).await, vec![], files);
    assignment.tasks[1].deletes = Some(equality(1));
    assert_eq!((fixture.scan(&assignment).await, fixture.store.reads("keys")), (ids_but(6, &[0, 1, 4]), 2));
}

#[tokio::test]
async fn a_resolved_mask_is_extended_by_a_commit_and_never_serves_an_earlier_one() {
    let fixture = Fixture::new(2);
    let (tasks, files) =
        (fixture.tasks(1, 5, equality(0)).await, [fixture.keys("keys0", [0]).await, fixture.keys("keys1", [1]).await]);
    let after_commits = |count: usize| assignment(tasks.clone(), vec![], files[..count].to_vec());

    assert_eq!(fixture.scan(&after_commits(1)).await, ids_but(5, &[0]));
    assert_eq!(fixture.scan(&after_commits(2)).await, ids_but(5, &[0, 1]));
    assert_eq!(fixture.scan(&after_commits(2)).await, ids_but(5, &[0, 1]));
    assert_eq!([fixture.store.reads("keys0"), fixture.store.reads("keys1")], [1, 1]);
    assert_eq!(fixture.scan(&after_commits(1)).await, ids_but(5, &[0]));
    assert_eq!(fixture.scan(&assignment(tasks.clone(), vec![], files[1..].to_vec())).await, ids_but(5, &[1]));
}

#[tokio::test]
async fn keys_beyond_the_budget_are_taken_in_passes_and_a_task_fails_only_on_its_own_files() {
    let fixture = Fixture::with(WorkerOptions { memory: 1 << 20, ..Fixture::options() });
    let mut files = Vec::new();
    for file in 0..3 {
        files.push(fixture.keys(&format!("keys{file}"), (0..20_000).map(|key| key * 4 + file)).await);
    }
    let mut assignment = assignment(fixture.tasks(2, 40_000, equality(0)).await, vec![], files);
    assignment.tasks[0].deletes = Some(equality(1));
    let live = |id: &i64| id % 4 == 3 || (id % 4 == 0 && *id < 40_000);

    fixture.corrupt("keys0").await;
    let (ids, ended) = fixture.scan(&assignment).await;
    assert!(ids == Vec::from_iter((0..40_000).filter(live)) && ended.unwrap_err().message.contains("keys0"));
    assert!(fixture.store.reads("data0") > 2, "one pass and the scan itself would be two reads");

    fixture.keys("keys0", (0..20_000).map(|key| key * 4)).await;
    assert!(fixture.scan(&assignment).await == ((0..80_000).filter(live).collect(), Ok(())));
}

#[tokio::test]
async fn a_scan_that_stops_early_caches_no_mask() {
    let fixture = Fixture::new(2);
    let whole =
        assignment(fixture.tasks(1, 90_000, equality(0)).await, vec![], vec![fixture.keys("keys", [1, 89_000]).await]);
    next(fixture.start(&Assignment { limit: Some(1), ..whole.clone() }).as_mut()).await.unwrap();
    fixture.until_released().await;
    assert_eq!(fixture.worker.current_load().mask_bytes, 0);
    assert!(fixture.scan(&whole).await == ids_but(90_000, &[1, 89_000]));
    assert!(fixture.worker.current_load().mask_bytes > 0);
}

#[tokio::test]
async fn a_path_matches_without_its_bucket_and_never_with_another() {
    let fixture = Fixture::new(2);
    let mut assignment =
        assignment(fixture.tasks(2, 3, positions(&[0])).await, vec![fixture.first_rows("deletes", 2).await], vec![]);
    assignment.tasks[0].recorded_path = "s3://other/data0".into();
    assignment.tasks[1].recorded_path = "/data1".into();
    assert_eq!(fixture.scan(&assignment).await, ids_but(6, &[3]));
}
