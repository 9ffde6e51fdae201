//! What every server does: listen safely, say when it is ready, and drain.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use opentelemetry_sdk::trace::SdkTracerProvider;
use prometheus_client::registry::Registry;
use scanfleet_cluster::{Cluster, Registration, Role};
use scanfleet_coordinator::Coordinator;
use scanfleet_engine::{Config, Resources};
use scanfleet_protocol::{Error, ErrorKind, Result, wire::Member};
use scanfleet_storage::{AllowList, Storage};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{
    service::Routes,
    transport::{Identity, ServerTlsConfig, server::TcpIncoming},
};
use tonic_health::ServingStatus;

use super::{
    arguments::{Listening, Membership, read},
    http,
};
use crate::{arguments::Compute, stop_signal, telemetry};

/// Lets the fleet see that a member drains before it refuses new calls.
const DRAIN_NOTICE: Duration = Duration::from_millis(300);
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

pub struct Process {
    pub metrics: Registry,
    arguments: Listening,
    grpc: TcpListener,
    address: SocketAddr,
    http: Option<TcpListener>,
    traces: Option<SdkTracerProvider>,
}

impl Process {
    /// `missing` names the flag that would authenticate callers, if none does.
    pub async fn bind(arguments: Listening, service: &'static str, missing: Option<&str>) -> Result<Self> {
        let traces = telemetry::start(arguments.log_format, arguments.otlp_endpoint.as_deref(), service)?;
        let listen = async |address: &str| {
            let failed = |error| Error::invalid(format!("cannot listen on {address}: {error}"));
            let resolved: Vec<_> = tokio::net::lookup_host(address).await.map_err(failed)?.collect();
            match missing.filter(|_| {
                !arguments.allow_unauthenticated && resolved.iter().any(|address| !address.ip().is_loopback())
            }) {
                Some(flag) => Err(Error::invalid(format!(
                    "{address} is beyond loopback, which needs {flag}; to let anyone read, pass --allow-unauthenticated"
                ))),
                None => TcpListener::bind(resolved.as_slice()).await.map_err(failed),
            }
        };
        let grpc = listen(&arguments.listen).await?;
        let http = match &arguments.http_listen {
            Some(address) => Some(listen(address).await?),
            None => None,
        };
        let (address, mut metrics) = (grpc.local_addr().map_err(Error::internal)?, Registry::with_prefix("scanfleet"));
        if missing.is_none() && arguments.tls_cert.is_none() && !address.ip().is_loopback() {
            tracing::warn!("tokens and rows cross the network unencrypted; see --tls-cert");
        }
        scanfleet_storage::register_metrics(&mut metrics);
        Ok(Self { metrics, arguments, grpc, address, http, traces })
    }

    pub fn resources(&self, config: &Config, compute: &Compute) -> Result<(Resources, Arc<Storage>)> {
        let Listening { allow, stores, stall_timeout, .. } = &self.arguments;
        let allow = if allow.iter().any(|prefix| prefix == "*") {
            AllowList::everything()
        } else {
            AllowList::only(allow).map_err(|error| error.context("--allow"))?
        };
        let resources = Resources { stall_timeout: *stall_timeout, ..stores.resources(compute) };
        Ok((resources, resources.storage(config, allow)?))
    }

    fn url(&self) -> String {
        format!("{}://{}", if self.arguments.tls_cert.is_some() { "grpc+tls" } else { "grpc" }, self.address)
    }

    pub fn join(
        &mut self,
        cluster: &Cluster,
        membership: &Membership,
        role: Role,
        member: Member,
    ) -> Result<Registration> {
        let url = match &membership.advertise {
            Some(url) => membership.connector()?.connect(url).map(|_| url.clone())?,
            None if self.address.ip().is_unspecified() => {
                return Err(Error::invalid(format!("others cannot connect to {}; pass --advertise URL", self.address)));
            }
            None => self.url(),
        };
        cluster.register_metrics(&mut self.metrics);
        Ok(cluster.register(
            role,
            Member { id: membership.id.clone().unwrap_or_else(|| url.clone()), url, ..member },
            membership.lease_ttl,
        ))
    }

    /// Returns after SIGTERM or SIGINT, when running calls have ended or their time is up.
    pub async fn serve(
        mut self,
        routes: Routes,
        coordinator: Option<Coordinator>,
        registration: Option<Registration>,
    ) -> Result<()> {
        let failed = |error: tonic::transport::Error| Error::from_chain(ErrorKind::Invalid, &error);
        let (mut server, url) = (scanfleet_transport::server(), self.url());
        if let Some((cert, key)) = self.arguments.tls_cert.as_ref().zip(self.arguments.tls_key.as_ref()) {
            let identity = Identity::from_pem(read(cert)?, read(key)?);
            server = server
                .tls_config(ServerTlsConfig::new().identity(identity))
                .map_err(|error| failed(error).context("--tls-cert"))?;
        }
        coordinator
            .iter()
            .for_each(|coordinator| scanfleet_coordinator::register_metrics(&mut self.metrics, coordinator));
        let ((health, health_service), (ready, is_ready)) =
            (tonic_health::server::health_reporter(), watch::channel(false));
        let set_ready = async |is_ready| {
            ready.send_replace(is_ready);
            health
                .set_service_status("", if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing })
                .await;
        };
        set_ready(registration.is_none()).await;

        // Polled first, so that a signal that comes right after the line below is handled.
        let mut signal = std::pin::pin!(stop_signal());
        let _ = futures::poll!(&mut signal);
        println!("listening on {url}");
        let _http = self.http.map(|listener| {
            listener.local_addr().iter().for_each(|address| println!("http on http://{address}"));
            AbortOnDropHandle::new(tokio::spawn(
                axum::serve(listener, http::router(self.metrics, is_ready, coordinator)).into_future(),
            ))
        });
        let (incoming, draining) = (
            TcpIncoming::from(self.grpc).with_nodelay(Some(true)).with_keepalive(Some(TCP_KEEPALIVE)),
            CancellationToken::new(),
        );
        let serving = server
            .add_routes(routes.add_service(health_service))
            .serve_with_incoming_shutdown(incoming, draining.cancelled());

        let lifetime = async {
            let start = async {
                if let Some(registration) = &registration {
                    registration.registered().await;
                    set_ready(true).await;
                }
                tracing::info!(url, version = env!("CARGO_PKG_VERSION"), "ready");
                std::future::pending().await
            };
            tokio::select! { stop = signal => stop?, never = start => never };
            tracing::info!(timeout = ?self.arguments.drain_timeout, "draining");
            set_ready(false).await;
            if let Some(registration) = &registration {
                registration.drain();
                tokio::time::sleep(DRAIN_NOTICE).await;
            }
            draining.cancel();
            // A second signal ends the wait.
            let _ = tokio::time::timeout(self.arguments.drain_timeout, stop_signal()).await;
            tracing::warn!("stopping with calls still running");
            Ok(())
        };
        let ended = tokio::select! { served = serving => served.map_err(failed), ended = lifetime => ended };
        if let Some(registration) = registration {
            registration.leave().await;
        }
        if let Some(traces) = self.traces {
            let _ = tokio::task::spawn_blocking(move || traces.shutdown()).await;
        }
        ended
    }
}
