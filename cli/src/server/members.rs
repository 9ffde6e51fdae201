//! Connections to the fleet's other members, kept in step with etcd.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::FutureExt;
use scanfleet_cluster::{Cluster, Role};
use scanfleet_coordinator::{WorkerHandle, Workers};
use scanfleet_protocol::{
    Error, ErrorKind, Result,
    limits::INTERNAL_MESSAGE_BYTES,
    wire::{Member, RedeemRequest, Redemption, tickets_client::TicketsClient},
};
use scanfleet_transport::{Connection, Connector, RemoteWorker};
use scanfleet_worker::Redeemer;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

const NEWS_DELAY: Duration = Duration::from_secs(2);

fn connect(connector: &Connector, member: &Member) -> Option<Connection> {
    connector
        .connect(&member.url)
        .inspect_err(|error| tracing::warn!(member = member.id, %error, "ignoring a member"))
        .ok()
}

/// The list stays current for as long as the handle lives.
pub fn watch_workers(cluster: &Cluster, connector: Connector) -> (Workers, AbortOnDropHandle<()>) {
    let (sender, workers) = watch::channel(Arc::default());
    let mut known: HashMap<(String, String), Arc<RemoteWorker>> = HashMap::new();
    let update = move |members: Vec<Member>| {
        let (mut before, mut handles) = (std::mem::take(&mut known), Vec::new());
        for member in members {
            let key = (member.id.clone(), member.url.clone());
            let Some(worker) =
                before.remove(&key).or_else(|| Some(Arc::new(RemoteWorker::new(connect(&connector, &member)?))))
            else {
                continue;
            };
            known.insert(key, worker.clone());
            // One that drains finishes what it has, and gets no more.
            handles.extend((!member.draining).then(|| WorkerHandle { member, executor: worker }));
        }
        sender.send_replace(Arc::from(handles));
        for ((worker, _), gone) in before {
            tracing::info!(worker, "a worker left");
            gone.give_up();
        }
    };
    (workers, cluster.watch(Role::Worker, update))
}

pub struct Coordinators {
    /// By URL.
    connections: watch::Receiver<HashMap<String, Connection>>,
    _watching: AbortOnDropHandle<()>,
}

impl Coordinators {
    pub fn watch(cluster: &Cluster, connector: Connector) -> Self {
        let (sender, connections) = watch::channel(HashMap::new());
        let update = move |members: Vec<Member>| {
            sender.send_modify(|known| {
                let connection = |member: Member| {
                    Some((
                        member.url.clone(),
                        known.get(&member.url).cloned().or_else(|| connect(&connector, &member))?,
                    ))
                };
                *known = members.into_iter().filter(|member| !member.draining).filter_map(connection).collect();
            });
        };
        Self { connections, _watching: cluster.watch(Role::Coordinator, update) }
    }
}

#[async_trait]
impl Redeemer for Coordinators {
    async fn redeem(&self, request: RedeemRequest) -> Result<Redemption> {
        // A coordinator can issue a ticket before this worker has heard of it.
        let _ =
            tokio::time::timeout(NEWS_DELAY, self.connections.clone().wait_for(|known| !known.is_empty()).map(drop))
                .await;
        let connections: Vec<_> = self.connections.borrow().values().cloned().collect();
        let mut failure = Error::unavailable("none is registered");
        for connection in connections {
            match TicketsClient::new(connection)
                .max_decoding_message_size(INTERNAL_MESSAGE_BYTES)
                .redeem(request.clone())
                .await
                .map_err(Error::from)
            {
                Err(error) if error.kind == ErrorKind::Unavailable => failure = error,
                answer => return answer.map(tonic::Response::into_inner),
            }
        }
        Err(failure.context("the worker cannot reach a coordinator"))
    }
}
