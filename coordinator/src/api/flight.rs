//! Arrow Flight. A command or ticket is a request as JSON, or else one of Flight SQL's.

use arrow::{datatypes::Schema, ipc::writer::IpcWriteOptions};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, PutResult, SchemaAsIpc, SchemaResult, flight_descriptor::DescriptorType,
    flight_service_server::FlightService,
};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use scanfleet_protocol::{Error, Prepared, Result, Ticket, api::ScanRequest};
use scanfleet_transport::{Message, authorization, flight_messages};
use tonic::{Request, Response, Status, Streaming, metadata::MetadataMap};

use super::{Api, Replies, Reply, sql};
use crate::{Caller, auth::token_in};

/// Lists this server among an endpoint's locations.
const THIS_SERVER: &str = "arrow-flight-reuse-connection://?";

pub enum Command {
    Scan(Box<ScanRequest>),
    Metadata(arrow_flight::sql::Command),
}

impl Command {
    fn of(descriptor: &FlightDescriptor) -> Result<Self> {
        let scan = |request| Self::Scan(Box::new(request));
        match sql::decode(&descriptor.cmd) {
            _ if descriptor.r#type() == DescriptorType::Path => Ok(scan(ScanRequest::new(descriptor.path.join(".")))),
            Some(command) => sql::interpret(command),
            None => ScanRequest::from_json(&descriptor.cmd).map(scan),
        }
    }
}

pub async fn do_get(
    api: Api,
    metadata: MetadataMap,
    mut tickets: Streaming<arrow_flight::Ticket>,
) -> Result<BoxStream<'static, Result<Message>>> {
    let caller = api.caller(&metadata)?;
    let ticket = tickets.message().await?.unwrap_or_default().ticket;
    match sql::decode(&ticket) {
        Some(command) => {
            Ok(stream::iter(Message::of_batch(sql::metadata(&api.0, &caller, command).await?)?.map(Ok)).boxed())
        }
        None => Ok(flight_messages(api.0.open(&caller, Ticket::parse(&ticket)?, true).await?).boxed()),
    }
}

impl Api {
    async fn info(&self, caller: &Caller, descriptor: FlightDescriptor) -> Result<FlightInfo> {
        let (schema, info) = match Command::of(&descriptor)? {
            Command::Metadata(command) => {
                let endpoint = FlightEndpoint::new().with_ticket(arrow_flight::Ticket::new(descriptor.cmd.clone()));
                (sql::metadata_schema(command)?, FlightInfo::new().with_endpoint(endpoint))
            }
            Command::Scan(request) => {
                let Prepared { schema, endpoints, summary } = self.0.prepare(caller, &request).await?;
                let endpoint = |endpoint: scanfleet_protocol::api::Endpoint| {
                    let locations = endpoint.worker_url.into_iter().flat_map(|url| [url, THIS_SERVER.into()]);
                    locations.fold(
                        FlightEndpoint::new().with_ticket(arrow_flight::Ticket::new(endpoint.ticket)),
                        FlightEndpoint::with_location,
                    )
                };
                let info = FlightInfo::new().with_endpoints(endpoints.into_iter().map(endpoint).collect());
                (schema, info.with_app_metadata(serde_json::to_vec(&summary).map_err(Error::internal)?))
            }
        };
        Ok(info.try_with_schema(&schema)?.with_ordered(true).with_descriptor(descriptor))
    }
}

pub fn schema_result(schema: &Schema) -> Result<SchemaResult> {
    Ok(SchemaAsIpc::new(schema, &IpcWriteOptions::default()).try_into()?)
}

fn read_only() -> Status {
    Error::unsupported("scanfleet only reads, and takes no parameters").into()
}

#[tonic::async_trait]
impl FlightService for Api {
    type DoActionStream = Replies<arrow_flight::Result>;
    type DoExchangeStream = Replies<FlightData>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListActionsStream = Replies<ActionType>;
    type ListFlightsStream = Replies<FlightInfo>;

    /// Drivers log in with a password, and expect a bearer token back. The password is the token.
    async fn handshake(&self, request: Request<Streaming<HandshakeRequest>>) -> Reply<Replies<HandshakeResponse>> {
        self.caller(request.metadata())?;
        let token = authorization(request.metadata()).and_then(token_in).filter(|token| !token.is_empty());
        let mut response = Response::new(stream::iter([Ok(HandshakeResponse::default())]).boxed());
        if let Ok(value) = format!("Bearer {}", token.as_deref().unwrap_or("none")).parse() {
            response.metadata_mut().insert("authorization", value);
        }
        Ok(response)
    }

    async fn list_flights(&self, request: Request<Criteria>) -> Reply<Replies<FlightInfo>> {
        let tables = self.0.tables(&self.caller(request.metadata())?).await?;
        let info = |parts: Vec<String>| {
            let endpoint = FlightEndpoint::new()
                .with_ticket(arrow_flight::Ticket::new(ScanRequest::new(parts.join(".")).to_json()));
            Ok(FlightInfo::new().with_descriptor(FlightDescriptor::new_path(parts)).with_endpoint(endpoint))
        };
        Ok(Response::new(stream::iter(tables.into_iter().map(info)).boxed()))
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        Ok(Response::new(self.info(&self.caller(request.metadata())?, request.into_inner()).await?))
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<PollInfo> {
        Ok(self.get_flight_info(request).await?.map(|info| PollInfo::new().with_info(info)))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        let caller = self.caller(request.metadata())?;
        let schema = match Command::of(request.get_ref())? {
            Command::Scan(request) => self.0.schema(&caller, &request).await?,
            Command::Metadata(command) => sql::metadata_schema(command)?,
        };
        Ok(Response::new(schema_result(&schema)?))
    }

    async fn do_get(&self, _: Request<arrow_flight::Ticket>) -> Reply<Replies<FlightData>> {
        Err(Error::internal("DoGet has a route of its own").into())
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Reply<Replies<PutResult>> {
        Err(read_only())
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Replies<FlightData>> {
        Err(read_only())
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Replies<arrow_flight::Result>> {
        let body = sql::action(&self.0, &self.caller(request.metadata())?, request.into_inner()).await?;
        Ok(Response::new(stream::iter(body.map(|body| Ok(arrow_flight::Result { body }))).boxed()))
    }

    async fn list_actions(&self, request: Request<Empty>) -> Reply<Replies<ActionType>> {
        self.caller(request.metadata())?;
        let actions =
            sql::ACTIONS.map(|name| Ok(ActionType { r#type: name.into(), description: "As in Flight SQL".into() }));
        Ok(Response::new(stream::iter(actions).boxed()))
    }
}
