//! Arrow IPC messages whose bodies are the arrays' own buffers, uncopied.

use std::collections::{HashMap, VecDeque};

use arrow::{
    array::RecordBatch,
    buffer::Buffer,
    datatypes::{Schema, SchemaRef},
    ipc::{
        convert::try_schema_from_flatbuffer_bytes,
        reader::read_record_batch,
        root_as_message,
        writer::{DictionaryTracker, IpcDataGenerator, IpcWriteOptions, StreamEncoder},
    },
};
use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::{Error, Result};

/// One record batch, encoded.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub header: Bytes,
    pub body: Vec<Bytes>,
}

impl Frame {
    pub fn body_len(&self) -> usize {
        self.body.iter().map(Bytes::len).sum()
    }

    pub fn encoded_len(&self) -> usize {
        self.header.len() + self.body_len()
    }

    /// What sending it costs a worker. Progress without rows is not free, or it could pile up.
    pub fn credit(&self) -> u64 {
        self.encoded_len() as u64 + 1024
    }

    pub fn decode(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let message = root_as_message(&self.header).map_err(Error::internal)?;
        let batch = message.header_as_record_batch().ok_or_else(|| Error::internal("expected a record batch"))?;
        let body = match self.body.as_slice() {
            [whole] => Buffer::from(whole.clone()),
            parts => Buffer::from_vec(parts.concat()),
        };
        Ok(read_record_batch(&body, batch, schema.clone(), &HashMap::new(), None, &message.version())?)
    }
}

/// Encodes batches of a schema that has no dictionaries.
pub struct FrameEncoder(StreamEncoder);

impl FrameEncoder {
    pub fn new(schema: &SchemaRef) -> Result<Self> {
        let mut encoder = StreamEncoder::try_new(schema)?;
        // The first call also yields the schema, which travels apart.
        encoder.encode(&RecordBatch::new_empty(schema.clone()))?;
        Ok(Self(encoder))
    }

    pub fn encode(&mut self, batch: &RecordBatch) -> Result<Frame> {
        let mut parts: VecDeque<Bytes> = self.0.encode(batch)?.into_iter().map(Bytes::from).collect();
        // A stream puts a continuation marker and the header's length before each message.
        let header_len = split_front(&mut parts, 8).slice(4..).get_u32_le();
        Ok(Frame { header: split_front(&mut parts, header_len as usize), body: parts.into() })
    }
}

fn split_front(parts: &mut VecDeque<Bytes>, len: usize) -> Bytes {
    let mut front = BytesMut::with_capacity(len);
    while front.len() < len
        && let Some(part) = parts.front_mut()
    {
        front.put(part.split_to(part.len().min(len - front.len())));
        parts.pop_front_if(|part| part.is_empty());
    }
    front.freeze()
}

/// A schema as the header of an IPC message.
pub fn encode_schema(schema: &Schema) -> Bytes {
    let (mut dictionaries, options) = (DictionaryTracker::new(false), IpcWriteOptions::default());
    let encoded =
        IpcDataGenerator::default().schema_to_bytes_with_dictionary_tracker(schema, &mut dictionaries, &options);
    encoded.ipc_message.into()
}

pub fn decode_schema(header: &[u8]) -> Result<SchemaRef> {
    Ok(try_schema_from_flatbuffer_bytes(header)?.into())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, StringArray};

    use super::*;

    #[test]
    fn a_frame_shares_the_batchs_buffers_and_decodes_to_it() {
        let numbers = Int64Array::from_iter_values(0..1000);
        let address = numbers.values().as_ptr().cast::<u8>();
        let names = StringArray::from_iter((0..1000).map(|i| (i % 3 > 0).then(|| i.to_string())));
        let batch = RecordBatch::try_from_iter([("n", Arc::new(numbers) as ArrayRef), ("s", Arc::new(names))]).unwrap();
        let mut encoder = FrameEncoder::new(&batch.schema()).unwrap();

        assert!(encoder.encode(&batch).unwrap().body.iter().any(|part| part.as_ptr() == address));
        for batch in [batch.slice(7, 100), batch.slice(0, 0), batch] {
            assert_eq!(encoder.encode(&batch).unwrap().decode(&batch.schema()).unwrap(), batch);
        }
    }
}
