//! Literals, placed exactly among the values of a column's type.

use arrow::{
    compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds},
    datatypes::{DataType, Field, TimeUnit},
};
use chrono::{DateTime, Utc};
use scanfleet_protocol::{Error, Result, Value, column::FieldExt};

use crate::expr::canonical;

const NANOS_PER_SECOND: i128 = 1_000_000_000;

#[derive(Debug)]
pub(crate) enum Literal {
    Null,
    Boolean(bool),
    Number(String),
    /// Text, which takes the type of the column that it meets.
    Text(String),
    /// `DATE '...'` or `TIMESTAMP '...'`.
    Instant(String),
    Time(String),
    Binary(Vec<u8>),
}

/// Where a literal falls among the values of a type.
#[derive(Debug, PartialEq)]
pub(crate) enum Placed {
    At(Value),
    /// Between this value and the next, as 2.5 is for integers.
    JustAbove(Value),
    BelowAll,
    AboveAll,
}

/// Reads text as a value of `field`, as Delta's and Hive's partition values need.
pub fn parse_value(text: &str, field: &Field) -> Result<Value> {
    match place(&Literal::Text(text.into()), field).map_err(Error::data)? {
        Placed::At(Value::Float(zero)) if zero == 0.0 && text.starts_with('-') => Ok(Value::Float(-0.0)),
        Placed::At(value) => Ok(value),
        _ => Err(Error::data(format!("{text:?} does not fit the type {}", field.data_type()))),
    }
}

/// A date or an RFC 3339 time, in UTC unless it has an offset.
pub fn parse_time(text: &str) -> Result<DateTime<Utc>> {
    string_to_datetime(&Utc, text.trim())
        .map_err(|_| Error::invalid(format!("{text:?} is not a time; write it as 2025-01-31 or 2025-01-31T12:00:00Z")))
}

pub(crate) fn place(literal: &Literal, field: &Field) -> Result<Placed, String> {
    use {DataType as T, Literal as L};

    let data_type = field.data_type();
    let bytes = |bytes: &[u8]| Ok(Placed::At(Value::Bytes(bytes::Bytes::copy_from_slice(bytes))));
    let not_a = |text: &str, what: &str| format!("{text:?} is not {what}");
    match (literal, data_type) {
        (L::Boolean(value), T::Boolean) => Ok(Placed::At(Value::Int((*value).into()))),
        (L::Text(text), T::Boolean) => {
            let value: bool = text.to_lowercase().parse().map_err(|_| not_a(text, "true or false"))?;
            Ok(Placed::At(Value::Int(value.into())))
        }
        (L::Number(text) | L::Text(text), T::Float32 | T::Float64) => {
            // Rounded as the column's values were, so that `price = 0.1` finds a 32-bit 0.1.
            let parsed = if *data_type == T::Float32 { text.parse::<f32>().map(f64::from) } else { text.parse() };
            Ok(Placed::At(Value::Float(canonical(parsed.map_err(|_| not_a(text, "a number"))?))))
        }
        (L::Number(text) | L::Text(text), _) if data_type.is_integer() || matches!(data_type, T::Decimal128(..)) => {
            let scale = if let T::Decimal128(_, scale) = data_type { *scale } else { 0 };
            let (floor, exact) = scaled(text, scale.into()).ok_or_else(|| not_a(text, "a number"))?;
            Ok(among(data_type, floor, exact))
        }
        (L::Instant(text) | L::Text(text), T::Date32 | T::Date64 | T::Timestamp(..)) => {
            let time = parse_time(text).map_err(|error| error.message)?;
            let nanos = i128::from(time.timestamp()) * NANOS_PER_SECOND + i128::from(time.timestamp_subsec_nanos());
            Ok(in_ticks(data_type, nanos))
        }
        (L::Time(text) | L::Text(text), T::Time32(_) | T::Time64(_)) => {
            let nanos = string_to_time_nanoseconds(text).map_err(|_| not_a(text, "a time of day such as 13:45:00"))?;
            Ok(in_ticks(data_type, nanos.into()))
        }
        (L::Text(text), T::FixedSizeBinary(16)) if field.is_uuid() || text.len() != 16 => {
            bytes(uuid::Uuid::try_parse(text).map_err(|_| not_a(text, "a UUID"))?.as_bytes())
        }
        (L::Text(text), T::Utf8 | T::Binary) => bytes(text.as_bytes()),
        (L::Text(text), T::FixedSizeBinary(_)) => place(&L::Binary(text.clone().into_bytes()), field),
        (L::Binary(value), T::FixedSizeBinary(width)) if value.len() != *width as usize => {
            Err(format!("column {:?} holds {width} bytes, and this value has {}", field.name(), value.len()))
        }
        (L::Binary(value), T::Binary | T::FixedSizeBinary(_)) => bytes(value),
        _ => Err(format!("column {:?} has type {data_type}, and cannot be compared with this value", field.name())),
    }
}

fn in_ticks(data_type: &DataType, nanos: i128) -> Placed {
    let tick = match data_type {
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => match unit {
            TimeUnit::Second => NANOS_PER_SECOND,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1000,
            TimeUnit::Nanosecond => 1,
        },
        DataType::Date64 => 1_000_000,
        _ => 86_400 * NANOS_PER_SECOND,
    };
    among(data_type, nanos.div_euclid(tick), nanos.rem_euclid(tick) == 0)
}

fn among(data_type: &DataType, floor: i128, exact: bool) -> Placed {
    let bits = 8 * data_type.primitive_width().unwrap_or(16) as u32;
    let (min, max) = match data_type {
        DataType::Decimal128(..) => (1 - 10i128.pow(38), 10i128.pow(38) - 1),
        _ if data_type.is_unsigned_integer() => (0, (1 << bits) - 1),
        _ => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
    };
    match floor {
        _ if floor < min => Placed::BelowAll,
        _ if floor > max => Placed::AboveAll,
        _ if exact => Placed::At(Value::Int(floor)),
        _ => Placed::JustAbove(Value::Int(floor)),
    }
}

/// The floor of a decimal number times 10^scale, saturated, and whether nothing was cut off.
fn scaled(text: &str, scale: i64) -> Option<(i128, bool)> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digit_count = (whole.len() + fraction.len()) as i64;
    let kept = whole.len() as i64 + i64::from(exponent) + scale;

    let (mut magnitude, mut exact) = (0i128, true);
    for (index, digit) in whole.chars().chain(fraction.chars()).enumerate() {
        let digit = digit.to_digit(10)?;
        if (index as i64) < kept {
            magnitude = magnitude.saturating_mul(10).saturating_add(digit.into());
        } else {
            exact &= digit == 0;
        }
    }
    magnitude = magnitude.saturating_mul(10i128.saturating_pow((kept - digit_count).clamp(0, 40) as u32));
    let floor = if mantissa.starts_with('-') { -magnitude - i128::from(!exact) } else { magnitude };
    (digit_count > 0).then_some((floor, exact))
}
