//! The servers' flags.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, Subcommand, builder::BoolishValueParser};
use humantime::parse_duration;
use scanfleet_cluster::{Cluster, EtcdOptions};
use scanfleet_engine::parse_size;
use scanfleet_protocol::{Error, Result};
use scanfleet_transport::Connector;

use crate::{
    arguments::{Compute, Stores},
    telemetry::LogFormat,
};

#[derive(Subcommand)]
pub enum ServerCommand {
    /// Run a coordinator and its workers in one process
    Serve {
        #[command(flatten)]
        listening: Listening,
        #[command(flatten)]
        coordinating: Coordinating,
        #[command(flatten)]
        compute: Compute,
        /// Workers that share the process's threads and memory
        #[arg(long, env = "SCANFLEET_WORKERS", value_name = "N", default_value = "1")]
        workers: NonZeroUsize,
    },
    /// Run one of a fleet's coordinators
    Coordinator {
        #[command(flatten)]
        listening: Listening,
        #[command(flatten)]
        coordinating: Coordinating,
        #[command(flatten)]
        membership: Membership,
    },
    /// Run one of a fleet's workers
    Worker {
        #[command(flatten)]
        listening: Listening,
        #[command(flatten)]
        compute: Compute,
        #[command(flatten)]
        membership: Membership,
    },
}

#[derive(Args)]
pub struct Listening {
    /// The address for Flight and gRPC
    #[arg(long, env = "SCANFLEET_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:8815")]
    pub listen: String,
    /// Open files only under these paths or URLs. '*' allows all
    #[arg(long, env = "SCANFLEET_ALLOW", value_name = "PREFIX", required = true, num_args = 1.., value_delimiter = ',')]
    pub allow: Vec<String>,
    /// The address for metrics, probes and the status page
    #[arg(long, env = "SCANFLEET_HTTP_LISTEN", value_name = "HOST:PORT")]
    pub http_listen: Option<String>,
    /// Listen beyond loopback without a token, so that anyone who can connect can read
    #[arg(long, env = "SCANFLEET_ALLOW_UNAUTHENTICATED", value_parser = BoolishValueParser::new())]
    pub allow_unauthenticated: bool,
    /// Serve TLS with this certificate
    #[arg(long, env = "SCANFLEET_TLS_CERT", value_name = "PEM", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's key
    #[arg(long, env = "SCANFLEET_TLS_KEY", value_name = "PEM", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// After SIGTERM, how long running work may go on
    #[arg(long, env = "SCANFLEET_DRAIN_TIMEOUT", value_name = "TIME", default_value = "25s", value_parser = parse_duration)]
    pub drain_timeout: Duration,
    /// A stream that is not read for this long gives up its memory, and is computed again when it is
    #[arg(long, env = "SCANFLEET_STALL_TIMEOUT", value_name = "TIME", default_value = "30s", value_parser = positive)]
    pub stall_timeout: Duration,
    /// SCANFLEET_LOG sets the level
    #[arg(long, env = "SCANFLEET_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// Send traces to this OTLP gRPC collector
    #[arg(long, env = "SCANFLEET_OTLP_ENDPOINT", value_name = "URL")]
    pub otlp_endpoint: Option<String>,
    #[command(flatten)]
    pub stores: Stores,
}

#[derive(Args)]
pub struct Coordinating {
    /// A bearer token with all rights. Tokens with fewer go in --config
    #[arg(long, env = "SCANFLEET_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// Refuse scans past this many at once
    #[arg(long, env = "SCANFLEET_MAX_SCANS", value_name = "N", default_value = "256")]
    pub max_scans: u32,
    /// Refuse jobs past this many that have not expired
    #[arg(long, env = "SCANFLEET_MAX_JOBS", value_name = "N", default_value = "10000")]
    pub max_jobs: u64,
    /// For all plans together
    #[arg(long, env = "SCANFLEET_PLAN_MEMORY", value_name = "SIZE", default_value = "2GiB", value_parser = parse_size)]
    pub plan_memory: u64,
    /// Fail a scan when no worker can run it for this long
    #[arg(long, env = "SCANFLEET_WORKER_GRACE", value_name = "TIME", default_value = "30s", value_parser = positive)]
    pub worker_grace: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Fleet")]
pub struct Membership {
    /// etcd's endpoints, as http:// or https://
    #[arg(long, env = "SCANFLEET_ETCD", value_name = "URL", required = true, value_delimiter = ',')]
    etcd: Vec<String>,
    /// Where this fleet's keys are in etcd
    #[arg(long, env = "SCANFLEET_ETCD_PREFIX", value_name = "KEY", default_value = "/scanfleet")]
    etcd_prefix: String,
    /// The authority of etcd's certificate
    #[arg(long, env = "SCANFLEET_ETCD_CA_CERT", value_name = "PEM")]
    etcd_ca_cert: Option<PathBuf>,
    /// A client certificate for etcd
    #[arg(long, env = "SCANFLEET_ETCD_CERT", value_name = "PEM", requires = "etcd_key")]
    etcd_cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, env = "SCANFLEET_ETCD_KEY", value_name = "PEM", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// A user of etcd
    #[arg(long, env = "SCANFLEET_ETCD_USER", value_name = "NAME", requires = "etcd_password")]
    etcd_user: Option<String>,
    /// That user's password
    #[arg(
        long,
        env = "SCANFLEET_ETCD_PASSWORD",
        value_name = "PASSWORD",
        hide_env_values = true,
        requires = "etcd_user"
    )]
    etcd_password: Option<String>,
    /// A member that is silent for this long leaves the fleet
    #[arg(long, env = "SCANFLEET_LEASE_TTL", value_name = "TIME", default_value = "10s", value_parser = positive)]
    pub lease_ttl: Duration,
    /// Where others reach this member [default: --listen]
    #[arg(long, env = "SCANFLEET_ADVERTISE", value_name = "URL")]
    pub advertise: Option<String>,
    /// A name that survives a restart, so that a worker keeps its share of the groups [default: its URL]
    #[arg(long, env = "SCANFLEET_ID", value_name = "NAME")]
    pub id: Option<String>,
    /// The secret that all members share. It also signs direct tickets
    #[arg(long, env = "SCANFLEET_CLUSTER_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    pub cluster_token: Option<String>,
    /// The authority of the other members' certificates
    #[arg(long, env = "SCANFLEET_CA_CERT", value_name = "PEM")]
    ca_cert: Option<PathBuf>,
}

impl Membership {
    pub fn cluster(&self) -> Result<Cluster> {
        let read = |path: &Option<PathBuf>| path.as_deref().map(read).transpose();
        Cluster::new(EtcdOptions {
            endpoints: self.etcd.clone(),
            prefix: self.etcd_prefix.clone(),
            ca_cert: read(&self.etcd_ca_cert)?,
            identity: read(&self.etcd_cert)?.zip(read(&self.etcd_key)?),
            user: self.etcd_user.clone().zip(self.etcd_password.clone()),
        })
    }

    pub fn connector(&self) -> Result<Connector> {
        Connector::new(self.cluster_token.as_deref(), self.ca_cert.as_deref())
    }
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::invalid(format!("{}: {error}", path.display())))
}

fn positive(text: &str) -> Result<Duration> {
    let in_range = |time: &Duration| (Duration::from_millis(100)..=Duration::from_secs(86_400)).contains(time);
    parse_duration(text)
        .ok()
        .filter(in_range)
        .ok_or_else(|| Error::invalid("expected a time from 100ms to 1day, such as 30s"))
}
