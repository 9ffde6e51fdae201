//! The records of a manifest or manifest list, as columns whose presence and width vary between writers.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array, ListArray, StringArray, StructArray},
    compute::cast,
    datatypes::{DataType, Int64Type},
};
use quick_cache::sync::Cache;
use scanfleet_codec::avro::{self, Header, without_null};
use scanfleet_protocol::{Error, Result, limits};
use serde_json::Value as Json;

/// A file's schema, and the fields to skip.
type SchemaKey = (Vec<u8>, String);

thread_local! {
    /// A table's manifests share a few schemas, and preparing one costs as much as decoding a small manifest.
    /// A cache for the whole process would have a lock, which a Python process could fork with.
    static SCHEMAS: Cache<SchemaKey, Arc<Schemas>> = Cache::new(16);
}

struct Schemas {
    wanted: String,
    /// Written and wanted. Iceberg's Java library puts a length before a fixed-width partition value, which Avro
    /// does not allow.
    as_java_writes: Option<(String, String)>,
    widths: Vec<(String, usize)>,
}

impl Schemas {
    fn new(json: &[u8], skip: &[&str]) -> Result<Self> {
        let declared: Json =
            serde_json::from_slice(json).map_err(|error| Error::data(format!("bad Avro schema: {error}")))?;
        let wanted = |mut schema: Json| {
            leave_out(&mut schema, skip);
            schema.to_string()
        };
        let (sized, widths) = with_sized_partition_values(&declared);
        Ok(Self {
            wanted: wanted(declared),
            as_java_writes: (!widths.is_empty()).then(|| (sized.to_string(), wanted(sized))),
            widths,
        })
    }
}

pub struct Records(StructArray);

impl Records {
    /// Fields that `skip` names, at the top or one level down, are not decoded.
    pub fn read(bytes: &[u8], skip: &[&str]) -> Result<(Header, Self)> {
        let (header, records) = avro::read_file(bytes, limits::METADATA_BYTES)?;
        let key = (header.schema()?.to_vec(), skip.join(","));
        let schemas =
            SCHEMAS.with(|cache| cache.get_or_insert_with(&key, || Schemas::new(&key.0, skip).map(Arc::new)))?;
        let has_widths = |records: &Self| {
            let partitions = records.record("data_file").record("partition");
            let has_width = |(name, width): &(String, usize)| {
                partitions
                    .binaries(name)
                    .is_ok_and(|values| values.0.iter().flatten().all(|value| value.len() == *width))
            };
            schemas.widths.iter().all(has_width)
        };
        let decode = |header: &Header, wanted: &String| {
            header.decode(&records, Some(wanted.clone())).map(|batch| Self(batch.into()))
        };
        let from_java = schemas
            .as_java_writes
            .as_ref()
            .and_then(|(written, wanted)| decode(&header.with_schema(written.clone()), wanted).ok());
        let records = from_java.filter(has_widths).map_or_else(|| decode(&header, &schemas.wanted), Ok)?;
        Ok((header, records))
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

/// The schema with `bytes` for each plain `fixed` in the partition tuple, and those fields' names and widths.
fn with_sized_partition_values(schema: &Json) -> (Json, Vec<(String, usize)>) {
    fn field<'a>(record: &'a mut Json, name: &str) -> Option<&'a mut Json> {
        record.get_mut("fields")?.as_array_mut()?.iter_mut().find(|field| field["name"] == name)?.get_mut("type")
    }
    let (mut schema, mut widths) = (schema.clone(), Vec::new());
    let partition =
        field(&mut schema, "data_file").and_then(|file| field(file, "partition")?.get_mut("fields")?.as_array_mut());
    // A type that is used twice is spelled out once, and then named.
    let mut named = std::collections::BTreeMap::new();
    for field in partition.into_iter().flatten() {
        let name = field["name"].as_str().unwrap_or_default().to_owned();
        for branch in field.get_mut("type").and_then(Json::as_array_mut).into_iter().flatten() {
            if branch["type"] == "fixed" && branch["logicalType"].is_null() {
                named.insert(branch["name"].to_string(), branch["size"].as_u64().unwrap_or(0) as usize);
                *branch = branch["name"].take();
            }
            if let Some(width) = named.get(&branch.to_string()) {
                widths.push((name.clone(), *width));
                *branch = "bytes".into();
            }
        }
    }
    (schema, widths)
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
