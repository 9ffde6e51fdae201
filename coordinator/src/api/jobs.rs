//! `scanfleet.v1.Coordinator`.

use std::time::Duration;

use futures::StreamExt;
use scanfleet_protocol::api::{
    Explanation, Job, JobId, ListJobsRequest, ListWorkersRequest, ScanRequest, SnapshotList, SubmitJobRequest,
    WorkerList, coordinator_server, job::State,
};
use tonic::{Request, Response, Status};

use super::{Api, Replies, Reply};

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

#[tonic::async_trait]
impl coordinator_server::Coordinator for Api {
    type ListJobsStream = Replies<Job>;
    type WatchJobStream = Replies<Job>;

    async fn submit_job(&self, request: Request<SubmitJobRequest>) -> Reply<Job> {
        Ok(Response::new(self.0.submit(&self.caller(request.metadata())?, request.into_inner()).await?))
    }

    async fn get_job(&self, request: Request<JobId>) -> Reply<Job> {
        Ok(Response::new(self.0.job(&self.caller(request.metadata())?, &request.get_ref().id).await?))
    }

    async fn watch_job(&self, request: Request<JobId>) -> Reply<Replies<Job>> {
        let (coordinator, caller, id) = (self.0.clone(), self.caller(request.metadata())?, request.into_inner().id);
        let updates = async_stream::try_stream! {
            let mut sent = None;
            loop {
                let job = coordinator.job(&caller, &id).await?;
                let progress = (job.state(), job.tasks_done, job.rows);
                if sent.replace(progress) != Some(progress) {
                    yield job;
                }
                if !matches!(progress.0, State::Ready | State::Running) {
                    break;
                }
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
        };
        Ok(Response::new(updates.boxed()))
    }

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Reply<Replies<Job>> {
        let jobs = self.0.jobs(&self.caller(request.metadata())?).await?;
        Ok(Response::new(futures::stream::iter(jobs.map(|job| job.map_err(Status::from))).boxed()))
    }

    async fn cancel_job(&self, request: Request<JobId>) -> Reply<Job> {
        Ok(Response::new(self.0.cancel(&self.caller(request.metadata())?, &request.get_ref().id).await?))
    }

    async fn list_workers(&self, request: Request<ListWorkersRequest>) -> Reply<WorkerList> {
        self.caller(request.metadata())?;
        Ok(Response::new(WorkerList { workers: self.0.workers().await }))
    }

    async fn explain(&self, request: Request<ScanRequest>) -> Reply<Explanation> {
        Ok(Response::new(self.0.explain(&self.caller(request.metadata())?, request.get_ref()).await?))
    }

    async fn list_snapshots(&self, request: Request<ScanRequest>) -> Reply<SnapshotList> {
        let snapshots = self.0.snapshots(&self.caller(request.metadata())?, &request.get_ref().table).await?;
        Ok(Response::new(SnapshotList { snapshots }))
    }
}
