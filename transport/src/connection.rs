//! Connections and servers, with windows sized for rows and pings that find dead peers.

use std::{path::Path, time::Duration};

use scanfleet_protocol::{Error, ErrorKind, Result};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Server},
};

const STREAM_WINDOW: u32 = 16 << 20;
/// The largest there is. Streams that nobody reads must not use up the window of those that share their connection.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
const FRAME_BYTES: u32 = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

pub type Connection = InterceptedService<Channel, Bearer>;

/// Adds a token to each request.
#[derive(Clone, Default)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

/// How to reach servers: whom to trust, and which token to show.
#[derive(Clone, Default)]
pub struct Connector {
    bearer: Bearer,
    authority: Option<Certificate>,
}

impl Connector {
    /// Without `ca_cert`, the system's authorities are trusted.
    pub fn new(token: Option<&str>, ca_cert: Option<&Path>) -> Result<Self> {
        let header = |token: &str| {
            let mut value = AsciiMetadataValue::try_from(format!("Bearer {}", token.trim()))
                .map_err(|_| Error::invalid("the token has characters that a header cannot carry"))?;
            value.set_sensitive(true);
            Ok::<_, Error>(value)
        };
        let read =
            |path: &Path| std::fs::read(path).map_err(|error| Error::invalid(format!("{}: {error}", path.display())));
        let authority = ca_cert.map(read).transpose()?.map(Certificate::from_pem);
        Ok(Self { bearer: Bearer(token.map(header).transpose()?), authority })
    }

    pub fn without_token(&self) -> Self {
        Self { bearer: Bearer(None), authority: self.authority.clone() }
    }

    /// Connects on first use, and again after a failure. Needs a tokio runtime.
    pub fn connect(&self, url: &str) -> Result<Connection> {
        let bad = |error: tonic::transport::Error| Error::from_chain(ErrorKind::Invalid, &error).context(url);
        let endpoint = match url.trim().split_once("://") {
            Some(("grpc" | "grpc+tcp", address)) => Endpoint::from_shared(format!("http://{address}")).map_err(bad)?,
            Some(("grpc+tls", address)) => {
                let tls = match &self.authority {
                    Some(authority) => ClientTlsConfig::new().ca_certificate(authority.clone()),
                    None => ClientTlsConfig::new().with_native_roots(),
                };
                Endpoint::from_shared(format!("https://{address}"))
                    .and_then(|endpoint| endpoint.tls_config(tls))
                    .map_err(bad)?
            }
            _ => {
                return Err(Error::invalid(format!(
                    "{url:?} is not a server's URL; write grpc://HOST:PORT or grpc+tls://HOST:PORT"
                )));
            }
        };
        let endpoint = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_BYTES)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        Ok(InterceptedService::new(endpoint.connect_lazy(), self.bearer.clone()))
    }
}

/// TCP's keep-alive finds clients that are gone. Pings would also cut off those that only pause, as gRPC's C core
/// answers none while nobody reads.
pub fn server() -> Server {
    // Look-ahead holds streams open, and under any cap it could keep out the one that a reader waits for.
    Server::builder()
        .max_concurrent_streams(None)
        .initial_stream_window_size(FRAME_BYTES)
        .initial_connection_window_size(STREAM_WINDOW)
}
