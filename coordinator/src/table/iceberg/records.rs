//! The records of a manifest or manifest list, as columns whose presence and width vary between writers.

use arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array, ListArray, StringArray, StructArray},
    compute::cast,
    datatypes::{DataType, Int64Type},
};
use scanfleet_codec::avro::{self, Header, without_null};
use scanfleet_protocol::{Error, Result, limits};
use serde_json::Value as Json;

pub struct Records(StructArray);

impl Records {
    /// Fields that `skip` names, at the top or one level down, are not decoded.
    pub fn read(bytes: &[u8], skip: &[&str]) -> Result<(Header, Self)> {
        let (header, records) = avro::read_file(bytes, limits::METADATA_BYTES)?;
        let mut schema: Json = serde_json::from_slice(header.schema()?)
            .map_err(|error| Error::data(format!("bad Avro schema: {error}")))?;
        leave_out(&mut schema, skip);
        let batch = header.decode(&records, Some(schema.to_string()))?;
        Ok((header, Self(batch.into())))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn columns(&self) -> &[ArrayRef] {
        self.0.columns()
    }

    fn typed(&self, name: &str, data_type: &DataType) -> Result<ArrayRef> {
        match self.0.column_by_name(name) {
            Some(column) => Ok(cast(column, data_type)?),
            None => Ok(arrow::array::new_null_array(data_type, self.len())),
        }
    }

    /// All null if there is no such field, as are the other kinds.
    pub fn numbers(&self, name: &str) -> Result<Numbers> {
        Ok(Numbers(self.typed(name, &DataType::Int64)?.as_primitive::<Int64Type>().clone()))
    }

    pub fn texts(&self, name: &str) -> Result<Texts> {
        Ok(Texts(self.typed(name, &DataType::Utf8)?.as_string().clone()))
    }

    pub fn binaries(&self, name: &str) -> Result<Binaries> {
        Ok(Binaries(self.typed(name, &DataType::Binary)?.as_binary().clone()))
    }

    pub fn record(&self, name: &str) -> Self {
        let found = self.0.column_by_name(name).and_then(|column| column.as_struct_opt()).cloned();
        Self(found.unwrap_or_else(|| StructArray::new_empty_fields(self.len(), None)))
    }

    /// A list of plain values has records with the one field `value`.
    pub fn lists(&self, name: &str) -> Result<Lists> {
        let lists = self.0.column_by_name(name).and_then(|column| column.as_list_opt::<i32>()).cloned();
        let items = match lists.as_ref().map(ListArray::values) {
            Some(items) => items
                .as_struct_opt()
                .cloned()
                .map_or_else(|| StructArray::try_from(vec![("value", items.clone())]), Ok)?,
            None => StructArray::new_empty_fields(0, None),
        };
        Ok(Lists { lists, items: Self(items) })
    }
}

/// Also leaves out records without fields, as the partition of an unpartitioned table is.
fn leave_out(record: &mut Json, names: &[&str]) {
    let Some(fields) = record.get_mut("fields").and_then(Json::as_array_mut) else { return };
    let is_empty = |field: &Json| without_null(&field["type"])["fields"].as_array().is_some_and(Vec::is_empty);
    fields.retain(|field| !is_empty(field) && !names.iter().any(|name| field["name"] == *name));
    fields
        .iter_mut()
        .filter(|field| field["name"] == "data_file")
        .for_each(|field| leave_out(&mut field["type"], names));
}

pub struct Numbers(Int64Array);
pub struct Texts(StringArray);
pub struct Binaries(BinaryArray);

impl Numbers {
    pub fn get(&self, row: usize) -> Option<i64> {
        self.0.is_valid(row).then(|| self.0.value(row))
    }

    pub fn unsigned(&self, row: usize) -> Option<u64> {
        self.get(row)?.try_into().ok()
    }
}

impl Texts {
    pub fn get(&self, row: usize) -> Option<&str> {
        self.0.is_valid(row).then(|| self.0.value(row))
    }
}

impl Binaries {
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        self.0.is_valid(row).then(|| self.0.value(row))
    }
}

pub struct Lists {
    lists: Option<ListArray>,
    pub items: Records,
}

impl Lists {
    /// The indexes of a row's items.
    pub fn get(&self, row: usize) -> std::ops::Range<usize> {
        let offsets = self.lists.as_ref().filter(|lists| lists.is_valid(row)).map(ListArray::value_offsets);
        offsets.map_or(0..0, |offsets| offsets[row] as usize..offsets[row + 1] as usize)
    }
}

/// A map from field id to a statistic.
pub struct ByField<T> {
    lists: Lists,
    keys: Numbers,
    pub values: T,
}

impl<T> ByField<T> {
    pub fn new(records: &Records, name: &str, values: fn(&Records, &str) -> Result<T>) -> Result<Self> {
        let lists = records.lists(name)?;
        Ok(Self { keys: lists.items.numbers("key")?, values: values(&lists.items, "value")?, lists })
    }

    /// An index into `values`.
    pub fn find(&self, row: usize, id: i32) -> Option<usize> {
        self.lists.get(row).find(|item| self.keys.get(*item) == Some(id.into()))
    }
}
