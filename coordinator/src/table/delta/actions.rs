//! An `add` or `remove` action, from a commit's JSON or from the kernel's scan.

use std::collections::BTreeMap;

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, StructArray},
    datatypes::{Int32Type, Int64Type},
};
use scanfleet_protocol::{Error, Result};
use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FileAction {
    pub path: String,
    pub size: Option<u64>,
    pub modification_time: Option<i64>,
    pub data_change: Option<bool>,
    /// By physical name. A `remove` may lack them.
    pub partition_values: Option<BTreeMap<String, Option<String>>>,
    pub stats: Option<String>,
    pub deletion_vector: Option<VectorDescriptor>,
    pub base_row_id: Option<i64>,
    pub default_row_commit_version: Option<i64>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VectorDescriptor {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    pub offset: Option<u64>,
    pub size_in_bytes: u64,
    pub cardinality: u64,
}

pub fn from_scan(batch: &RecordBatch) -> Result<Vec<FileAction>> {
    let rows = StructArray::from(batch.clone());
    let action = |row| {
        let (vectors, constants) = (
            rows.column_by_name("deletionVector")?.as_struct_opt()?,
            rows.column_by_name("fileConstantValues")?.as_struct_opt()?,
        );
        let vector = || {
            Some(VectorDescriptor {
                storage_type: text(vectors, "storageType", row)?,
                path_or_inline_dv: text(vectors, "pathOrInlineDv", row)?,
                offset: unsigned(vectors, "offset", row),
                size_in_bytes: unsigned(vectors, "sizeInBytes", row)?,
                cardinality: unsigned(vectors, "cardinality", row)?,
            })
        };
        let partition_values = present(constants, "partitionValues", row).and_then(|maps| {
            let pairs = maps.as_map_opt()?.value(row);
            let pairs = pairs.column(0).as_string_opt::<i32>()?.iter().zip(pairs.column(1).as_string_opt::<i32>()?);
            pairs.map(|(key, value)| Some((key?.to_owned(), value.map(Into::into)))).collect()
        });
        Some(FileAction {
            path: text(&rows, "path", row)?,
            size: unsigned(&rows, "size", row),
            modification_time: number(&rows, "modificationTime", row),
            data_change: None,
            partition_values,
            stats: text(&rows, "stats", row),
            deletion_vector: if vectors.is_valid(row) { Some(vector()?) } else { None },
            base_row_id: number(constants, "baseRowId", row),
            default_row_commit_version: number(constants, "defaultRowCommitVersion", row),
        })
    };
    (0..rows.len())
        .map(action)
        .collect::<Option<_>>()
        .ok_or_else(|| Error::data("an add action in the Delta log is incomplete"))
}

fn present<'a>(parent: &'a StructArray, name: &str, row: usize) -> Option<&'a ArrayRef> {
    parent.column_by_name(name).filter(|column| column.is_valid(row))
}

fn text(parent: &StructArray, name: &str, row: usize) -> Option<String> {
    Some(present(parent, name, row)?.as_string_opt::<i32>()?.value(row).into())
}

fn number(parent: &StructArray, name: &str, row: usize) -> Option<i64> {
    let column = present(parent, name, row)?;
    let short = || Some(column.as_primitive_opt::<Int32Type>()?.value(row).into());
    column.as_primitive_opt::<Int64Type>().map(|column| column.value(row)).or_else(short)
}

fn unsigned(parent: &StructArray, name: &str, row: usize) -> Option<u64> {
    number(parent, name, row)?.try_into().ok()
}
