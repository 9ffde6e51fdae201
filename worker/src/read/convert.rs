//! From the type that a file stores to the type that the table has now.

use arrow::{
    array::{Array, ArrayRef, make_array, new_null_array},
    compute::{CastOptions, cast_with_options},
    datatypes::{DataType, TimeUnit},
};
use scanfleet_protocol::{Error, Result};

/// Allows promotions, and other spellings of one type. A cast such as text to number would invent values.
pub fn is_readable(stored: &DataType, wanted: &DataType) -> bool {
    use DataType::*;

    let scale = |data_type: &DataType| match data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => Some(*scale),
        other => other.is_integer().then_some(0),
    };
    match (stored, wanted) {
        _ if stored == wanted => true,
        (Null, _) => true,
        (Dictionary(_, values), _) => is_readable(values, wanted),
        (_, Dictionary(_, values)) => is_readable(stored, values),
        (_, Decimal128(_, to) | Decimal256(_, to)) => scale(stored).is_some_and(|from| from <= *to),
        (Float16, Float32) | (Float16 | Float32 | Int8 | Int16 | Int32, Float64) => true,
        (Date32 | Timestamp(..), Timestamp(..)) | (Time32(_) | Time64(_), Time64(_)) => true,
        (Int32, Date32) | (Int64, Timestamp(..) | Time64(_)) => true,
        (Utf8 | Binary, Utf8 | Binary) | (FixedSizeBinary(_), Binary) | (Binary, FixedSizeBinary(_)) => true,
        _ => stored.is_integer() && wanted.is_integer(),
    }
}

/// A value that does not fit is an error.
pub fn convert(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    let cast = |array: &ArrayRef, to: &DataType| {
        cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
    };
    Ok(match (array.data_type(), wanted) {
        (stored, _) if stored == wanted => array.clone(),
        (DataType::Null, _) => new_null_array(wanted, array.len()),
        // The cast from seconds checks for overflow.
        (DataType::Date32, DataType::Timestamp(..)) => {
            convert(&cast(array, &DataType::Timestamp(TimeUnit::Second, None))?, wanted)?
        }
        // Files store instants. A cast between zones would read them as wall-clock times.
        (DataType::Timestamp(from, zone), DataType::Timestamp(to, _)) => {
            let scaled = if from == to { array.clone() } else { cast(array, &DataType::Timestamp(*to, zone.clone()))? };
            if to < from && *cast(&scaled, array.data_type())? != **array {
                return Err(Error::data(format!("the file has times that are finer than the column's type, {wanted}")));
            }
            make_array(scaled.into_data().into_builder().data_type(wanted.clone()).build()?)
        }
        _ => cast(array, wanted)?,
    })
}
