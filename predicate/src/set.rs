use arrow::{
    array::{Array, AsArray, BooleanArray},
    buffer::{BooleanBuffer, ScalarBuffer},
    datatypes::{ArrowNativeType, DataType, Float32Type, Float64Type},
};
use bytes::Bytes;
use foldhash::HashSet;
use scanfleet_protocol::Value;

use crate::expr::canonical;

/// The values of an `IN` list: sorted for pruning, and hashed for one probe a row.
#[derive(Debug)]
pub(crate) struct ValueSet {
    pub sorted: Vec<Value>,
    /// Integers, or the bits of floats.
    numbers: HashSet<i128>,
    bytes: HashSet<Bytes>,
}

impl ValueSet {
    pub fn new(mut sorted: Vec<Value>) -> Self {
        sorted.sort_unstable();
        sorted.dedup();
        let (mut numbers, mut bytes) = (HashSet::default(), HashSet::default());
        for value in &sorted {
            match value {
                Value::Int(int) => numbers.insert(*int),
                Value::Float(float) => numbers.insert(float.to_bits().into()),
                Value::Bytes(value) => bytes.insert(value.clone()),
            };
        }
        Self { sorted, numbers, bytes }
    }

    pub fn contains(&self, array: &dyn Array) -> BooleanArray {
        let has_float = |float: f64| self.numbers.contains(&canonical(float).to_bits().into());
        let has_bytes = |bytes: &[u8]| self.bytes.contains(bytes);
        let data_type = array.data_type();
        match (data_type, data_type.primitive_width(), data_type.is_unsigned_integer()) {
            (DataType::Boolean, ..) => {
                BooleanArray::from_unary(array.as_boolean(), |value| self.numbers.contains(&value.into()))
            }
            (DataType::Float32, ..) => {
                BooleanArray::from_unary(array.as_primitive::<Float32Type>(), |value| has_float(value.into()))
            }
            (DataType::Float64, ..) => BooleanArray::from_unary(array.as_primitive::<Float64Type>(), has_float),
            (DataType::Utf8, ..) => {
                BooleanArray::from_unary(array.as_string::<i32>(), |value| has_bytes(value.as_bytes()))
            }
            (DataType::Binary, ..) => BooleanArray::from_unary(array.as_binary::<i32>(), has_bytes),
            (DataType::FixedSizeBinary(_), ..) => BooleanArray::from_unary(array.as_fixed_size_binary(), has_bytes),
            (_, Some(1), true) => self.contains_ints::<u8>(array),
            (_, Some(2), true) => self.contains_ints::<u16>(array),
            (_, Some(4), true) => self.contains_ints::<u32>(array),
            (_, Some(8), true) => self.contains_ints::<u64>(array),
            (_, Some(1), false) => self.contains_ints::<i8>(array),
            (_, Some(2), false) => self.contains_ints::<i16>(array),
            (_, Some(4), false) => self.contains_ints::<i32>(array),
            (_, Some(8), false) => self.contains_ints::<i64>(array),
            _ => self.contains_ints::<i128>(array),
        }
    }

    fn contains_ints<T: ArrowNativeType + Into<i128>>(&self, array: &dyn Array) -> BooleanArray {
        let data = array.to_data();
        let values = ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
        let found = BooleanBuffer::collect_bool(values.len(), |row| self.numbers.contains(&values[row].into()));
        BooleanArray::new(found, array.nulls().cloned())
    }
}
