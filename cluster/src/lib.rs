//! Membership and job records in etcd. No other crate knows etcd.

mod jobs;
mod members;

use std::{sync::Arc, time::Duration};

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
pub use members::{Registration, Role};
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use scanfleet_protocol::{Error, ErrorKind, Result};
use tokio::sync::OnceCell;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(250);
/// Each attempt may go to another of the endpoints.
const ATTEMPTS: usize = 4;

#[derive(Clone, Default)]
pub struct EtcdOptions {
    pub endpoints: Vec<String>,
    /// Lets several fleets share one etcd.
    pub prefix: String,
    /// PEM.
    pub ca_cert: Option<Vec<u8>>,
    /// A certificate and its key, as PEM.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// A name and its password.
    pub user: Option<(String, String)>,
}

/// Connects on first use, so a member can start before etcd does.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    options: EtcdOptions,
    client: OnceCell<Client>,
    connected: Gauge,
}

impl Cluster {
    pub fn new(options: EtcdOptions) -> Result<Self> {
        if let Some(bad) =
            options.endpoints.iter().find(|url| !url.starts_with("http://") && !url.starts_with("https://"))
        {
            return Err(Error::invalid(format!("etcd's URL {bad:?} must start with http:// or https://")));
        }
        Ok(Self(Arc::new(Shared { options, client: OnceCell::new(), connected: Gauge::default() })))
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register("etcd_connected", "1 while this member's lease is being renewed", self.0.connected.clone());
    }

    fn key(&self, rest: impl std::fmt::Display) -> String {
        format!("{}/{rest}", self.0.options.prefix.trim_end_matches('/'))
    }

    async fn connect(&self) -> Result<Client, etcd_client::Error> {
        let EtcdOptions { endpoints, ca_cert, identity, user, .. } = self.0.options.clone();
        let mut options = ConnectOptions::new()
            .with_connect_timeout(REQUEST_TIMEOUT)
            .with_keep_alive(2 * REQUEST_TIMEOUT, 2 * REQUEST_TIMEOUT)
            // Otherwise a watch can hang on a member that is cut off from the rest.
            .with_require_leader(true);
        if endpoints.iter().any(|url| url.starts_with("https://")) {
            let tls = ca_cert.map_or_else(
                || TlsOptions::new().with_native_roots(),
                |pem| TlsOptions::new().ca_certificate(Certificate::from_pem(pem)),
            );
            options = options.with_tls(
                identity.into_iter().fold(tls, |tls, (cert, key)| tls.identity(Identity::from_pem(cert, key))),
            );
        }
        if let Some((name, password)) = user {
            options = options.with_user(name, password).with_auto_token_refresh(true);
        }
        Client::connect(endpoints, Some(options)).await
    }

    /// A request that timed out may have committed, so each must be safe to repeat.
    async fn request<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let attempt = || async { request(self.0.client.get_or_try_init(|| self.connect()).await?.clone()).await };
        let mut failure = Error::unavailable("it does not answer");
        for _ in 0..ATTEMPTS {
            match tokio::time::timeout(REQUEST_TIMEOUT, attempt()).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => failure = unavailable(error),
                Err(_) => {}
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
        Err(failure.context("etcd is unavailable"))
    }
}

fn unavailable(error: etcd_client::Error) -> Error {
    match error {
        etcd_client::Error::GRpcStatus(status) => Error { kind: ErrorKind::Unavailable, ..status.into() },
        other => Error::unavailable(other),
    }
}
