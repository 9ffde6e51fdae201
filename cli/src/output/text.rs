//! CSV and JSON lines, for every type that a table can have.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, Float64Array, ListArray, RecordBatch, StringArray},
    compute::cast,
    datatypes::{DataType, FieldRef, Float64Type},
    error::ArrowError,
    json::writer::{
        Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder, make_encoder,
    },
};
use scanfleet_protocol::column::FieldExt;

type Result<T> = std::result::Result<T, ArrowError>;

pub fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let builder = WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless));
    let mut writer = builder.build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    Ok(writer.into_inner())
}

pub fn csv(batch: &RecordBatch, header: bool) -> Result<Vec<u8>> {
    let mut writer = arrow::csv::WriterBuilder::new().with_header(header).build(Vec::new());
    writer.write(&flattened(batch)?)?;
    Ok(writer.into_inner())
}

/// The batch with its nested values as JSON, and its UUIDs as people write them.
pub fn flattened(batch: &RecordBatch) -> Result<RecordBatch> {
    let flatten = |(field, column): (&FieldRef, &ArrayRef)| -> Result<(String, ArrayRef)> {
        let column: ArrayRef = match field.data_type() {
            _ if field.is_uuid() => Arc::new(uuids(column, "")),
            nested if nested.is_nested() => Arc::new(as_json(field, column)?),
            _ => column.clone(),
        };
        Ok((field.name().clone(), column))
    };
    RecordBatch::try_from_iter(
        batch.schema_ref().fields().iter().zip(batch.columns()).map(flatten).collect::<Result<Vec<_>>>()?,
    )
}

fn uuids(array: &dyn Array, quote: &str) -> StringArray {
    let spelled = |bytes: &[u8]| Some(format!("{quote}{}{quote}", uuid::Uuid::from_slice(bytes).ok()?));
    array.as_fixed_size_binary().iter().map(|bytes| spelled(bytes?)).collect()
}

fn as_json(field: &FieldRef, array: &dyn Array) -> Result<StringArray> {
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless));
    let mut encoder = make_encoder(field, array, &options)?;
    let row = |row| {
        let mut json = Vec::new();
        (!encoder.is_null(row)).then(|| encoder.encode(row, &mut json))?;
        String::from_utf8(json).ok()
    };
    Ok((0..array.len()).map(row).collect())
}

/// Covers what arrow's encoder would lose or refuse: NaN and infinities, and maps whose keys are not text.
#[derive(Debug)]
struct Lossless;

struct Rendered(StringArray);

impl Encoder for Rendered {
    fn encode(&mut self, row: usize, output: &mut Vec<u8>) {
        output.extend(self.0.value(row).as_bytes());
    }
}

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>> {
        let rendered = match array.data_type() {
            DataType::FixedSizeBinary(16) if field.is_uuid() => uuids(array, "\""),
            DataType::Map(entries, _) if *array.as_map().key_type() != DataType::Utf8 => {
                let map = array.as_map();
                as_json(
                    field,
                    &ListArray::try_new(
                        entries.clone(),
                        map.offsets().clone(),
                        Arc::new(map.entries().clone()),
                        map.nulls().cloned(),
                    )?,
                )?
            }
            DataType::Float32 | DataType::Float64 => {
                let wide: Float64Array = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
                if wide.values().iter().all(|value| value.is_finite()) {
                    return Ok(None);
                }
                let texts = cast(array, &DataType::Utf8)?;
                let spelled = |(value, text): (Option<f64>, Option<&str>)| match value? {
                    value if value.is_nan() => Some(r#""NaN""#.to_owned()),
                    value if value.is_infinite() => {
                        Some(format!(r#""{}Infinity""#, if value < 0.0 { "-" } else { "" }))
                    }
                    _ => text.map(Into::into),
                };
                wide.iter().zip(texts.as_string::<i32>()).map(spelled).collect()
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(Box::new(Rendered(rendered)), array.nulls().cloned())))
    }
}
