//! gRPC as scanfleet uses it, between clients, coordinators and workers.

mod body;
mod connection;
mod flight;
mod progress;
mod remote;
mod secret;
pub mod trace;

pub use body::{Message, streaming_method};
pub use connection::{Bearer, Connection, Connector, server};
pub use flight::{DO_GET, flight_messages};
pub use progress::reported;
pub use remote::{EXECUTE, RemoteWorker};
pub use secret::{Secret, authorization, require_member};
