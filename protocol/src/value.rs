use std::{cmp::Ordering, sync::Arc};

use arrow::{
    array::{
        Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, FixedSizeBinaryArray, Float32Array,
        Float64Array, StringArray, make_array, new_null_array,
    },
    buffer::{BooleanBuffer, Buffer},
    datatypes::{DataType, Float32Type, Float64Type},
};
use bytes::Bytes;

use crate::{Error, Result, wire::Scalar};

/// One non-null value of a primitive column. The column's type gives it meaning.
#[derive(Clone, Debug)]
pub enum Value {
    /// Booleans, integers, dates, times, timestamps and unscaled decimals.
    Int(i128),
    Float(f64),
    /// Strings, binaries and UUIDs.
    Bytes(Bytes),
}

impl Value {
    pub fn text(text: &str) -> Self {
        Self::Bytes(Bytes::copy_from_slice(text.as_bytes()))
    }

    /// Whether values of this type are a [`Value::Int`] of `primitive_width` bytes.
    pub fn is_int_type(data_type: &DataType) -> bool {
        data_type.is_integer()
            || matches!(data_type, DataType::Decimal128(..))
            || (data_type.is_temporal() && !matches!(data_type, DataType::Interval(_)))
    }

    /// `None` for a null, and for types that have no `Value`.
    pub fn at(array: &dyn Array, index: usize) -> Option<Self> {
        if array.is_null(index) {
            return None;
        }
        let bytes = |bytes| Self::Bytes(Bytes::copy_from_slice(bytes));
        Some(match array.data_type() {
            DataType::Boolean => Self::Int(array.as_boolean().value(index).into()),
            DataType::Float32 => Self::Float(array.as_primitive::<Float32Type>().value(index).into()),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(index)),
            DataType::Utf8 => Self::text(array.as_string::<i32>().value(index)),
            DataType::Binary => bytes(array.as_binary::<i32>().value(index)),
            DataType::FixedSizeBinary(_) => bytes(array.as_fixed_size_binary().value(index)),
            other if Self::is_int_type(other) => {
                let (data, width) = (array.to_data(), other.primitive_width()?);
                let stored = &data.buffers()[0][(data.offset() + index) * width..][..width];
                let negative = !other.is_unsigned_integer() && stored[width - 1] >= 0x80;
                let mut wide = [if negative { 0xff } else { 0 }; 16];
                wide[..width].copy_from_slice(stored);
                Self::Int(i128::from_le_bytes(wide))
            }
            _ => return None,
        })
    }

    /// An array that holds `value` in each of its rows.
    pub fn repeat(value: Option<&Self>, data_type: &DataType, rows: usize) -> Result<ArrayRef> {
        let Some(value) = value else { return Ok(new_null_array(data_type, rows)) };
        Ok(match (value, data_type, data_type.primitive_width()) {
            (Self::Int(int), DataType::Boolean, _) => {
                let bits = if *int == 0 { BooleanBuffer::new_unset(rows) } else { BooleanBuffer::new_set(rows) };
                Arc::new(BooleanArray::new(bits, None))
            }
            (Self::Int(int), _, Some(width)) if Self::is_int_type(data_type) => {
                let values = Buffer::from_vec(int.to_le_bytes()[..width].repeat(rows));
                make_array(
                    ArrayData::builder(data_type.clone()).len(rows).add_buffer(values).align_buffers(true).build()?,
                )
            }
            (Self::Float(float), DataType::Float32, _) => Arc::new(Float32Array::from_value(*float as f32, rows)),
            (Self::Float(float), DataType::Float64, _) => Arc::new(Float64Array::from_value(*float, rows)),
            (Self::Bytes(bytes), DataType::Utf8, _) => {
                Arc::new(StringArray::new_repeated(str::from_utf8(bytes).map_err(Error::data)?, rows))
            }
            (Self::Bytes(bytes), DataType::Binary, _) => Arc::new(BinaryArray::new_repeated(bytes, rows)),
            (Self::Bytes(bytes), DataType::FixedSizeBinary(width), _) if bytes.len() == *width as usize => {
                Arc::new(FixedSizeBinaryArray::try_new(*width, Buffer::from_vec(bytes.repeat(rows)), None)?)
            }
            _ => return Err(Error::data(format!("{value:?} is not a value of type {data_type}"))),
        })
    }
}

/// A total order in which every NaN is one value above all others, and -0.0 is below 0.0.
impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        let canonical = |float: &f64| if float.is_nan() { f64::NAN } else { *float };
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => canonical(a).total_cmp(&canonical(b)),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            (Self::Int(_), _) | (_, Self::Bytes(_)) => Ordering::Less,
            _ => Ordering::Greater,
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl From<Value> for Scalar {
    fn from(value: Value) -> Self {
        match value {
            Value::Int(int) => Self { low: int as u64, high: (int >> 64) as i64, ..Self::default() },
            Value::Float(float) => Self { float: Some(float), ..Self::default() },
            Value::Bytes(bytes) => Self { bytes: Some(bytes), ..Self::default() },
        }
    }
}

impl From<&Scalar> for Value {
    fn from(scalar: &Scalar) -> Self {
        match (&scalar.bytes, scalar.float) {
            (Some(bytes), _) => Self::Bytes(bytes.clone()),
            (None, Some(float)) => Self::Float(float),
            (None, None) => Self::Int(i128::from(scalar.high) << 64 | i128::from(scalar.low)),
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::TimeUnit;

    use super::*;

    #[test]
    fn values_survive_arrays_and_the_wire() {
        for (value, data_type) in [
            (Value::Int(1), DataType::Boolean),
            (Value::Int(-128), DataType::Int8),
            (Value::Int(u64::MAX.into()), DataType::UInt64),
            (Value::Int(-(10i128.pow(37))), DataType::Decimal128(38, 2)),
            (Value::Int(-1), DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))),
            (Value::Float(-0.0), DataType::Float32),
            (Value::text(""), DataType::Utf8),
            (Value::text("abc"), DataType::FixedSizeBinary(3)),
        ] {
            let array = Value::repeat(Some(&value), &data_type, 3).unwrap();
            assert_eq!(Value::at(&array.slice(1, 2), 1), Some(value.clone()));
            assert_eq!(Value::from(&Scalar::from(value.clone())), value);
        }
    }

    #[test]
    fn floats_compare_as_partition_values_do() {
        assert_eq!(Value::Float(f64::NAN), Value::Float(-f64::NAN));
        assert_ne!(Value::Float(0.0), Value::Float(-0.0));
    }
}
