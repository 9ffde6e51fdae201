//! `serve`, `coordinator` and `worker`.

mod arguments;
mod http;
mod members;
mod process;
mod status;

use std::sync::Arc;

use scanfleet_cluster::Role;
use scanfleet_coordinator::{Coordinator, CoordinatorOptions, Tokens};
use scanfleet_engine::Config;
use scanfleet_protocol::{Error, Result, wire::Member};
use scanfleet_transport::Secret;
use scanfleet_worker::Worker;

pub use self::arguments::ServerCommand;
use self::{arguments::Coordinating, members::Coordinators, process::Process};
use crate::arguments::Compute;

const CLIENT_TOKENS: &str = "--token, or tokens in --config";
const CLUSTER_TOKEN: &str = "--cluster-token";

pub async fn run(command: ServerCommand) -> Result<()> {
    match command {
        ServerCommand::Serve { listening, coordinating, compute, workers } => {
            let config = listening.stores.config()?;
            let options = coordinator_options(&config, coordinating, None)?;
            let mut process =
                Process::bind(listening, "scanfleet", (!options.tokens.are_required()).then_some(CLIENT_TOKENS))
                    .await?;
            let (resources, storage) = process.resources(&config, &compute)?;
            let start = |_| Worker::new(resources.worker_options(&config, workers.get()), storage.clone());
            let workers = (0..workers.get()).map(start).collect::<Result<Vec<_>>>()?;
            let coordinator = scanfleet_engine::embed(options, storage, &workers)?;
            scanfleet_worker::register_metrics(&mut process.metrics, workers);
            process.serve(coordinator.routes(false)?, Some(coordinator), None).await
        }
        ServerCommand::Coordinator { listening, coordinating, membership } => {
            let config = listening.stores.config()?;
            let options = coordinator_options(&config, coordinating, membership.cluster_token.clone())?;
            if options.tokens.are_required() && membership.cluster_token.is_none() {
                return Err(Error::invalid(
                    "with tokens for clients, a coordinator also needs --cluster-token, or anyone could pose as a worker",
                ));
            }
            let mut process = Process::bind(
                listening,
                "scanfleet-coordinator",
                (!options.tokens.are_required()).then_some(CLIENT_TOKENS),
            )
            .await?;
            let (cluster, (_, storage)) = (membership.cluster()?, process.resources(&config, &Compute::default())?);
            let (workers, _watching) = members::watch_workers(&cluster, membership.connector()?);
            let coordinator = Coordinator::new(options, storage, workers, Arc::new(cluster.clone()))?;
            let registration = process.join(&cluster, &membership, Role::Coordinator, Member::default())?;
            process.serve(coordinator.routes(true)?, Some(coordinator), Some(registration)).await
        }
        ServerCommand::Worker { listening, compute, membership } => {
            let (config, secret) =
                (listening.stores.config()?, membership.cluster_token.as_deref().map(Secret::new).transpose()?);
            let mut process =
                Process::bind(listening, "scanfleet-worker", secret.is_none().then_some(CLUSTER_TOKEN)).await?;
            let (cluster, (resources, storage)) = (membership.cluster()?, process.resources(&config, &compute)?);
            let worker = Worker::new(resources.worker_options(&config, 1), storage)?;
            let routes = worker.routes(secret, Arc::new(Coordinators::watch(&cluster, membership.connector()?)));
            let registration = process.join(&cluster, &membership, Role::Worker, worker.member())?;
            scanfleet_worker::register_metrics(&mut process.metrics, vec![worker]);
            process.serve(routes, None, Some(registration)).await
        }
    }
}

fn coordinator_options(
    config: &Config,
    arguments: Coordinating,
    cluster_token: Option<String>,
) -> Result<CoordinatorOptions> {
    let Coordinating { token, max_scans, max_jobs, plan_memory, worker_grace } = arguments;
    cluster_token.as_deref().map(Secret::new).transpose()?;
    let tokens = Tokens::new(token.as_deref(), config.tokens.clone(), cluster_token)?;
    Ok(CoordinatorOptions { tokens, max_scans, max_jobs, plan_memory, worker_grace, ..config.coordinator_options() })
}
