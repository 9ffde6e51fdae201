//! The status page. maud escapes every value in it.

use bytesize::ByteSize;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use scanfleet_coordinator::{Caller, Coordinator};
use scanfleet_protocol::{
    Result,
    api::{Job, WorkerInfo},
};

use crate::{jobs::state, output::timestamp};

const JOBS_SHOWN: usize = 100;
const FILTER_CHARS: usize = 300;

pub async fn page(coordinator: &Coordinator, caller: &Caller) -> Markup {
    let (workers, jobs) = tokio::join!(coordinator.workers(), coordinator.jobs(caller));
    let jobs = jobs.and_then(|jobs| jobs.take(JOBS_SHOWN).collect::<Result<Vec<_>>>());
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content="5";
                title { "scanfleet" }
                style { (PreEscaped(include_str!("status.css"))) }
            }
            body {
                h1 { "scanfleet " small { (env!("CARGO_PKG_VERSION")) } }
                h2 { "Workers " small { (workers.len()) } }
                @if workers.is_empty() { p.failed { "No workers are registered." } } @else { (worker_table(&workers)) }
                h2 { "Jobs " small { "newest first" } }
                @match jobs {
                    Ok(jobs) if jobs.is_empty() => p { "No jobs. Submit one with " code { "scanfleet jobs submit" } "." },
                    Ok(jobs) => (job_table(&jobs)),
                    Err(error) => p.failed { (error.message) },
                }
            }
        }
    }
}

fn worker_table(workers: &[WorkerInfo]) -> Markup {
    let numbers =
        ["Threads", "Memory", "Assignments", "Reserved", "Deletes held", "Deletes idle", "Masks", "Loads", "Hits"];
    html! {
        table #workers {
            thead { tr { th { "Worker" } th { "Address" } @for name in numbers { th.number { (name) } } } }
            tbody { @for worker in workers { tr {
                td { (worker.id) }
                td { @if worker.url.is_empty() { "in this process" } @else { (worker.url) } }
                td.number { (worker.threads) }
                td.number { (ByteSize(worker.memory_bytes)) }
                @if let Some(load) = &worker.load {
                    td.number { (load.assignments) }
                    @for bytes in [load.reserved_bytes, load.delete_bytes_held, load.delete_bytes_idle, load.mask_bytes] { td.number { (ByteSize(bytes)) } }
                    td.number { (load.delete_loads) }
                    td.number { (load.delete_hits) }
                } @else {
                    td.failed colspan="7" { "does not answer" }
                }
            } } }
        }
    }
}

fn job_table(jobs: &[Job]) -> Markup {
    html! {
        table #jobs {
            thead { tr { @for name in ["Job", "State", "Owner", "Scan", "Tasks"] { th { (name) } } th.number { "Rows" } th { "Submitted" } } }
            tbody { @for job in jobs { tr {
                td { code { (job.id) } }
                td class=(state(job)) { (state(job)) }
                td { (job.owner) }
                td.scan {
                    @if let Some(request) = &job.request {
                        (request.table)
                        @if let Some(filter) = &request.filter { br; code { (filter.chars().take(FILTER_CHARS).collect::<String>()) } }
                    }
                    @if !job.error.is_empty() { br; span.failed { (job.error) } }
                }
                td { progress max=(job.tasks.max(1)) value=(job.tasks_done) {} " " (job.tasks_done) "/" (job.tasks) }
                td.number { (job.rows) }
                td { (timestamp(job.created_ms)) }
            } } }
        }
    }
}
