//! Streaming responses whose Arrow buffers reach the socket uncopied.
//!
//! tonic's encoder copies each message into one buffer, which costs about as much as sending it.

use std::convert::Infallible;

use arrow::array::RecordBatch;
use axum::routing::{MethodRouter, post};
use bytes::{BufMut, Bytes, BytesMut};
use futures::{Stream, StreamExt};
use http::{HeaderMap, header::CONTENT_TYPE};
use http_body::Frame as BodyFrame;
use http_body_util::StreamBody;
use prost::encoding::{WireType, encode_key, encode_varint};
use scanfleet_protocol::{Frame, Payload, Result, encode_schema};
use tonic::{Status, Streaming, codec::Codec, metadata::MetadataMap};
use tonic_prost::ProstCodec;

const HEADER_FIELD: u32 = 2;
const METADATA_FIELD: u32 = 3;
const BODY_FIELD: u32 = 1000;
const GRPC_PREFIX_BYTES: usize = 5;
/// Copying a smaller buffer costs less than an HTTP/2 frame and a write of its own.
const SHARED_BYTES: usize = 64 << 10;

/// A `FlightData` or a `Delivery`, which have the same field numbers.
pub struct Message {
    pub frame: Frame,
    pub metadata: Bytes,
}

impl Message {
    /// The schema and the rows of a result that is one batch.
    pub fn of_batch(batch: RecordBatch) -> Result<[Self; 2]> {
        let schema = Frame { header: encode_schema(batch.schema_ref()), body: Vec::new() };
        Ok([schema, Payload::Batch(batch).into_frame()?].map(|frame| Self { frame, metadata: Bytes::new() }))
    }

    /// With gRPC's prefix.
    fn encode(self) -> Vec<Bytes> {
        let mut small = BytesMut::zeroed(GRPC_PREFIX_BYTES);
        let body_len = self.frame.body_len();
        let fields = [(HEADER_FIELD, &self.frame.header), (METADATA_FIELD, &self.metadata)];
        for (field, value) in fields {
            start_field(field, value.len(), &mut small);
            small.put_slice(value);
        }
        start_field(BODY_FIELD, body_len, &mut small);
        let length = (small.len() - GRPC_PREFIX_BYTES + body_len) as u32;
        small[1..GRPC_PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());

        let mut parts = Vec::new();
        for buffer in self.frame.body {
            match buffer.len() < SHARED_BYTES {
                true => small.put_slice(&buffer),
                false => parts.extend([small.split().freeze(), buffer]),
            }
        }
        parts.push(small.freeze());
        parts.retain(|part| !part.is_empty());
        parts
    }
}

fn start_field(field: u32, length: usize, output: &mut BytesMut) {
    encode_key(field, WireType::LengthDelimited, output);
    encode_varint(length as u64, output);
}

/// A gRPC method that answers with [`Message`]s. `limit` is for each request message.
pub fn streaming_method<Request, F, S>(
    limit: usize,
    handler: impl Fn(MetadataMap, Streaming<Request>) -> F + Clone + Send + Sync + 'static,
) -> MethodRouter
where
    Request: prost::Message + Default + 'static,
    F: Future<Output = Result<S>> + Send + 'static,
    S: Stream<Item = Result<Message>> + Send + 'static,
{
    post(move |request: axum::extract::Request| async move {
        let (parts, body) = request.into_parts();
        let requests = Streaming::new_request(ProstCodec::<(), Request>::default().decoder(), body, None, Some(limit));
        match handler(MetadataMap::from_headers(parts.headers), requests).await {
            Ok(messages) => respond(messages),
            Err(error) => Status::from(error).into_http(),
        }
    })
}

fn respond(messages: impl Stream<Item = Result<Message>> + Send + 'static) -> axum::response::Response {
    let frames = async_stream::stream! {
        let (mut messages, mut status) = (Box::pin(messages), Status::ok(""));
        while let Some(message) = messages.next().await {
            match message {
                Ok(message) => {
                    for part in message.encode() {
                        yield Ok::<_, Infallible>(BodyFrame::data(part));
                    }
                }
                Err(error) => {
                    status = error.into();
                    break;
                }
            }
        }
        drop(messages);
        let mut trailers = HeaderMap::new();
        // Trailers without a status are an error to every client, as they should be here.
        let _ = status.add_header(&mut trailers);
        yield Ok(BodyFrame::trailers(trailers));
    };
    let mut response = axum::response::Response::new(axum::body::Body::new(StreamBody::new(frames)));
    response.headers_mut().insert(CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
    response
}

#[cfg(test)]
mod tests {
    use prost::Message as _;

    use super::*;

    #[test]
    fn a_message_is_flight_data_and_shares_its_large_buffers() {
        let large = Bytes::from(vec![7; SHARED_BYTES]);
        let body = vec![Bytes::from("ab"), large.clone(), Bytes::from("c")];
        let parts =
            Message { frame: Frame { header: "head".into(), body: body.clone() }, metadata: "meta".into() }.encode();
        assert!(parts.iter().any(|part| part.as_ptr() == large.as_ptr()));

        let bytes = parts.concat();
        let (prefix, encoded) = bytes.split_at(GRPC_PREFIX_BYTES);
        assert_eq!(prefix, [&[0][..], &(encoded.len() as u32).to_be_bytes()].concat());
        let data = arrow_flight::FlightData::decode(encoded).unwrap();
        assert_eq!(
            (data.data_header, data.app_metadata, data.data_body),
            ("head".into(), "meta".into(), body.concat().into())
        );
    }
}
