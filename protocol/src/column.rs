//! A table's columns as Arrow fields, with metadata that says how to find them in a file.
//!
//! Every table format maps to these rules, so workers know none of the formats.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, make_array},
    buffer::NullBuffer,
    datatypes::{DataType, Field, FieldRef, Fields, Schema},
    ipc::{reader::StreamReader, writer::StreamWriter},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;

use crate::{Error, Result, decode_schema, encode_schema};

/// The key under which Parquet and Avro readers report the id that a file gives a field.
pub const FILE_FIELD_ID: &str = "PARQUET:field_id";
const ID: &str = "scanfleet:id";
const FILE_NAMES: &str = "scanfleet:names";
const ANY_CASE: &str = "scanfleet:any_case";
const DEFAULT: &str = "scanfleet:default";
const DEPTH: &str = "scanfleet:depth";
const VARIANT: &str = "scanfleet:variant";
const GEOMETRY: &str = "scanfleet:geometry";
const EXTENSION: &str = "ARROW:extension:name";
const UUID: &str = "arrow.uuid";

pub trait FieldExt: Sized {
    /// Identifies the field within a scan: in constants, bounds and key sets.
    fn id(&self) -> i32;
    fn with_id(self, id: i32) -> Self;
    /// Matches the file's field that has this id.
    fn file_id(&self) -> Option<i32>;
    fn with_file_id(self, id: i32) -> Self;
    /// Match the file's field that has one of these names, unless both sides have ids.
    fn file_names(&self) -> Vec<String>;
    fn with_file_names(self, names: &[impl AsRef<str>]) -> Self;
    /// Whether those names match in any letter case, when none matches exactly.
    fn ignores_case(&self) -> bool;
    fn ignoring_case(self) -> Self;
    /// False for a field whose values come from metadata alone.
    fn is_stored(&self) -> bool;
    /// One row: the value in files that lack the field.
    fn default_value(&self) -> Result<Option<ArrayRef>>;
    fn with_default_value(self, value: ArrayRef) -> Result<Self>;
    fn is_uuid(&self) -> bool;
    fn marked_uuid(self) -> Self;
    fn is_variant(&self) -> bool;
    fn is_geometry(&self) -> bool;
    fn marked_geometry(self) -> Self;
}

impl FieldExt for Field {
    fn id(&self) -> i32 {
        number(self, ID).unwrap_or_default()
    }

    fn with_id(self, id: i32) -> Self {
        with(self, ID, id)
    }

    fn file_id(&self) -> Option<i32> {
        number(self, FILE_FIELD_ID)
    }

    fn with_file_id(self, id: i32) -> Self {
        with(self, FILE_FIELD_ID, id)
    }

    fn file_names(&self) -> Vec<String> {
        self.metadata().get(FILE_NAMES).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    fn with_file_names(self, names: &[impl AsRef<str>]) -> Self {
        with(self, FILE_NAMES, serde_json::Value::from_iter(names.iter().map(AsRef::as_ref)))
    }

    fn ignores_case(&self) -> bool {
        self.metadata().contains_key(ANY_CASE)
    }

    fn ignoring_case(self) -> Self {
        with(self, ANY_CASE, true)
    }

    fn is_stored(&self) -> bool {
        self.metadata().contains_key(FILE_FIELD_ID) || self.metadata().contains_key(FILE_NAMES)
    }

    fn default_value(&self) -> Result<Option<ArrayRef>> {
        let Some(encoded) = self.metadata().get(DEFAULT) else { return Ok(None) };
        let ipc = STANDARD.decode(encoded).map_err(Error::internal)?;
        let batch = StreamReader::try_new(ipc.as_slice(), None)?.next().transpose()?;
        Ok(batch.and_then(|batch| batch.columns().first().cloned()))
    }

    fn with_default_value(self, value: ArrayRef) -> Result<Self> {
        let batch = RecordBatch::try_from_iter([("default", value)])?;
        let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema())?;
        writer.write(&batch)?;
        Ok(with(self, DEFAULT, STANDARD.encode(writer.into_inner()?)))
    }

    fn is_uuid(&self) -> bool {
        self.metadata().get(EXTENSION).is_some_and(|name| name == UUID)
    }

    fn marked_uuid(self) -> Self {
        with(self, EXTENSION, UUID)
    }

    fn is_geometry(&self) -> bool {
        self.metadata().contains_key(GEOMETRY)
    }

    fn marked_geometry(self) -> Self {
        with(self, GEOMETRY, true)
    }

    fn is_variant(&self) -> bool {
        self.metadata().contains_key(VARIANT)
    }
}

fn number(field: &Field, key: &str) -> Option<i32> {
    field.metadata().get(key)?.parse().ok()
}

fn with(mut field: Field, key: &str, value: impl ToString) -> Field {
    field.metadata_mut().insert(key, value.to_string());
    field
}

/// A variant as it is stored. Its parts get ids from `next_id`.
pub fn variant(name: &str, nullable: bool, mut next_id: impl FnMut() -> i32) -> Field {
    let parts = ["metadata", "value"]
        .map(|part| Field::new(part, DataType::Binary, true).with_id(next_id()).with_file_names(&[part]));
    with(Field::new_struct(name, parts.to_vec(), nullable), VARIANT, true)
}

/// The fields directly inside a struct, list or map.
pub fn children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::List(child) | DataType::Map(child, _) => std::slice::from_ref(child),
        _ => &[],
    }
}

/// The types of a field's primitive columns, in the order in which Parquet stores them.
pub fn leaf_types(field: &Field) -> Vec<&DataType> {
    match children(field.data_type()) {
        [] => vec![field.data_type()],
        children => children.iter().flat_map(|child| leaf_types(child)).collect(),
    }
}

/// The same field with each of its children replaced.
pub fn map_children(field: &Field, mut map: impl FnMut(&FieldRef) -> Field) -> Field {
    field.clone().with_data_type(match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(map).collect()),
        DataType::List(element) => DataType::List(map(element).into()),
        DataType::Map(entries, sorted) => DataType::Map(map(entries).into(), *sorted),
        other => other.clone(),
    })
}

/// The field as clients see it, without the rules for finding it.
pub fn public(field: &Field) -> Field {
    let bare = map_children(field, |child| public(child));
    let bare = Field::new(bare.name(), bare.data_type().clone(), bare.is_nullable());
    if field.is_uuid() { bare.marked_uuid() } else { bare }
}

/// A top-level field, or one that is reached through structs.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    /// From the top-level field down to the field itself.
    path: Vec<FieldRef>,
}

impl Column {
    pub fn top_level(field: &FieldRef) -> Self {
        Self { path: vec![field.clone()] }
    }

    pub fn child(&self, field: &FieldRef) -> Self {
        Self { path: self.path.iter().chain([field]).cloned().collect() }
    }

    /// Searches through structs, but not into lists or maps.
    pub fn find(fields: &[FieldRef], id: i32) -> Option<Self> {
        fields.iter().find_map(|field| match field.data_type() {
            _ if field.id() == id => Some(Self::top_level(field)),
            DataType::Struct(children) => Self::find(children, id).map(|mut column| {
                column.path.insert(0, field.clone());
                column
            }),
            _ => None,
        })
    }

    pub fn path(&self) -> &[FieldRef] {
        &self.path
    }

    pub fn field(&self) -> &FieldRef {
        &self.path[self.path.len() - 1]
    }

    pub fn id(&self) -> i32 {
        self.field().id()
    }

    pub fn data_type(&self) -> &DataType {
        self.field().data_type()
    }

    pub fn nullable(self) -> Self {
        Self { path: self.path.iter().map(|field| field.as_ref().clone().with_nullable(true).into()).collect() }
    }

    /// Whether both give the same values.
    pub fn is_same(&self, other: &Self) -> bool {
        self.id() == other.id() && self.data_type() == other.data_type()
    }

    pub fn name(&self) -> String {
        self.path.iter().map(|field| field.name().as_str()).collect::<Vec<_>>().join(".")
    }

    /// The column as a field of a result.
    pub fn output_field(&self) -> Field {
        public(self.field()).with_name(self.name()).with_nullable(self.path.iter().any(|field| field.is_nullable()))
    }

    /// The top-level field, cut down to what leads to this column.
    pub fn root(&self) -> Field {
        self.path.iter().rev().skip(1).fold(self.field().as_ref().clone(), |child, parent| {
            parent.as_ref().clone().with_data_type(DataType::Struct(Fields::from(vec![child])))
        })
    }

    /// Takes the column out of an array of [`Self::root`]. It is null wherever a parent is.
    pub fn extract(&self, mut array: ArrayRef) -> Result<ArrayRef> {
        for _ in 1..self.path.len() {
            let parent = array.as_struct();
            let child = parent.column(0);
            array = if parent.null_count() == 0 || child.data_type().is_null() {
                child.clone()
            } else {
                let nulls = NullBuffer::union(parent.nulls(), child.nulls());
                make_array(child.to_data().into_builder().nulls(nulls).build()?)
            };
        }
        Ok(array)
    }
}

pub fn encode_columns(columns: &[Column]) -> Bytes {
    let roots = columns.iter().map(|column| with(column.root(), DEPTH, column.path.len() - 1));
    encode_schema(&Schema::new(roots.collect::<Fields>()))
}

pub fn decode_columns(encoded: &[u8]) -> Result<Vec<Column>> {
    let column = |root: &FieldRef| {
        let path = std::iter::successors(Some(root), |field| children(field.data_type()).first());
        Column { path: path.take(number(root, DEPTH).unwrap_or(0).max(0) as usize + 1).cloned().collect() }
    };
    Ok(decode_schema(encoded)?.fields().iter().map(column).collect())
}

pub fn output_schema(columns: &[Column]) -> Arc<Schema> {
    Arc::new(Schema::new(columns.iter().map(Column::output_field).collect::<Fields>()))
}
