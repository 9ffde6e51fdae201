//! Keys of equality deletes, each with the newest file that has it. A row costs one probe.

use std::{hash::BuildHasher, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array},
    buffer::BooleanBuffer,
    compute::cast,
    datatypes::{DataType, Float32Type, Float64Type, Int64Type},
    row::{self, RowConverter, SortField},
};
use foldhash::fast::RandomState;
use hashbrown::{HashMap, HashTable};
use scanfleet_protocol::{Result, Value};

/// A batch of keys, in a form in which equal keys, nulls included, have equal bytes.
pub enum Keys {
    Integers(Int64Array),
    Encoded(row::Rows),
}

impl Keys {
    pub fn are_integers<'a>(mut types: impl ExactSizeIterator<Item = &'a DataType>) -> bool {
        types.len() == 1
            && types.all(|key| Value::is_int_type(key) && key.primitive_width() <= Some(8) && *key != DataType::UInt64)
    }

    pub fn new(columns: &[ArrayRef]) -> Result<Self> {
        if Self::are_integers(columns.iter().map(|column| column.data_type())) {
            return Ok(Self::Integers(cast(&columns[0], &DataType::Int64)?.as_primitive::<Int64Type>().clone()));
        }
        let columns: Vec<_> = columns.iter().map(with_one_nan).collect();
        let converter =
            RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
        Ok(Self::Encoded(converter.convert_columns(&columns)?))
    }
}

/// As in Java, every NaN equals every other, and -0.0 differs from 0.0.
fn with_one_nan(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Float32 => Arc::new(
            column
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|key| if key.is_nan() { f32::NAN } else { key }),
        ),
        DataType::Float64 => Arc::new(
            column
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|key| if key.is_nan() { f64::NAN } else { key }),
        ),
        _ => column.clone(),
    }
}

/// Files are numbered from the oldest.
#[derive(Default)]
pub struct KeySet {
    /// For the integers from `first_dense` on: one more than the newest file, or zero.
    dense: Vec<u32>,
    first_dense: i64,
    integers: HashMap<i64, u32, RandomState>,
    null_integer: Option<u32>,
    encoded: HashTable<EncodedKey>,
    arena: Vec<u8>,
    hasher: RandomState,
}

struct EncodedKey {
    start: usize,
    length: u32,
    file: u32,
}

impl EncodedKey {
    fn bytes<'a>(&self, arena: &'a [u8]) -> &'a [u8] {
        &arena[self.start..][..self.length as usize]
    }
}

impl KeySet {
    /// Keys in this range are found by their value, with no hash, and neighbours share cache lines. Others still work.
    pub fn with_dense_range(first: i64, length: usize) -> Self {
        Self { dense: vec![0; length], first_dense: first, ..Self::default() }
    }

    fn dense_index(&self, key: i64) -> Option<usize> {
        Some(key.wrapping_sub(self.first_dense) as usize).filter(|index| *index < self.dense.len())
    }

    pub fn bytes(&self) -> u64 {
        (size_of_val(&self.dense[..])
            + self.integers.allocation_size()
            + self.encoded.allocation_size()
            + self.arena.capacity()) as u64
    }

    /// Whether more keys are about to make it grow.
    pub fn is_nearly_full(&self) -> bool {
        (self.integers.len() + self.encoded.len()) * 10 >= (self.integers.capacity() + self.encoded.capacity()) * 9
            || self.arena.len() > self.encoded.allocation_size()
    }

    pub fn insert(&mut self, keys: &Keys, file: u32) {
        match keys {
            Keys::Integers(keys) => keys.iter().for_each(|key| {
                if let Some(index) = key.and_then(|key| self.dense_index(key)) {
                    self.dense[index] = self.dense[index].max(file + 1);
                    return;
                }
                let newest = match key {
                    Some(key) => self.integers.entry(key).or_insert(file),
                    None => self.null_integer.get_or_insert(file),
                };
                *newest = file.max(*newest);
            }),
            Keys::Encoded(keys) => keys.iter().for_each(|key| self.insert_encoded(key.data(), file)),
        }
    }

    fn insert_encoded(&mut self, key: &[u8], file: u32) {
        let Self { encoded, arena, hasher, .. } = self;
        let entry = encoded.entry(
            hasher.hash_one(key),
            |known| known.bytes(arena) == key,
            |known| hasher.hash_one(known.bytes(arena)),
        );
        entry.and_modify(|known| known.file = file.max(known.file)).or_insert_with(|| {
            arena.extend(key);
            EncodedKey { start: arena.len() - key.len(), length: key.len() as u32, file }
        });
    }

    /// For each key, whether a file from `first` on has it.
    pub fn contains(&self, keys: &Keys, first: u32) -> BooleanBuffer {
        match keys {
            Keys::Integers(keys) => {
                BooleanBuffer::collect_bool(keys.len(), |row| match self.dense_index(keys.value(row)) {
                    _ if keys.is_null(row) => self.null_integer >= Some(first),
                    Some(index) => self.dense[index] > first,
                    None => self.integers.get(&keys.value(row)).is_some_and(|newest| *newest >= first),
                })
            }
            Keys::Encoded(keys) => BooleanBuffer::collect_bool(keys.num_rows(), |row| {
                let key = keys.row(row).data();
                let known = self.encoded.find(self.hasher.hash_one(key), |known| known.bytes(&self.arena) == key);
                known.is_some_and(|known| known.file >= first)
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, StringArray};

    use super::*;

    #[test]
    fn a_composite_key_is_found_whole_and_only_in_files_from_the_first_on() {
        let keys = |pairs: &[(Option<&str>, f64)]| {
            let (texts, floats): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
            Keys::new(&[Arc::new(StringArray::from(texts)), Arc::new(Float64Array::from(floats))]).unwrap()
        };
        let mut set = KeySet::default();
        set.insert(&keys(&[(None, f64::NAN)]), 1);
        set.insert(&keys(&[(None, f64::NAN), (Some("a"), 0.0)]), 0);
        let probed = keys(&[(None, -f64::NAN), (Some("a"), 0.0), (Some("a"), -0.0), (Some(""), f64::NAN)]);
        assert_eq!(
            [0, 1].map(|first| set.contains(&probed, first).set_indices().collect::<Vec<_>>()),
            [vec![0, 1], vec![0]]
        );
    }

    #[test]
    fn keys_inside_and_outside_the_dense_range_keep_their_newest_file() {
        let keys = |values: &[Option<i64>]| Keys::Integers(values.iter().collect());
        let all = [Some(-2), Some(2), Some(3), Some(i64::MIN), None, Some(0)];
        for mut set in [KeySet::default(), KeySet::with_dense_range(-2, 5)] {
            set.insert(&keys(&all[1..4]), 1);
            set.insert(&keys(&all[..5]), 0);
            let found = |first| set.contains(&keys(&all), first).set_indices().collect::<Vec<_>>();
            assert_eq!([found(0), found(1), found(2)], [vec![0, 1, 2, 3, 4], vec![1, 2, 3], vec![]]);
        }
    }
}
