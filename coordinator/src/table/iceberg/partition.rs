//! Partition specs. A transform is inverted to bounds on its source column, so the one pruner serves partitions too.

use std::{collections::BTreeMap, sync::Arc};

use arrow::{
    datatypes::{DataType, Field, FieldRef, Fields},
    util::display::array_value_to_string,
};
use chrono::{Datelike, NaiveDate};
use scanfleet_predicate::Bounds;
use scanfleet_protocol::{
    Error, Result, Value,
    column::{Column, FieldExt},
    metadata_columns,
};

use super::{metadata::Metadata, schema::ticks_per_second};

/// Version 1 may leave partition fields without ids, which then count up from here.
const FIRST_FIELD_ID: i32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transform {
    Identity,
    Bucket(u32),
    Truncate(u32),
    Year,
    Month,
    Day,
    Hour,
    Void,
    Unknown,
}

pub struct PartitionField {
    pub name: String,
    pub id: i32,
    pub transform: Transform,
    pub source_id: Option<i32>,
    /// `Null` when it cannot be told.
    pub data_type: DataType,
    pub is_uuid: bool,
}

pub struct Spec {
    pub fields: Vec<PartitionField>,
}

pub struct Specs(BTreeMap<i32, Spec>);

impl Specs {
    pub fn new(metadata: &Metadata, columns: &[FieldRef]) -> Result<Self> {
        let only =
            metadata.partition_specs.is_none().then(|| (0, metadata.partition_spec.as_deref().unwrap_or_default()));
        let declared =
            metadata.partition_specs.iter().flatten().map(|spec| (spec.spec_id, spec.fields.as_slice())).chain(only);
        let mut specs = BTreeMap::new();
        for (spec_id, declared) in declared {
            let mut fields = Vec::new();
            for (field, default_id) in declared.iter().zip(FIRST_FIELD_ID..) {
                let source = match field.source_id.map(|id| (id, Column::find(columns, id))) {
                    Some((id, None)) => metadata.former_column(id)?,
                    found => found.and_then(|(_, column)| column),
                };
                let transform = Transform::parse(&field.transform);
                let data_type = transform.result_type(source.as_ref().map_or(&DataType::Null, Column::data_type));
                let (name, id) = (field.name.clone(), field.field_id.unwrap_or(default_id));
                let is_uuid =
                    data_type == DataType::FixedSizeBinary(16) && source.is_some_and(|source| source.field().is_uuid());
                fields.push(PartitionField { name, id, transform, source_id: field.source_id, data_type, is_uuid });
            }
            specs.insert(spec_id, Spec { fields });
        }
        Ok(Self(specs))
    }

    pub fn get(&self, id: i32) -> Result<&Spec> {
        self.0.get(&id).ok_or_else(|| Error::data(format!("the table has no partition spec {id}")))
    }

    /// The fields of `_partition`: those of all specs, by id, as the newest spec that uses each names it.
    pub fn all_fields(&self) -> Vec<&PartitionField> {
        let mut fields: BTreeMap<i32, &PartitionField> = BTreeMap::new();
        for field in self.0.values().flat_map(|spec| &spec.fields) {
            if field.transform != Transform::Void || !fields.contains_key(&field.id) {
                fields.insert(field.id, field);
            }
        }
        fields.into_values().collect()
    }

    pub fn metadata_columns(&self) -> [Field; 2] {
        let part = |field: &PartitionField| {
            let part = Field::new(&field.name, field.data_type.clone(), true).with_id(-field.id);
            if field.is_uuid { part.marked_uuid() } else { part }
        };
        let parts: Fields = self.all_fields().into_iter().map(part).collect();
        // Parquet cannot hold a struct without fields.
        let partition = if parts.is_empty() { DataType::Null } else { DataType::Struct(parts) };
        [
            Field::new("_spec_id", DataType::Int32, false).with_id(metadata_columns::SPEC_ID),
            Field::new("_partition", partition, true).with_id(metadata_columns::PARTITION),
        ]
    }
}

impl Spec {
    /// Equality deletes under such a spec apply to the whole table.
    pub fn is_unpartitioned(&self) -> bool {
        self.fields.iter().all(|field| field.transform == Transform::Void)
    }

    /// What bounds on each partition field tell of a column.
    pub fn bounds(&self, column: &Column, of_field: impl Fn(usize, &PartitionField) -> Bounds) -> Bounds {
        let derived = self.fields.iter().enumerate().filter(|(_, field)| field.source_id == Some(column.id()));
        derived
            .map(|(index, field)| field.transform.invert(of_field(index, field), column.data_type()))
            .fold(Bounds::default(), Bounds::and)
    }

    pub fn label(&self, values: &[Option<Value>]) -> String {
        let text = |field: &PartitionField, value: Option<&Value>| match (field.transform, value) {
            (_, None) => Some("null".into()),
            (Transform::Year, Some(Value::Int(years))) => Some((1970 + years).to_string()),
            (Transform::Month, Some(Value::Int(months))) => {
                Some(format!("{}-{:02}", 1970 + months.div_euclid(12), months.rem_euclid(12) + 1))
            }
            (Transform::Hour, Some(Value::Int(hours))) => {
                let day = NaiveDate::from_epoch_days(hours.div_euclid(24).try_into().ok()?)?;
                Some(format!("{day}-{:02}", hours.rem_euclid(24)))
            }
            _ => array_value_to_string(&Value::repeat(value, &field.data_type, 1).ok()?, 0).ok(),
        };
        let parts = self
            .fields
            .iter()
            .zip(values)
            .map(|(field, value)| format!("{}={}", field.name, text(field, value.as_ref()).unwrap_or_default()));
        parts.collect::<Vec<_>>().join("/")
    }
}

impl Transform {
    fn parse(text: &str) -> Self {
        let (name, parameter) = text.trim_end_matches(']').split_once('[').unwrap_or((text, ""));
        match (name.to_ascii_lowercase().as_str(), parameter.trim().parse().ok().filter(|parameter| *parameter > 0)) {
            ("identity", _) => Self::Identity,
            ("bucket", Some(buckets)) => Self::Bucket(buckets),
            ("truncate", Some(width)) => Self::Truncate(width),
            ("year", _) => Self::Year,
            ("month", _) => Self::Month,
            ("day", _) => Self::Day,
            ("hour", _) => Self::Hour,
            ("void", _) => Self::Void,
            _ => Self::Unknown,
        }
    }

    fn result_type(self, source: &DataType) -> DataType {
        match self {
            Self::Identity | Self::Truncate(_) | Self::Void => source.clone(),
            Self::Bucket(_) | Self::Year | Self::Month | Self::Hour => DataType::Int32,
            Self::Day => DataType::Date32,
            Self::Unknown => DataType::Null,
        }
    }

    /// Bounds on the values of `source` whose results lie within `results`.
    fn invert(self, results: Bounds, source: &DataType) -> Bounds {
        let ints = |bound: &Option<Value>| if let Some(Value::Int(int)) = bound { Some(*int) } else { None };
        let (first, last) = (ints(&results.lower), ints(&results.upper));
        let unbounded = Bounds { lower: None, upper: None, ..results.clone() };
        match self {
            Self::Identity => results,
            Self::Void | Self::Unknown => Bounds::default(),
            Self::Bucket(buckets) => {
                let (wanted, source) = (first.unwrap_or(0)..=last.unwrap_or(i128::MAX), source.clone());
                let may_occur = move |value: &Value| {
                    hash(value, &source)
                        .is_none_or(|hash| wanted.contains(&((hash & i32::MAX as u32) % buckets).into()))
                };
                Bounds { sieve: Some(Arc::new(may_occur)), ..unbounded }
            }
            // Java's arithmetic wraps around for the lowest values of a type, which then look like the highest.
            Self::Truncate(width) if last.is_some_and(|last| last % i128::from(width) != 0) => unbounded,
            Self::Truncate(width) => {
                let upper = match &results.upper {
                    Some(Value::Int(last)) => last.checked_add(i128::from(width) - 1).map(Value::Int),
                    Some(Value::Bytes(prefix)) => past_prefix(prefix),
                    _ => None,
                };
                Bounds { upper, ..results }
            }
            Self::Year | Self::Month | Self::Day | Self::Hour => {
                // Old writers rounded times before 1970 up.
                let lower = first.and_then(|first| self.start(if first <= 0 { first - 1 } else { first }, source));
                let upper = last.and_then(|last| Some(self.start(last + 1, source)? - 1));
                Bounds { lower: lower.map(Value::Int), upper: upper.map(Value::Int), ..unbounded }
            }
        }
    }

    /// The first value of the `period`th year, month, day or hour since 1970.
    fn start(self, period: i128, source: &DataType) -> Option<i128> {
        let first_of_month = |months: i128| {
            let date = NaiveDate::from_ymd_opt(
                (1970 + months.div_euclid(12)).try_into().ok()?,
                months.rem_euclid(12) as u32 + 1,
                1,
            )?;
            Some(i128::from(date.num_days_from_ce() - NaiveDate::default().num_days_from_ce()) * 24)
        };
        let hours = match self {
            Self::Year => first_of_month(period * 12)?,
            Self::Month => first_of_month(period)?,
            Self::Day => period * 24,
            _ => period,
        };
        match source {
            DataType::Date32 if self != Self::Hour => Some(hours / 24),
            DataType::Timestamp(unit, _) => hours.checked_mul(3600 * ticks_per_second(*unit)),
            _ => None,
        }
    }
}

/// Bytes above all that start with `prefix`.
fn past_prefix(prefix: &[u8]) -> Option<Value> {
    let last = prefix.iter().rposition(|byte| *byte < 0xff)?;
    Some(Value::Bytes([&prefix[..last], &[prefix[last] + 1]].concat().into()))
}

fn hash(value: &Value, source: &DataType) -> Option<u32> {
    let of = |bytes: &[u8]| Some(murmur3::murmur3_32_of_slice(bytes, 0));
    match (value, source) {
        (Value::Bytes(bytes), _) => of(bytes),
        (Value::Int(unscaled), DataType::Decimal128(..)) => {
            let spare_bits = if *unscaled < 0 { unscaled.leading_ones() } else { unscaled.leading_zeros() };
            of(&unscaled.to_be_bytes()[(spare_bits as usize - 1) / 8..])
        }
        (Value::Int(ticks), DataType::Timestamp(unit, _)) => {
            of(&(ticks.div_euclid(ticks_per_second(*unit) / 1_000_000) as i64).to_le_bytes())
        }
        (Value::Int(int), _) => of(&(*int as i64).to_le_bytes()),
        (Value::Float(_), _) => None,
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::TimeUnit;

    use super::*;

    #[test]
    fn hashes_are_the_specifications() {
        for (value, source, expected) in [
            (Value::Int(34), DataType::Int32, 2017239379),
            (Value::Int(1420), DataType::Decimal128(9, 2), -500754589),
            (Value::Int(17486), DataType::Date32, -653330422),
            (Value::Int(1_510_871_468_000_001_001), DataType::Timestamp(TimeUnit::Nanosecond, None), -1207196810),
            (Value::text("iceberg"), DataType::Utf8, 1210000089),
        ] {
            assert_eq!(hash(&value, &source).unwrap() as i32, expected, "{value:?}");
        }
    }

    #[test]
    fn a_result_is_inverted_to_all_values_that_give_it() {
        let invert = |transform: Transform, result, source| {
            let Bounds { lower, upper, .. } = transform.invert(Bounds::constant(Some(result)), &source);
            (lower.unwrap(), upper.unwrap())
        };
        assert_eq!(invert(Transform::Month, Value::Int(1), DataType::Date32), (Value::Int(31), Value::Int(58)));
        assert_eq!(invert(Transform::Day, Value::Int(-1), DataType::Date32), (Value::Int(-2), Value::Int(-1)));
        assert_eq!(
            invert(Transform::Truncate(10), Value::Int(-10), DataType::Int32),
            (Value::Int(-10), Value::Int(-1))
        );
        assert_eq!(
            invert(Transform::Truncate(2), Value::text("ab"), DataType::Utf8),
            (Value::text("ab"), Value::text("ac"))
        );
    }
}
