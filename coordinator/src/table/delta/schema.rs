//! Delta's types and column mapping, as Arrow fields that say how to find themselves in a file.

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use delta_kernel::{
    Snapshot,
    schema::{self as kernel, MetadataValue, PrimitiveType, StructField},
    table_features::ColumnMappingMode,
};
use hashbrown::{HashMap, HashSet};
use scanfleet_protocol::{
    Error, Result,
    column::{FieldExt, variant},
    limits, metadata_columns,
};

use crate::table::too_deep;

const LINEAGE_PROPERTIES: [&str; 2] =
    ["delta.rowTracking.materializedRowIdColumnName", "delta.rowTracking.materializedRowCommitVersionColumnName"];

pub struct Columns {
    pub fields: Vec<FieldRef>,
    pub partition: Vec<FieldRef>,
    /// Empty unless the table tracks rows.
    pub lineage: Vec<FieldRef>,
    /// By id: the name in files, statistics and partition values.
    pub physical_names: HashMap<i32, String>,
    /// The ids of fields that once had a narrower type.
    pub widened: HashSet<i32>,
    mode: ColumnMappingMode,
    last_id: i32,
}

impl Columns {
    pub fn new(snapshot: &Snapshot) -> Result<Self> {
        let (mode, metadata) =
            (snapshot.table_configuration().column_mapping_mode(), snapshot.table_configuration().metadata());
        let (fields, partition, lineage) = Default::default();
        let mut columns = Self {
            fields,
            partition,
            lineage,
            physical_names: HashMap::new(),
            widened: HashSet::new(),
            mode,
            last_id: 0,
        };
        for declared in snapshot.schema().fields() {
            let is_partition =
                metadata.partition_columns().iter().any(|name| name.eq_ignore_ascii_case(&declared.name));
            let field = FieldRef::from(columns.field(declared, !is_partition, 0)?);
            columns.partition.extend(is_partition.then(|| field.clone()));
            columns.fields.push(field);
        }
        let properties = metadata.configuration();
        if properties.get("delta.enableRowTracking").is_some_and(|enabled| enabled.eq_ignore_ascii_case("true")) {
            let stored_as =
                |(field, property): (Field, &str)| field.with_file_names(properties.get(property).as_slice()).into();
            columns.lineage =
                metadata_columns::row_lineage().into_iter().zip(LINEAGE_PROPERTIES).map(stored_as).collect();
        }
        Ok(columns)
    }

    fn next_id(&mut self) -> i32 {
        self.last_id += 1;
        self.last_id
    }

    fn field(&mut self, declared: &StructField, is_stored: bool, depth: usize) -> Result<Field> {
        let field = self.typed(&declared.name, &declared.data_type, depth)?;
        let physical_name = match declared.metadata.get("delta.columnMapping.physicalName") {
            Some(MetadataValue::String(name)) if self.mode != ColumnMappingMode::None => name,
            _ => &declared.name,
        };
        self.physical_names.insert(field.id(), physical_name.clone());
        if declared.metadata.contains_key("delta.typeChanges") {
            self.widened.insert(field.id());
        }
        Ok(match declared.metadata.get("delta.columnMapping.id") {
            _ if !is_stored => field,
            Some(MetadataValue::Number(id)) if self.mode == ColumnMappingMode::Id => {
                field.with_file_id(*id as i32).with_file_names(&[physical_name])
            }
            _ => field.with_file_names(&[physical_name]).ignoring_case(),
        })
    }

    /// Every field is nullable, as in Spark: writers do not enforce nested constraints.
    fn typed(&mut self, name: &str, declared: &kernel::DataType, depth: usize) -> Result<Field> {
        if depth >= limits::SCHEMA_DEPTH {
            return Err(too_deep());
        }
        let unsupported =
            || Error::unsupported(format!("column {name:?} has the type {declared}, which is not supported"));
        let field = match declared {
            kernel::DataType::Primitive(declared) => {
                Field::new(name, primitive(declared).ok_or_else(unsupported)?, true)
            }
            kernel::DataType::Struct(parts) => {
                let parts = parts.fields().map(|part| self.field(part, true, depth + 1)).collect::<Result<Vec<_>>>()?;
                Field::new_struct(name, parts, true)
            }
            kernel::DataType::Array(array) => {
                Field::new_list(name, self.typed("element", &array.element_type, depth + 1)?, true)
            }
            kernel::DataType::Map(map) => {
                let key = self.typed("key", &map.key_type, depth + 1)?.with_nullable(false);
                Field::new_map(name, "key_value", key, self.typed("value", &map.value_type, depth + 1)?, false, true)
            }
            kernel::DataType::Variant(_) => variant(name, true, || self.next_id()),
        };
        Ok(field.with_id(self.next_id()))
    }
}

fn primitive(declared: &PrimitiveType) -> Option<DataType> {
    Some(match declared {
        PrimitiveType::String => DataType::Utf8,
        PrimitiveType::Long | PrimitiveType::IntervalDayTime => DataType::Int64,
        PrimitiveType::Integer | PrimitiveType::IntervalYearMonth => DataType::Int32,
        PrimitiveType::Short => DataType::Int16,
        PrimitiveType::Byte => DataType::Int8,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Binary => DataType::Binary,
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        PrimitiveType::TimestampNtz => DataType::Timestamp(TimeUnit::Microsecond, None),
        PrimitiveType::Decimal(decimal) => DataType::Decimal128(decimal.precision(), decimal.scale().try_into().ok()?),
        PrimitiveType::Void => DataType::Null,
    })
}
