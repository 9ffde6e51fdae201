//! `scanfleet jobs`.

use futures::TryStreamExt;
use scanfleet_client::Client;
use scanfleet_protocol::api::{Job, SubmitJobRequest};
use serde_json::{Value as Json, json};

use crate::{
    Stop,
    arguments::JobsCommand,
    output::{print, timestamp},
};

pub async fn run(command: JobsCommand, client: Client) -> Result<(), Stop> {
    let show = |job: Job| print(&format!("{}\n", describe(&job)));
    match command {
        JobsCommand::Submit { selection, idempotency_key, ttl } => {
            let ttl_seconds = Some(ttl.as_secs().try_into().unwrap_or(u32::MAX));
            let submitted = SubmitJobRequest {
                request: Some(selection.into()),
                idempotency_key: idempotency_key.unwrap_or_default(),
                ttl_seconds,
            };
            print(&format!("{}\n", client.submit(submitted).await?.id))
        }
        JobsCommand::List(output) => {
            let columns = ["id", "state", "owner", "request.table", "tasks_done", "tasks", "rows", "created"];
            output.write_records(&columns, client.jobs().await?.iter().map(describe).collect()).await
        }
        JobsCommand::Show { id, watch: false } => show(client.job(&id).await?),
        JobsCommand::Show { id, watch: true } => {
            let mut updates = std::pin::pin!(client.watch(&id));
            while let Some(job) = updates.try_next().await? {
                show(job)?;
            }
            Ok(())
        }
        JobsCommand::Fetch { id, output } => {
            let job = client.job(&id).await?;
            output.write_scan(client.read(job.endpoints).await?, job.tasks).await
        }
        JobsCommand::Cancel { id } => show(client.cancel(&id).await?),
    }
}

pub fn state(job: &Job) -> String {
    job.state().as_str_name().trim_start_matches("STATE_").to_lowercase()
}

fn describe(job: &Job) -> Json {
    let Job { id, owner, request, snapshot, tasks, tasks_done, rows, error, .. } = job;
    let endpoints: Vec<_> = job
        .endpoints
        .iter()
        .map(|endpoint| json!({"ticket": endpoint.ticket, "worker_url": endpoint.worker_url}))
        .collect();
    json!({
        "id": id, "state": state(job), "owner": owner, "request": request, "snapshot": snapshot,
        "created": timestamp(job.created_ms), "expires": timestamp(job.expires_ms),
        "tasks": tasks, "tasks_done": tasks_done, "rows": rows, "error": error, "endpoints": endpoints,
    })
}
