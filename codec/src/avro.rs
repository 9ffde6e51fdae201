//! Avro container files.
//!
//! arrow-avro decodes the records. The container is read here, because arrow-avro takes a file that
//! is cut short for a complete one, and puts no limit on what a block decompresses to.

use std::{io::Read, sync::Arc};

use arrow::{
    array::RecordBatch,
    datatypes::{DataType, Field, Fields},
};
use arrow_avro::reader::ReaderBuilder;
use scanfleet_protocol::{
    Error, Result,
    column::{FieldExt, map_children},
};
use serde_json::Value as Json;

use crate::{decompress, too_large};

const MAGIC: &[u8] = b"Obj\x01";
const SYNC_BYTES: usize = 16;

#[derive(Clone, Debug)]
pub struct Header {
    metadata: Vec<(Vec<u8>, Vec<u8>)>,
    sync: Vec<u8>,
}

/// The decompressed records of consecutive blocks.
#[derive(Default)]
pub struct Records {
    pub count: u64,
    pub bytes: Vec<u8>,
}

impl Header {
    /// Consumes the header. `None` if `input` ends inside it.
    pub fn read(input: &mut &[u8]) -> Result<Option<Self>> {
        if !input.starts_with(&MAGIC[..input.len().min(MAGIC.len())]) {
            return Err(Error::data("it is not an Avro file"));
        }
        let mut read = || {
            take(input, MAGIC.len() as i64)?;
            let mut metadata = Vec::new();
            loop {
                let count = long(input)?;
                if count == 0 {
                    return Some(Self { metadata, sync: take(input, SYNC_BYTES as i64)?.to_vec() });
                }
                if count < 0 {
                    long(input)?;
                }
                for _ in 0..count.unsigned_abs() {
                    metadata.push((sized(input)?.to_vec(), sized(input)?.to_vec()));
                }
            }
        };
        Ok(read())
    }

    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.metadata.iter().find(|(name, _)| name == key.as_bytes()).map(|(_, value)| value.as_slice())
    }

    /// Consumes one block into `records`. Returns false, and consumes nothing, if `input` ends inside it.
    pub fn read_block(&self, input: &mut &[u8], records: &mut Records, limit: usize) -> Result<bool> {
        let mut rest = *input;
        let mut frame = || Some((long(&mut rest)?, sized(&mut rest)?, take(&mut rest, SYNC_BYTES as i64)?));
        let Some((count, block, sync)) = frame() else { return Ok(false) };
        if sync != self.sync || count < 0 {
            return Err(Error::data("an Avro block is corrupt"));
        }
        let output = &mut records.bytes;
        match self.get("avro.codec").unwrap_or(b"null") {
            b"null" => decompress(block, output, limit)?,
            b"deflate" => decompress(flate2::bufread::DeflateDecoder::new(block), output, limit)?,
            b"zstandard" => decompress(zstd::Decoder::with_buffer(block).map_err(Error::data)?, output, limit)?,
            b"snappy" => output.extend(unsnap(block, limit.saturating_sub(output.len()))?),
            other => {
                return Err(Error::unsupported(format!("the Avro codec {} is not supported", other.escape_ascii())));
            }
        }
        records.count = records.count.saturating_add(count as u64);
        *input = rest;
        Ok(true)
    }

    /// The top-level fields, with the ids that Iceberg gives them.
    pub fn fields(&self) -> Result<Fields> {
        let schema: Json =
            serde_json::from_slice(self.schema()?).map_err(|error| Error::data(format!("bad Avro schema: {error}")))?;
        let root = Field::new_struct("", self.decode(&Records::default(), None)?.schema().fields().clone(), false);
        match with_ids(&root, &schema).data_type() {
            DataType::Struct(fields) => Ok(fields.clone()),
            _ => Ok(Fields::empty()),
        }
    }

    pub fn schema(&self) -> Result<&[u8]> {
        self.get("avro.schema").ok_or_else(|| Error::data("the Avro header has no schema"))
    }

    /// For a file whose records were not written as its schema says.
    pub fn with_schema(&self, schema: String) -> Self {
        let mut header = self.clone();
        header.metadata.insert(0, (b"avro.schema".into(), schema.into()));
        header
    }

    /// With `wanted`, a schema that leaves fields out, those fields are skipped.
    pub fn decode(&self, records: &Records, wanted: Option<String>) -> Result<RecordBatch> {
        if records.count > records.bytes.len() as u64 {
            return Err(Error::data("an Avro block claims more records than it has bytes"));
        }
        // One plain block, read as one batch. arrow-avro would loop forever on a block with bytes left over.
        let mut head = MAGIC.to_vec();
        put_long(&mut head, 1);
        for text in [b"avro.schema", self.schema()?] {
            put_long(&mut head, text.len() as u64);
            head.extend(text);
        }
        head.extend([0; 1 + SYNC_BYTES]);
        let mut builder = ReaderBuilder::new().with_batch_size(records.count.max(1) as usize);
        if let Some(wanted) = wanted {
            builder = builder.with_reader_schema(arrow_avro::schema::AvroSchema::new(wanted));
        }
        if records.count == 0 {
            return Ok(RecordBatch::new_empty(builder.build(head.as_slice())?.schema()));
        }
        put_long(&mut head, records.count);
        put_long(&mut head, records.bytes.len() as u64);
        let mut reader =
            builder.build(head.as_slice().chain(records.bytes.as_slice()).chain([0; SYNC_BYTES].as_slice()))?;
        let batch = reader.next().transpose()?.filter(|batch| batch.num_rows() as u64 == records.count);
        batch.ok_or_else(|| Error::data("an Avro block has fewer records than it claims"))
    }
}

/// The header and all records of a file that is in memory.
pub fn read_file(mut input: &[u8], limit: usize) -> Result<(Header, Records)> {
    let header = Header::read(&mut input)?.ok_or_else(truncated)?;
    let mut records = Records::default();
    while header.read_block(&mut input, &mut records, limit)? {}
    if input.is_empty() { Ok((header, records)) } else { Err(truncated()) }
}

pub fn truncated() -> Error {
    Error::data("the Avro file is truncated")
}

fn unsnap(block: &[u8], limit: usize) -> Result<Vec<u8>> {
    let (compressed, checksum) = block.split_last_chunk().ok_or_else(truncated)?;
    if snap::raw::decompress_len(compressed).map_err(Error::data)? > limit {
        return Err(too_large(limit));
    }
    let plain = snap::raw::Decoder::new().decompress_vec(compressed).map_err(Error::data)?;
    if crc32fast::hash(&plain) != u32::from_be_bytes(*checksum) {
        return Err(Error::data("an Avro block's checksum is wrong"));
    }
    Ok(plain)
}

/// The branch of `["null", T]` that is not null, or the type itself.
pub fn without_null(schema: &Json) -> &Json {
    schema.as_array().and_then(|branches| branches.iter().find(|branch| *branch != "null")).unwrap_or(schema)
}

/// arrow-avro drops `field-id` attributes, so they are copied from the schema's JSON.
fn with_ids(field: &Field, schema: &Json) -> Field {
    let schema = without_null(schema);
    let mut position = 0;
    map_children(field, |child| match field.data_type() {
        DataType::Struct(_) => {
            let declared = &schema["fields"][position];
            position += 1;
            let child = with_ids(child, &declared["type"]);
            match declared["field-id"].as_i64() {
                Some(id) => child.with_file_id(id as i32),
                None => child,
            }
        }
        DataType::Map(..) => map_children(child, |part: &Arc<Field>| with_ids(part, &schema["values"])),
        _ => with_ids(child, &schema["items"]),
    })
}

fn long(input: &mut &[u8]) -> Option<i64> {
    let length = input.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let zigzag = input.split_off(..length)?.iter().rev().fold(0u64, |high, byte| high << 7 | u64::from(byte & 0x7f));
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn put_long(output: &mut Vec<u8>, value: u64) {
    let mut zigzag = value << 1;
    while zigzag >= 0x80 {
        output.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    output.push(zigzag as u8);
}

fn take<'a>(input: &mut &'a [u8], length: i64) -> Option<&'a [u8]> {
    input.split_off(..usize::try_from(length).ok()?)
}

fn sized<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = long(input)?;
    take(input, length)
}

#[cfg(test)]
mod tests {
    use apache_avro::{Schema, Writer, types::Value};
    use scanfleet_protocol::ErrorKind;

    use super::*;

    fn file() -> Vec<u8> {
        let schema = r#"{"type": "record", "name": "r", "fields": [{"name": "n", "type": "long", "field-id": 7}]}"#;
        let schema = Schema::parse_str(schema).unwrap();
        let mut writer = Writer::new(&schema, Vec::new()).unwrap();
        for n in 0..300 {
            writer.append_value(Value::Record(vec![("n".into(), Value::Long(n))])).unwrap();
        }
        writer.into_inner().unwrap()
    }

    #[test]
    fn records_and_field_ids_are_read() {
        let (header, records) = read_file(&file(), 1 << 20).unwrap();
        assert_eq!(header.decode(&records, None).unwrap().num_rows(), 300);
        assert_eq!(header.fields().unwrap()[0].file_id(), Some(7));
    }

    #[test]
    fn a_file_cut_inside_a_block_is_an_error() {
        let file = file();
        let complete = (0..file.len()).filter(|end| read_file(&file[..*end], 1 << 20).is_ok());
        assert_eq!(complete.count(), 1, "only the header alone is a valid file");
    }

    #[test]
    fn decompressed_size_is_limited() {
        assert_eq!(read_file(&file(), 100).err().unwrap().kind, ErrorKind::Limit);
    }
}
