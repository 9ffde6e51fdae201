//! The command line.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use scanfleet_client::Client;
use scanfleet_engine::{Config, Engine, Resources, parse_size};
use scanfleet_protocol::{Error, Result, api::ScanRequest};

use crate::{output::Format, server::ServerCommand};

/// Reads Iceberg, Delta and Parquet tables, with their deletes applied.
#[derive(Parser)]
#[command(name = "scanfleet", version)]
pub enum Command {
    #[command(flatten)]
    Client(ClientCommand),
    #[command(flatten)]
    Server(ServerCommand),
}

#[derive(Subcommand)]
pub enum ClientCommand {
    /// Print a table's live rows
    Scan(Query),
    /// Print the number of rows that a scan returns
    Count {
        #[command(flatten)]
        selection: Selection,
        /// Write statistics to this file, as JSON
        #[arg(long, value_name = "PATH")]
        stats: Option<PathBuf>,
        #[command(flatten)]
        engine: EngineArguments,
    },
    /// Show a scan's plan, and what its deletes cost
    Explain {
        #[command(flatten)]
        selection: Selection,
        #[arg(long, default_value = "text")]
        format: Report,
        #[command(flatten)]
        engine: EngineArguments,
    },
    /// List a table's columns
    Schema(Query),
    /// List a table's snapshots, oldest first
    Snapshots {
        /// A table's directory or URL, an Iceberg metadata file, or catalog.namespace.table
        table: String,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        engine: EngineArguments,
    },
    /// List the tables in the catalogs
    Tables {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        engine: EngineArguments,
    },
    /// Print a deletion vector for each data file that has deleted rows, or rows that match --where
    Masks {
        #[command(flatten)]
        query: Query,
        /// Write the vectors as one file in this local directory, and print what a commit needs
        #[arg(long, value_name = "DIR")]
        write: Option<PathBuf>,
    },
    /// Print the rows that were inserted and deleted after a snapshot
    Changes {
        #[command(flatten)]
        query: Query,
        /// The last snapshot whose changes are not wanted
        #[arg(long, value_name = "SNAPSHOT", allow_negative_numbers = true)]
        from: i64,
        /// The last snapshot whose changes are wanted [default: the newest]
        #[arg(long, value_name = "SNAPSHOT", allow_negative_numbers = true, conflicts_with = "when")]
        to: Option<i64>,
    },
    /// Submit scans to a server, and fetch them later
    Jobs {
        #[command(subcommand)]
        command: JobsCommand,
        #[command(flatten)]
        server: Server,
    },
    /// List a server's workers
    Workers {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        server: Server,
    },
    /// Succeed if a server is serving
    Health(Server),
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum JobsCommand {
    /// Pin and plan a scan, and print its job's id
    Submit {
        #[command(flatten)]
        selection: Selection,
        /// Submitting again with the same key gives the same job
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
        /// How long the job can be fetched
        #[arg(long, default_value = "1day", value_parser = humantime::parse_duration)]
        ttl: Duration,
    },
    /// List jobs, newest first
    List(Output),
    /// Print a job as JSON
    Show {
        id: String,
        /// Print it again whenever it changes, until it ends
        #[arg(long)]
        watch: bool,
    },
    /// Print a job's rows
    Fetch {
        id: String,
        #[command(flatten)]
        output: Output,
    },
    /// End a job's fetches, and refuse later ones
    Cancel { id: String },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Report {
    Text,
    Json,
}

#[derive(Args)]
pub struct Query {
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub engine: EngineArguments,
}

#[derive(Args)]
pub struct Selection {
    /// A table's directory or URL, an Iceberg metadata file, Parquet files, or catalog.namespace.table
    table: String,
    /// The columns to return, such as id,address.city,_pos [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// Keep the rows for which this SQL expression is true
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Read this Iceberg snapshot or Delta version
    #[arg(long, value_name = "ID", group = "when", allow_negative_numbers = true)]
    snapshot: Option<i64>,
    /// Read the table as it was at this time, in UTC unless it has an offset
    #[arg(long, value_name = "TIME", group = "when")]
    as_of: Option<String>,
    /// Read this Iceberg branch or tag
    #[arg(long = "ref", value_name = "NAME", group = "when")]
    reference: Option<String>,
    /// Read this many streams side by side
    #[arg(long, value_name = "N")]
    streams: Option<u32>,
    /// Read from the server's workers, and not through its coordinator
    #[arg(long)]
    direct: bool,
}

impl From<Selection> for ScanRequest {
    fn from(selection: Selection) -> Self {
        let Selection { table, columns, filter, limit, snapshot, as_of, reference, streams, direct } = selection;
        Self { table, columns, filter, limit, snapshot, as_of, r#ref: reference, streams, direct, ..Self::default() }
    }
}

#[derive(Args)]
pub struct Output {
    /// [default: by the extension of --output, or else table]
    #[arg(long)]
    pub format: Option<Format>,
    /// Write to this file, which is replaced only on success
    #[arg(long, short, value_name = "PATH")]
    pub output: Option<PathBuf>,
    /// Write statistics to this file, as JSON
    #[arg(long, value_name = "PATH")]
    pub stats: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct Server {
    /// Coordinators of one fleet, as grpc://HOST:PORT or grpc+tls://HOST:PORT
    #[arg(long, global = true, env = "SCANFLEET_SERVER", value_name = "URL", value_delimiter = ',')]
    pub server: Vec<String>,
    /// The bearer token for the server
    #[arg(long, global = true, env = "SCANFLEET_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// Trust this authority, and not the system's
    #[arg(long, global = true, env = "SCANFLEET_CA_CERT", value_name = "PEM")]
    pub ca_cert: Option<PathBuf>,
}

impl Server {
    pub fn client(&self) -> Result<Client> {
        if self.server.is_empty() {
            return Err(Error::invalid("this command needs --server URL, or SCANFLEET_SERVER"));
        }
        Client::new(&self.server, self.token.as_deref(), self.ca_cert.as_deref())
    }
}

#[derive(Args)]
pub struct EngineArguments {
    #[command(flatten)]
    server: Server,
    #[command(flatten, next_help_heading = "Without a server")]
    stores: Stores,
    #[command(flatten)]
    compute: Compute,
}

impl EngineArguments {
    pub fn engine(&self) -> Result<Engine> {
        if self.server.server.iter().any(|url| !url.is_empty()) {
            return self.server.client().map(Engine::Remote);
        }
        Engine::local(&self.stores.config()?, self.stores.resources(&self.compute))
    }
}

#[derive(Args)]
pub struct Stores {
    /// A TOML file with catalogs, stores and tokens
    #[arg(long, env = "SCANFLEET_CONFIG", value_name = "PATH")]
    config: Option<PathBuf>,
    /// The most requests to object stores at once
    #[arg(long, env = "SCANFLEET_MAX_FETCHES", value_name = "N", default_value_t = Resources::default().max_fetches)]
    max_fetches: usize,
}

#[derive(Args, Default)]
pub struct Compute {
    /// For caches and buffers, such as 4GiB [default: half of the cgroup's limit]
    #[arg(long, env = "SCANFLEET_MEMORY", value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// Threads that decode [default: the cgroup's share of cores]
    #[arg(long, env = "SCANFLEET_THREADS", value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl Stores {
    pub fn config(&self) -> Result<Config> {
        Config::load(self.config.as_deref())
    }

    pub fn resources(&self, compute: &Compute) -> Resources {
        Resources {
            memory: compute.memory,
            threads: compute.threads,
            max_fetches: self.max_fetches,
            ..Resources::default()
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_do_not_conflict() {
        <super::Command as clap::CommandFactory>::command().debug_assert();
    }
}
