//! Who is in the fleet. Each member keeps a key alive with a lease.

use std::{collections::BTreeMap, time::Duration};

use etcd_client::{EventType, GetOptions, KeyValue, PutOptions, WatchOptions};
use futures::future::OptionFuture;
use prost::Message;
use scanfleet_protocol::{Error, Result, wire::Member};
use tokio::{sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{Cluster, REQUEST_TIMEOUT, RETRY_DELAY, unavailable};

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Coordinator,
    Worker,
}

impl Role {
    fn directory(self) -> &'static str {
        match self {
            Self::Coordinator => "coordinators/",
            Self::Worker => "workers/",
        }
    }
}

/// Keeps a member registered, and registers it again whenever its lease is lost.
pub struct Registration {
    cluster: Cluster,
    member: watch::Sender<Member>,
    /// Absent until the member has first registered.
    lease: watch::Receiver<Option<i64>>,
    renewing: AbortOnDropHandle<()>,
}

impl Registration {
    pub async fn registered(&self) {
        let _ = self.lease.clone().wait_for(Option::is_some).await;
    }

    /// Asks for no new work.
    pub fn drain(&self) {
        self.member.send_modify(|member| member.draining = true);
    }

    /// If etcd cannot be told, the lease ends by itself.
    pub async fn leave(self) {
        drop(self.renewing);
        let Some(lease) = *self.lease.borrow() else { return };
        let revoke = self.cluster.request(move |mut client| async move { client.lease_revoke(lease).await });
        let _ = timeout(REQUEST_TIMEOUT / 3, revoke).await;
    }
}

impl Cluster {
    pub fn register(&self, role: Role, member: Member, ttl: Duration) -> Registration {
        let ((member, mut updates), (leased, lease), cluster) =
            (watch::channel(member), watch::channel(None), self.clone());
        let renewing = tokio::spawn(async move {
            loop {
                let Err(error) = cluster.stay_registered(role, &mut updates, &leased, ttl).await;
                cluster.0.connected.set(0);
                tracing::warn!(%error, "not registered; trying again");
                tokio::time::sleep(RETRY_DELAY).await;
            }
        });
        Registration { cluster: self.clone(), member, lease, renewing: AbortOnDropHandle::new(renewing) }
    }

    async fn stay_registered(
        &self,
        role: Role,
        member: &mut watch::Receiver<Member>,
        leased: &watch::Sender<Option<i64>>,
        ttl: Duration,
    ) -> Result<std::convert::Infallible> {
        let seconds = ttl.as_secs().max(1) as i64;
        let renew =
            |lease| self.request(move |mut client| async move { Ok((lease, client.lease_keep_alive(lease).await?)) });
        // The lease outlives the loss of one of etcd's members, so it is renewed through another first.
        let earlier = *leased.borrow();
        let (lease, (mut keeper, mut replies)) = match OptionFuture::from(earlier.map(renew)).await {
            Some(Ok(renewed)) => renewed,
            _ => {
                renew(
                    self.request(move |mut client| async move { client.lease_grant(seconds, None).await }).await?.id(),
                )
                .await?
            }
        };
        // With the lease in the key, an earlier process of the same id cannot remove it.
        let key = &self.key(format_args!("{}{}/{lease:x}", role.directory(), member.borrow().id));
        loop {
            let value = &member.borrow_and_update().encode_to_vec();
            let options = move || Some(PutOptions::new().with_lease(lease));
            self.request(move |mut client| async move { client.put(key.as_str(), value.clone(), options()).await })
                .await?;
            leased.send_replace(Some(lease));
            self.0.connected.set(1);
            while !matches!(timeout(ttl / 4, member.changed()).await, Ok(Ok(()))) {
                keeper.keep_alive().await.map_err(unavailable)?;
                // etcd reports an expired lease as one with no time left, and not as an error.
                let reply = timeout(ttl / 4, replies.message())
                    .await
                    .map_err(|_| Error::unavailable("etcd does not answer"))?;
                reply
                    .map_err(unavailable)?
                    .filter(|reply| reply.ttl() > 0)
                    .ok_or_else(|| Error::unavailable("the lease expired"))?;
            }
        }
    }

    /// Calls `update` with all members of a role whenever they change. While etcd is down, the last list stands.
    pub fn watch(&self, role: Role, mut update: impl FnMut(Vec<Member>) + Send + 'static) -> AbortOnDropHandle<()> {
        let cluster = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let Err(error) = cluster.follow(role, &mut update).await;
                tracing::debug!(%error, "listing the members again");
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }))
    }

    async fn follow(&self, role: Role, update: &mut impl FnMut(Vec<Member>)) -> Result<std::convert::Infallible> {
        let directory = self.key(role.directory());
        let directory = directory.as_str();
        let listed = self
            .request(
                move |mut client| async move { client.get(directory, Some(GetOptions::new().with_prefix())).await },
            )
            .await?;
        let mut known: BTreeMap<Vec<u8>, KeyValue> =
            listed.kvs().iter().map(|entry| (entry.key().into(), entry.clone())).collect();
        update(newest_of_each(&known));

        let next_revision = listed.header().map_or(0, |header| header.revision() + 1);
        let options = move || Some(WatchOptions::new().with_prefix().with_start_revision(next_revision));
        let mut changes =
            self.request(move |mut client| async move { client.watch(directory, options()).await }).await?;
        // Compaction cancels a watch that has fallen behind.
        while let Some(change) = changes.message().await.map_err(unavailable)?.filter(|change| !change.canceled()) {
            for (kind, entry) in change.events().iter().filter_map(|event| Some((event.event_type(), event.kv()?))) {
                match kind {
                    EventType::Put => known.insert(entry.key().into(), entry.clone()),
                    EventType::Delete => known.remove(entry.key()),
                };
            }
            update(newest_of_each(&known));
        }
        Err(Error::unavailable("the watch ended"))
    }
}

/// A restarted member replaces its earlier self, whose lease may not have ended yet.
fn newest_of_each(known: &BTreeMap<Vec<u8>, KeyValue>) -> Vec<Member> {
    let mut entries: Vec<_> = known.values().collect();
    entries.sort_by_key(|entry| entry.create_revision());
    let members = entries.into_iter().filter_map(|entry| Member::decode(entry.value()).ok());
    members.map(|member| (member.id.clone(), member)).collect::<BTreeMap<_, _>>().into_values().collect()
}
