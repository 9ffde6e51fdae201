//! The Rust client for a scanfleet server.
//!
//! ```no_run
//! use scanfleet_client::{Client, ScanRequest};
//!
//! # async fn example() -> scanfleet_client::Result<()> {
//! let client = Client::new(&["grpc://localhost:8815"], None, None)?;
//! let request = ScanRequest { filter: Some("amount > 10".into()), ..ScanRequest::new("s3://lake/orders") };
//! let mut reader = client.scan(&request).await?;
//! while let Some(batch) = reader.next().await? {
//!     println!("{} rows", batch.num_rows());
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A stream that breaks is resumed from its cursor, through any of the servers, so no row is lost or repeated.

#![warn(missing_docs)]

mod reader;
mod stream;

use std::{
    collections::HashMap,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use arrow::datatypes::{Schema, SchemaRef};
use arrow_flight::{Criteria, FlightDescriptor, flight_service_client::FlightServiceClient};
use futures::{Stream, TryStreamExt};
pub use reader::Reader;
pub use scanfleet_protocol::{
    Error, ErrorKind, Prepared, Result, Stats,
    api::{Endpoint, Explanation, Job, ScanRequest, Snapshot, SubmitJobRequest, WorkerInfo},
};
use scanfleet_protocol::{
    api::{JobId, ListJobsRequest, ListWorkersRequest, coordinator_client::CoordinatorClient},
    limits::INTERNAL_MESSAGE_BYTES,
};
use scanfleet_transport::{Connection, Connector};
use tokio::sync::Mutex;
use tonic::{Response, Status};

/// A call is tried this often on each server.
const ROUNDS: usize = 3;
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// A connection to a fleet. Clones share it.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    servers: Vec<(String, Connection)>,
    /// Counts failures. The server in use is this one, modulo their number.
    current: AtomicUsize,
    /// A worker gets a signed ticket, and never the client's token.
    worker_connector: Connector,
    workers: Mutex<HashMap<String, Connection>>,
}

fn flight(connection: Connection) -> FlightServiceClient<Connection> {
    FlightServiceClient::new(connection).max_decoding_message_size(INTERNAL_MESSAGE_BYTES)
}

fn api(connection: Connection) -> CoordinatorClient<Connection> {
    CoordinatorClient::new(connection).max_decoding_message_size(INTERNAL_MESSAGE_BYTES)
}

impl Client {
    /// `urls` are coordinators of one fleet, as `grpc://` or `grpc+tls://`. Without `ca_cert`, TLS trusts the
    /// system's authorities. This connects on first use, and must be called within a tokio runtime.
    pub fn new(urls: &[impl AsRef<str>], token: Option<&str>, ca_cert: Option<&Path>) -> Result<Self> {
        let connector = Connector::new(token, ca_cert)?;
        let servers = urls
            .iter()
            .map(|url| Ok((url.as_ref().to_owned(), connector.connect(url.as_ref())?)))
            .collect::<Result<Vec<_>>>()?;
        if servers.is_empty() {
            return Err(Error::invalid("no server was given"));
        }
        Ok(Self(Arc::new(Shared {
            servers,
            current: 0.into(),
            worker_connector: connector.without_token(),
            workers: Mutex::default(),
        })))
    }

    fn server(&self) -> (usize, &str, Connection) {
        let turn = self.0.current.load(Relaxed);
        let (url, connection) = &self.0.servers[turn % self.0.servers.len()];
        (turn, url, connection.clone())
    }

    /// Moves on from the server of this turn, unless another call has done so.
    fn pass_over(&self, turn: usize) {
        self.0.current.fetch_max(turn + 1, Relaxed);
    }

    async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        call: impl Fn(Connection) -> F,
    ) -> Result<T> {
        let mut attempts = 0;
        loop {
            let (turn, url, connection) = self.server();
            attempts += 1;
            match call(connection).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) if !Error::is_broken_connection(&status) => return Err(status.into()),
                Err(status) if attempts >= ROUNDS * self.0.servers.len() => {
                    return Err(Error::from(status).context(format_args!("cannot reach {url}")));
                }
                Err(_) => self.pass_over(turn),
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    /// Reads a scan's rows, in order.
    pub async fn scan(&self, request: &ScanRequest) -> Result<Reader> {
        self.read(self.prepare(request).await?.endpoints).await
    }

    /// Pins and plans a scan. Its endpoints can be read any number of times, from any process.
    pub async fn prepare(&self, request: &ScanRequest) -> Result<Prepared> {
        let descriptor = &descriptor(request)?;
        let info =
            self.call(move |server| async move { flight(server).get_flight_info(descriptor.clone()).await }).await?;
        let endpoint = |endpoint: &arrow_flight::FlightEndpoint| Endpoint {
            ticket: endpoint
                .ticket
                .as_ref()
                .map(|ticket| String::from_utf8_lossy(&ticket.ticket).into())
                .unwrap_or_default(),
            worker_url: endpoint.location.first().map(|location| location.uri.clone()),
        };
        Ok(Prepared {
            endpoints: info.endpoint.iter().map(endpoint).collect(),
            summary: serde_json::from_slice(&info.app_metadata).map_err(Error::internal)?,
            schema: info.try_decode_schema()?.into(),
        })
    }

    /// Reads endpoints side by side, and returns their rows in order. They come from [`Self::prepare`], from a
    /// [`Job`], or from [`Reader::remaining`].
    pub async fn read(&self, endpoints: Vec<Endpoint>) -> Result<Reader> {
        let client = self.clone();
        Reader::open(endpoints, move |ticket, worker_url| Box::pin(stream::open(client.clone(), ticket, worker_url)))
            .await
    }

    /// The schema of a scan's result.
    pub async fn schema(&self, request: &ScanRequest) -> Result<SchemaRef> {
        let descriptor = &descriptor(request)?;
        Ok(Schema::try_from(
            self.call(move |server| async move { flight(server).get_schema(descriptor.clone()).await }).await?,
        )?
        .into())
    }

    /// Plans a scan, and describes the plan.
    pub async fn explain(&self, request: &ScanRequest) -> Result<Explanation> {
        self.call(move |server| async move { api(server).explain(request.clone()).await }).await
    }

    /// A table's history, oldest first.
    pub async fn snapshots(&self, table: &str) -> Result<Vec<Snapshot>> {
        Ok(self
            .call(move |server| async move { api(server).list_snapshots(ScanRequest::new(table)).await })
            .await?
            .snapshots)
    }

    /// The names of the tables in the server's catalogs.
    pub async fn tables(&self) -> Result<Vec<String>> {
        let infos = self.call(|server| async { flight(server).list_flights(Criteria::default()).await }).await?;
        Ok(infos.map_ok(|info| info.flight_descriptor.unwrap_or_default().path.join(".")).try_collect().await?)
    }

    /// The workers that take new work, each with its load.
    pub async fn workers(&self) -> Result<Vec<WorkerInfo>> {
        Ok(self.call(|server| async { api(server).list_workers(ListWorkersRequest {}).await }).await?.workers)
    }

    /// Pins and plans a job. Pass its endpoints to [`Self::read`] to do the work.
    pub async fn submit(&self, mut submitted: SubmitJobRequest) -> Result<Job> {
        // Without a key, a call that is repeated could make a second job.
        if submitted.idempotency_key.is_empty() {
            submitted.idempotency_key = uuid::Uuid::new_v4().to_string();
        }
        let submitted = &submitted;
        self.call(move |server| async move { api(server).submit_job(submitted.clone()).await }).await
    }

    /// A job, with its progress and endpoints.
    pub async fn job(&self, id: &str) -> Result<Job> {
        self.call(move |server| async move { api(server).get_job(JobId { id: id.into() }).await }).await
    }

    /// The job whenever it changes, until it has finished, failed or been cancelled.
    pub fn watch(&self, id: &str) -> impl Stream<Item = Result<Job>> {
        async_stream::try_stream! {
            loop {
                let mut updates = self.call(move |server| async move { api(server).watch_job(JobId { id: id.into() }).await }).await?;
                loop {
                    match updates.message().await {
                        Ok(Some(job)) => yield job,
                        Ok(None) => return,
                        Err(status) if Error::is_broken_connection(&status) => break,
                        Err(status) => Err(status)?,
                    }
                }
            }
        }
    }

    /// The caller's jobs, newest first, without endpoints.
    pub async fn jobs(&self) -> Result<Vec<Job>> {
        Ok(self.call(|server| async { api(server).list_jobs(ListJobsRequest {}).await }).await?.try_collect().await?)
    }

    /// Ends a job's running fetches with an error, and refuses later ones.
    pub async fn cancel(&self, id: &str) -> Result<Job> {
        self.call(move |server| async move { api(server).cancel_job(JobId { id: id.into() }).await }).await
    }
}

fn descriptor(request: &ScanRequest) -> Result<FlightDescriptor> {
    request.validate()?;
    Ok(FlightDescriptor::new_cmd(request.to_json()))
}
