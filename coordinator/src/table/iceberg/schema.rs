//! Iceberg's types, defaults and serialised bounds, as Arrow's.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, ListArray, MapArray, StructArray, new_empty_array, new_null_array},
    buffer::OffsetBuffer,
    compute::concat,
    datatypes::{DataType, Field, FieldRef, Fields, TimeUnit},
};
use bytes::Bytes;
use scanfleet_predicate::parse_value;
use scanfleet_protocol::{
    Error, Result, Value,
    column::{FieldExt, children, public, variant},
    limits,
};
use serde_json::Value as Json;

use crate::table::too_deep;

const SECONDS_PER_DAY: i128 = 86_400;
/// Ids for the parts of variants. Fields of `_partition` count down from -1.
const FIRST_INTERNAL_ID: i32 = -1_000_000_000;

pub fn columns(schema: &Json, name_mapping: Option<&Json>) -> Result<Vec<FieldRef>> {
    let mut converter = Converter { has_mapping: name_mapping.is_some(), internal_id: FIRST_INTERNAL_ID, depth: 0 };
    Ok(converter.fields(schema, name_mapping.unwrap_or(&Json::Null))?.to_vec())
}

struct Converter {
    has_mapping: bool,
    internal_id: i32,
    depth: usize,
}

fn bad_schema(what: &str) -> Error {
    Error::data(format!("bad schema: {what}"))
}

impl Converter {
    fn fields(&mut self, parent: &Json, mapping: &Json) -> Result<Fields> {
        let convert = |declared: &Json| {
            let name = declared["name"].as_str().ok_or_else(|| bad_schema("a field has no name"))?;
            let field = self.field(name, &declared["id"], &declared["type"], &declared["required"], mapping)?;
            match &declared["initial-default"] {
                Json::Null => Ok(field),
                json => {
                    let default = default_value(json, &field)
                        .map_err(|error| error.context(format_args!("default of {name:?}")))?;
                    field.with_default_value(default)
                }
            }
        };
        parent["fields"].as_array().ok_or_else(|| bad_schema("a struct has no fields"))?.iter().map(convert).collect()
    }

    fn field(&mut self, name: &str, id: &Json, declared: &Json, required: &Json, mapping: &Json) -> Result<Field> {
        let id = id.as_i64().and_then(|id| i32::try_from(id).ok()).ok_or_else(|| bad_schema("a field has no id"))?;
        let mapped =
            mapping.as_array().into_iter().flatten().find(|mapped| mapped["field-id"] == id).unwrap_or(&Json::Null);
        let (nullable, inner) = (*required != true, &mapped["fields"]);
        self.depth += 1;
        if self.depth > limits::SCHEMA_DEPTH {
            return Err(too_deep());
        }
        let field = match declared.as_str().or(declared["type"].as_str()).unwrap_or_default() {
            "struct" => Field::new_struct(name, self.fields(declared, inner)?, nullable),
            "list" => {
                let element = self.field(
                    "element",
                    &declared["element-id"],
                    &declared["element"],
                    &declared["element-required"],
                    inner,
                )?;
                Field::new_list(name, element, nullable)
            }
            "map" => {
                let key = self.field("key", &declared["key-id"], &declared["key"], &true.into(), inner)?;
                let value =
                    self.field("value", &declared["value-id"], &declared["value"], &declared["value-required"], inner)?;
                Field::new_map(name, "key_value", key, value, false, nullable)
            }
            "variant" => variant(name, nullable, || {
                self.internal_id -= 1;
                self.internal_id
            }),
            "uuid" => Field::new(name, DataType::FixedSizeBinary(16), nullable).marked_uuid(),
            other if other.starts_with("geometry") || other.starts_with("geography") => {
                Field::new(name, DataType::Binary, nullable).marked_geometry()
            }
            other => {
                let unknown = || Error::unsupported(format!("column {name:?} has the unknown type {other:?}"));
                Field::new(name, primitive(other).ok_or_else(unknown)?, nullable)
            }
        };
        self.depth -= 1;
        // With no mapping at all, a file without ids is matched by name, and not read as nothing but nulls.
        let names: Vec<&str> = match self.has_mapping {
            true => mapped["names"].as_array().into_iter().flatten().filter_map(Json::as_str).collect(),
            false => vec![name],
        };
        Ok(field.with_id(id).with_file_id(id).with_file_names(&names))
    }
}

fn primitive(name: &str) -> Option<DataType> {
    let (name, parameters) = name.split_once(['(', '[']).unwrap_or((name, ""));
    let parameters = parameters.trim_end_matches([')', ']']);
    Some(match name.trim().to_ascii_lowercase().as_str() {
        "boolean" => DataType::Boolean,
        "int" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "date" => DataType::Date32,
        "time" => DataType::Time64(TimeUnit::Microsecond),
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        "timestamp_ns" => DataType::Timestamp(TimeUnit::Nanosecond, None),
        "timestamptz_ns" => DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into())),
        "string" => DataType::Utf8,
        "binary" => DataType::Binary,
        "fixed" => {
            DataType::FixedSizeBinary(parameters.trim().parse().ok().filter(|width| (1..=1 << 20).contains(width))?)
        }
        "decimal" => {
            let (precision, scale) = parameters.split_once(',')?;
            DataType::Decimal128(
                precision.trim().parse().ok().filter(|digits| (1..=38).contains(digits))?,
                scale.trim().parse().ok()?,
            )
        }
        "unknown" => DataType::Null,
        _ => return None,
    })
}

/// One row, from the JSON form of a single value.
fn default_value(json: &Json, field: &Field) -> Result<ArrayRef> {
    let data_type = public(field).data_type().clone();
    let all = |values: &Json, field: &Field| {
        let rows = values
            .as_array()
            .into_iter()
            .flatten()
            .map(|value| default_value(value, field))
            .collect::<Result<Vec<_>>>()?;
        let none = new_empty_array(public(field).data_type());
        Ok::<_, Error>(concat(&rows.iter().chain([&none]).map(AsRef::as_ref).collect::<Vec<_>>())?)
    };
    let parts = children(field.data_type());
    Ok(match &data_type {
        _ if json.is_null() => new_null_array(&data_type, 1),
        DataType::Struct(fields) => {
            let part = |child: &FieldRef| match json.get(child.id().to_string()) {
                Some(value) => default_value(value, child),
                None => child.default_value()?.map_or_else(|| default_value(&Json::Null, child), Ok),
            };
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                parts.iter().map(part).collect::<Result<_>>()?,
                None,
                1,
            )?)
        }
        DataType::List(element) => {
            let values = all(json, &parts[0])?;
            Arc::new(ListArray::try_new(element.clone(), OffsetBuffer::from_lengths([values.len()]), values, None)?)
        }
        DataType::Map(entries, sorted) => {
            let pair = children(parts[0].data_type());
            let pairs = vec![all(&json["keys"], &pair[0])?, all(&json["values"], &pair[1])?];
            let pairs = StructArray::try_new(children(entries.data_type()).into(), pairs, None)?;
            Arc::new(MapArray::try_new(
                entries.clone(),
                OffsetBuffer::from_lengths([pairs.len()]),
                pairs,
                None,
                *sorted,
            )?)
        }
        _ => {
            let text = json.as_str().map_or_else(|| json.to_string(), Into::into);
            let is_hex = matches!(data_type, DataType::Binary | DataType::FixedSizeBinary(_)) && !field.is_uuid();
            let value = if is_hex { Value::Bytes(from_hex(&text)?) } else { parse_value(&text, field)? };
            Value::repeat(Some(&value), &data_type, 1)?
        }
    })
}

fn from_hex(text: &str) -> Result<Bytes> {
    let bytes = (0..text.len()).step_by(2).map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok());
    bytes.collect::<Option<_>>().ok_or_else(|| Error::data(format!("{text:?} is not hexadecimal")))
}

pub fn ticks_per_second(unit: TimeUnit) -> i128 {
    if unit == TimeUnit::Nanosecond { 1_000_000_000 } else { 1_000_000 }
}

/// A bound keeps the type that its column had when it was written. `None` if it makes no sense.
pub fn bound(bytes: &[u8], data_type: &DataType) -> Option<Value> {
    let int = || Some(i128::from(i32::from_le_bytes(bytes.try_into().ok()?)));
    let long = || Some(i128::from(i64::from_le_bytes(bytes.try_into().ok()?)));
    Some(match data_type {
        DataType::Boolean => Value::Int((*bytes.first()? != 0).into()),
        DataType::Int32 | DataType::Int64 | DataType::Date32 | DataType::Time64(_) => Value::Int(int().or_else(long)?),
        DataType::Timestamp(unit, _) => {
            Value::Int(long().or_else(|| Some(int()? * SECONDS_PER_DAY * ticks_per_second(*unit)))?)
        }
        DataType::Float32 | DataType::Float64 if bytes.len() == 4 => {
            Value::Float(f32::from_le_bytes(bytes.try_into().ok()?).into())
        }
        DataType::Float64 => Value::Float(f64::from_le_bytes(bytes.try_into().ok()?)),
        DataType::Decimal128(..) if bytes.len() <= 16 => {
            let sign = -i128::from(*bytes.first()? >= 0x80);
            Value::Int(bytes.iter().fold(sign, |high, byte| high << 8 | i128::from(*byte)))
        }
        DataType::Utf8 | DataType::Binary | DataType::FixedSizeBinary(_) => Value::Bytes(Bytes::copy_from_slice(bytes)),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_is_widened_from_the_type_that_wrote_it() {
        let nanos = DataType::Timestamp(TimeUnit::Nanosecond, None);
        assert_eq!(bound(&(-2i32).to_le_bytes(), &DataType::Int64), Some(Value::Int(-2)));
        assert_eq!(bound(&1i32.to_le_bytes(), &nanos), Some(Value::Int(86_400_000_000_000)));
        assert_eq!(bound(&0.1f32.to_le_bytes(), &DataType::Float64), Some(Value::Float(0.1f32.into())));
        assert_eq!(bound(&[0xff, 0x7f], &DataType::Decimal128(9, 2)), Some(Value::Int(-129)));
        assert_eq!(bound(&[1, 2, 3], &DataType::Int64), None);
    }
}
