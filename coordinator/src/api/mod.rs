//! The coordinator's gRPC services, all on one port.

mod flight;
mod jobs;
mod sql;

use arrow_flight::flight_service_server::FlightServiceServer;
use scanfleet_protocol::{
    API_DESCRIPTORS, Error, Result,
    api::coordinator_server::CoordinatorServer,
    limits,
    wire::{
        RedeemRequest, Redemption,
        tickets_server::{Tickets, TicketsServer},
    },
};
use scanfleet_transport::{DO_GET, authorization, require_member, streaming_method};
use tonic::{Request, Response, Status, metadata::MetadataMap, service::Routes};

use crate::{Caller, Coordinator};

type Reply<T> = std::result::Result<Response<T>, Status>;
type Replies<T> = futures::stream::BoxStream<'static, std::result::Result<T, Status>>;

struct Api(Coordinator);

impl Api {
    fn caller(&self, metadata: &MetadataMap) -> Result<Caller> {
        self.0.tokens().authenticate(authorization(metadata))
    }
}

impl Coordinator {
    /// Flight, Flight SQL, the coordinator's API and reflection. A member of a fleet also redeems workers' tickets.
    pub fn routes(&self, is_member: bool) -> Result<Routes> {
        let reflection = || {
            let builder =
                tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(API_DESCRIPTORS);
            builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let mut routes =
            Routes::new(FlightServiceServer::new(Api(self.clone())).max_decoding_message_size(limits::REQUEST_BYTES))
                .add_service(CoordinatorServer::new(Api(self.clone())).max_decoding_message_size(limits::REQUEST_BYTES))
                .add_service(reflection().build_v1().map_err(Error::internal)?)
                .add_service(reflection().build_v1alpha().map_err(Error::internal)?);
        if is_member {
            routes = routes
                .add_service(TicketsServer::new(Api(self.clone())).max_decoding_message_size(limits::REQUEST_BYTES));
        }
        let coordinator = self.clone();
        let do_get = streaming_method(limits::REQUEST_BYTES, move |metadata, tickets| {
            flight::do_get(Api(coordinator.clone()), metadata, tickets)
        });
        Ok(routes.into_axum_router().route(DO_GET, do_get).into())
    }
}

#[tonic::async_trait]
impl Tickets for Api {
    async fn redeem(&self, request: Request<RedeemRequest>) -> Reply<Redemption> {
        require_member(self.0.tokens().cluster_secret()?.as_ref(), request.metadata())?;
        Ok(Response::new(self.0.redeem(request.into_inner()).await?))
    }
}
