//! A worker's gRPC services: assignments from coordinators, and signed tickets from clients.

use std::sync::Arc;

use futures::Stream;
use prost::Message as _;
use scanfleet_protocol::{
    Error, Payload, Result, Run, Ticket,
    api::WorkerLoad,
    limits,
    wire::{
        Control, Delivery, LoadRequest, Progress,
        worker_server::{self, WorkerServer},
    },
};
use scanfleet_transport::{DO_GET, EXECUTE, Message, Secret, flight_messages, require_member, streaming_method};
use tonic::{Request, Response, Status, Streaming, service::Routes};

use crate::{Redeemer, Worker, direct::direct_stream, run::LocalRun};

#[derive(Clone)]
struct Service {
    worker: Worker,
    cluster: Option<Secret>,
}

impl Worker {
    pub fn routes(&self, cluster: Option<Secret>, redeemer: Arc<dyn Redeemer>) -> Routes {
        let (service, worker) = (Service { worker: self.clone(), cluster }, self.clone());
        let routes = Routes::new(WorkerServer::new(service.clone())).into_axum_router();
        let assignments = streaming_method(limits::INTERNAL_MESSAGE_BYTES, move |metadata, controls| {
            std::future::ready(
                require_member(service.cluster.as_ref(), &metadata).map(|()| execute(service.worker.clone(), controls)),
            )
        });
        let tickets =
            streaming_method(limits::REQUEST_BYTES, move |_, mut tickets: Streaming<arrow_flight::Ticket>| {
                let (worker, redeemer) = (worker.clone(), redeemer.clone());
                async move {
                    let ticket = Ticket::parse(&tickets.message().await?.unwrap_or_default().ticket)?;
                    direct_stream(worker, redeemer, ticket).await.map(flight_messages)
                }
            });
        routes.route(EXECUTE, assignments).route(DO_GET, tickets).into()
    }
}

#[tonic::async_trait]
impl worker_server::Worker for Service {
    type ExecuteStream = futures::stream::Empty<Result<Delivery, Status>>;

    async fn execute(&self, _: Request<Streaming<Control>>) -> Result<Response<Self::ExecuteStream>, Status> {
        Err(Error::internal("Execute has a route of its own").into())
    }

    async fn get_load(&self, request: Request<LoadRequest>) -> Result<Response<WorkerLoad>, Status> {
        require_member(self.cluster.as_ref(), request.metadata())?;
        Ok(Response::new(self.worker.current_load()))
    }
}

/// Runs the assignment in the first control message, and sends rows for as long as there is credit.
fn execute(worker: Worker, mut controls: Streaming<Control>) -> impl Stream<Item = Result<Message>> {
    async_stream::try_stream! {
        let first = controls.message().await?.unwrap_or_default();
        let assignment = first.assignment.ok_or_else(|| Error::invalid("the first message has no assignment"))?;
        let (end_task, mut rows_wanted) = (assignment.end_task(), assignment.limit.unwrap_or(u64::MAX));
        let mut run = LocalRun::start(worker.0, assignment);
        let mut credit = first.credit as i64;
        loop {
            let output = tokio::select! {
                biased;
                control = controls.message() => {
                    // The coordinator has left, and dropping the run releases what it holds.
                    let Ok(Some(control)) = control else { break };
                    credit = credit.saturating_add(control.credit as i64);
                    if control.head {
                        run.promote();
                    }
                    continue;
                }
                output = run.receive(), if credit > 0 => output,
            };
            let output = output?;
            rows_wanted = rows_wanted.saturating_sub(output.rows());
            let is_complete = output.progress.task >= end_task || rows_wanted == 0;
            let progress = Progress { usage: Some(run.take_usage()), ..output.progress };
            let frame = output.payload.map(Payload::into_frame).transpose()?.unwrap_or_default();
            credit -= frame.credit() as i64;
            yield Message { frame, metadata: progress.encode_to_vec().into() };
            if is_complete {
                break;
            }
        }
    }
}
