//! A file's statistics, as bounds that hold.

use std::{borrow::Cow, collections::BTreeMap};

use arrow::datatypes::DataType;
use scanfleet_predicate::{Bounds, parse_value};
use scanfleet_protocol::{
    Value,
    column::{Column, FieldExt},
};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::schema::Columns;

/// Some writers pass decimals through a double, which keeps this many digits.
const EXACT_DIGITS: u8 = 15;
const MICROS_PER_MILLI: i128 = 1000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Statistics<'a> {
    pub num_records: Option<u64>,
    #[serde(borrow)]
    min_values: Option<&'a RawValue>,
    #[serde(borrow)]
    max_values: Option<&'a RawValue>,
    #[serde(borrow)]
    null_count: Option<&'a RawValue>,
}

impl<'a> Statistics<'a> {
    /// Statistics that cannot be read count as absent.
    pub fn parse(json: Option<&'a str>) -> Self {
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub fn bounds(&self, column: &Column, columns: &Columns) -> Bounds {
        let text = |statistic: Option<&'a RawValue>| {
            let json = column.path().iter().try_fold(statistic?, |json, field| {
                let parts: BTreeMap<Cow<str>, &RawValue> = serde_json::from_str(json.get()).ok()?;
                parts.get(columns.physical_names.get(&field.id())?.as_str()).copied()
            });
            let json = json.map(RawValue::get).filter(|json| *json != "null")?;
            Some(serde_json::from_str::<String>(json).unwrap_or_else(|_| json.into()))
        };
        let is_exact = match column.data_type() {
            DataType::Decimal128(precision, _) => *precision <= EXACT_DIGITS,
            // A float's shortest text is not that of the double that it widens to.
            DataType::Float64 => !columns.widened.contains(&column.id()),
            other => !other.is_nested() && *other != DataType::Binary,
        };
        let value = |statistic| parse_value(&text(statistic).filter(|_| is_exact)?, column.field()).ok();
        let upper = value(self.max_values).map(|upper| match (upper, column.data_type()) {
            // Times are cut to milliseconds and text to a prefix. No byte of UTF-8 is 0xff.
            (Value::Int(micros), DataType::Timestamp(..)) => Value::Int(micros + MICROS_PER_MILLI),
            (Value::Bytes(prefix), _) => {
                let text = String::from_utf8_lossy(&prefix);
                Value::Bytes([text.trim_end_matches(['\u{fffd}', '\u{7f}']).as_bytes(), &[0xff]].concat().into())
            }
            (upper, _) => upper,
        });
        let bounds = Bounds::between(value(self.min_values), upper);
        let is_counted = column.path().len() == 1 && !column.data_type().is_nested();
        bounds.with_null_count(
            text(self.null_count).filter(|_| is_counted).and_then(|count| count.parse().ok()),
            self.num_records,
        )
    }
}
