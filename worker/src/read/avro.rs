//! Avro files, which can only be read from the start.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayData, BooleanArray, RecordBatch, make_array},
    compute::filter_record_batch,
    datatypes::{DataType, Fields, Schema},
};
use futures::StreamExt;
use scanfleet_codec::avro::{Header, Records, truncated};
use scanfleet_protocol::{Result, Tuning, column::children, limits};

use super::{Origin, RawBatches, SMALL_FILE_BYTES, Slice, Slices, Source, projection::Projection};
use crate::rows::Rows;

const FETCH_BYTES: u64 = 4 << 20;
const SLICE_BYTES: usize = 8 << 20;

pub fn slices(origin: Arc<Origin>, first_row: u64, tuning: Tuning) -> Slices {
    async_stream::try_stream! {
        let mut file = origin.guard(AvroFile::open(&origin)).await?;
        let mut position = 0;
        while let Some(batch) = origin.guard(file.next_batch()).await? {
            let range = position..position + batch.num_rows() as u64;
            position = range.end;
            if range.end > first_row {
                let rows = Rows::all(range.start.max(first_row)..range.end);
                let bytes = batch.get_array_memory_size() as u64;
                let source = Source::Decoded(batch.slice((rows.start - range.start) as usize, rows.bits.len()));
                let decoded_row_bytes = bytes.div_ceil(batch.num_rows() as u64).max(1);
                yield Slice { source, decoded_row_bytes, stored_bytes: bytes, ..Slice::new(&origin, rows, &tuning) };
            }
        }
        origin.guard(async { origin.check_rows(position) }).await?;
    }
    .boxed()
}

pub fn read(batch: &RecordBatch, projection: &Projection, rows: &Rows, batch_rows: usize) -> Result<RawBatches> {
    let batch = filter_record_batch(&batch.project(&projection.roots)?, &BooleanArray::new(rows.bits.clone(), None))?;
    let starts = (0..batch.num_rows()).step_by(batch_rows);
    Ok(Box::new(
        starts.map(move |start| Ok(batch.slice(start, batch_rows.min(batch.num_rows() - start)).into_parts().1)),
    ))
}

struct AvroFile<'a> {
    input: Input<'a>,
    header: Header,
    fields: Fields,
}

struct Input<'a> {
    origin: &'a Origin,
    buffer: Vec<u8>,
    consumed: usize,
    unfetched: std::ops::Range<u64>,
}

impl Input<'_> {
    /// Returns false at the end of the file.
    async fn fetch_more(&mut self) -> Result<bool> {
        let wanted = FETCH_BYTES.max((self.buffer.len() - self.consumed) as u64);
        let range = self.unfetched.start..self.unfetched.end.min(self.unfetched.start + wanted);
        if range.is_empty() {
            return Ok(false);
        }
        self.unfetched.start = range.end;
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        self.origin.fetch(vec![range]).await?.iter().for_each(|span| self.buffer.extend(&span.bytes));
        Ok(true)
    }

    /// Runs a parser that consumes nothing when it returns `None`.
    fn parse<T>(&mut self, parser: impl FnOnce(&mut &[u8]) -> Result<Option<T>>) -> Result<Option<T>> {
        let mut rest = &self.buffer[self.consumed..];
        let parsed = parser(&mut rest)?;
        if parsed.is_some() {
            self.consumed = self.buffer.len() - rest.len();
        }
        Ok(parsed)
    }
}

impl<'a> AvroFile<'a> {
    async fn open(origin: &'a Origin) -> Result<Self> {
        // A small file arrives whole, and of a large one this gives the real size.
        let tail = origin.files.read_tail(&origin.file, |size| if size <= SMALL_FILE_BYTES { size } else { 1 }).await?;
        origin.record(std::slice::from_ref(&tail));
        let mut input = match tail.offset {
            0 => Input { origin, buffer: tail.bytes.into(), consumed: 0, unfetched: 0..0 },
            _ => Input { origin, buffer: Vec::new(), consumed: 0, unfetched: 0..tail.range().end },
        };
        loop {
            if let Some(header) = input.parse(Header::read)? {
                return Ok(Self { input, fields: header.fields()?, header });
            }
            if !input.fetch_more().await? {
                return Err(truncated());
            }
        }
    }

    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut records = Records::default();
        while records.bytes.len() < SLICE_BYTES {
            let block = |rest: &mut &[u8]| {
                Ok(self.header.read_block(rest, &mut records, limits::METADATA_BYTES)?.then_some(()))
            };
            if self.input.parse(block)?.is_none() && !self.input.fetch_more().await? {
                if self.input.consumed < self.input.buffer.len() {
                    return Err(truncated());
                }
                break;
            }
        }
        if records.count == 0 {
            return Ok(None);
        }
        let batch = self.header.decode(&records, None)?;
        let columns = batch.columns().iter().zip(&self.fields);
        let columns = columns.map(|(column, field)| Ok(make_array(relabelled(column.to_data(), field.data_type())?)));
        Ok(Some(RecordBatch::try_new(Schema::new(self.fields.clone()).into(), columns.collect::<Result<_>>()?)?))
    }
}

/// The same values under a type that differs only in its fields' ids.
fn relabelled(data: ArrayData, data_type: &DataType) -> Result<ArrayData> {
    if data.data_type() == data_type {
        return Ok(data);
    }
    let parts = data.child_data().iter().zip(children(data_type));
    let parts = parts.map(|(child, field)| relabelled(child.clone(), field.data_type())).collect::<Result<_>>()?;
    Ok(data.into_builder().data_type(data_type.clone()).child_data(parts).build()?)
}
