//! Columns that say where a row is and how it came to be. Names and ids are Iceberg's.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::column::FieldExt;

pub const FILE: i32 = 2_147_483_646;
pub const POSITION: i32 = 2_147_483_645;
pub const DELETED: i32 = 2_147_483_644;
pub const SPEC_ID: i32 = 2_147_483_643;
pub const PARTITION: i32 = 2_147_483_642;
pub const DELETE_FILE_PATH: i32 = 2_147_483_546;
pub const DELETE_POSITION: i32 = 2_147_483_545;
pub const CHANGE_TYPE: i32 = 2_147_483_543;
pub const COMMIT_SNAPSHOT_ID: i32 = 2_147_483_541;
/// A task's constant for this column is the id of the file's first row.
pub const ROW_ID: i32 = 2_147_483_540;
/// A task's constant for this column fills the nulls that the file stores.
pub const LAST_UPDATED_SEQUENCE_NUMBER: i32 = 2_147_483_539;

/// The columns that every table has.
pub fn row_identity() -> [Field; 3] {
    [
        Field::new("_file", DataType::Utf8, false).with_id(FILE),
        Field::new("_pos", DataType::Int64, false).with_id(POSITION),
        Field::new("_deleted", DataType::Boolean, false).with_id(DELETED),
    ]
}

pub fn row_lineage() -> [Field; 2] {
    [
        Field::new("_row_id", DataType::Int64, true).with_id(ROW_ID),
        Field::new("_last_updated_sequence_number", DataType::Int64, true).with_id(LAST_UPDATED_SEQUENCE_NUMBER),
    ]
}

pub fn changelog() -> [Field; 2] {
    [
        Field::new("_change_type", DataType::Utf8, false).with_id(CHANGE_TYPE),
        Field::new("_commit_snapshot_id", DataType::Int64, false).with_id(COMMIT_SNAPSHOT_ID),
    ]
}

pub fn count_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("count", DataType::Int64, false)]))
}

pub fn masks_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("path", DataType::Utf8, false),
        Field::new("cardinality", DataType::Int64, false),
        Field::new("deletion_vector", DataType::Binary, false),
    ]))
}
