use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, Datum, Scalar, StringArray},
    buffer::BooleanBuffer,
    compute::{
        CastOptions, and_kleene, cast_with_options, is_null,
        kernels::{cmp, comparison},
        not, or_kleene,
    },
    datatypes::{DataType, Float32Type, Float64Type},
    error::ArrowError,
};

use crate::expr::{Expr, Op, canonical};

type Result<T> = std::result::Result<T, ArrowError>;

pub(crate) fn evaluate(expr: &Expr, columns: &[ArrayRef], rows: usize) -> Result<BooleanArray> {
    let fold = |terms: &[Expr], identity, combine: fn(&BooleanArray, &BooleanArray) -> Result<BooleanArray>| {
        terms.iter().try_fold(constant(identity, rows), |all, term| combine(&all, &evaluate(term, columns, rows)?))
    };
    match expr {
        Expr::Constant(Some(value)) => Ok(constant(*value, rows)),
        Expr::Constant(None) => Ok(BooleanArray::new_null(rows)),
        Expr::And(terms) => fold(terms, true, and_kleene),
        Expr::Or(terms) => fold(terms, false, or_kleene),
        Expr::Not(inner) => not(&evaluate(inner, columns, rows)?),
        Expr::IsTrue(inner) => Ok(BooleanArray::new(is_true(&evaluate(inner, columns, rows)?), None)),
        Expr::IsNull(column) => is_null(&columns[*column]),
        Expr::Compare { column, op, scalar, .. } => compare(&comparable(&columns[*column]), *op, &Scalar::new(scalar)),
        Expr::CompareColumns { left, op, right, as_type } => {
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            let side = |column: &usize| cast_with_options(&columns[*column], as_type, &strict);
            compare(&comparable(&side(left)?), *op, &comparable(&side(right)?))
        }
        Expr::In { column, values } => Ok(values.contains(&columns[*column])),
        Expr::Like { column, pattern, ignore_case, .. } => {
            let kernel = if *ignore_case { comparison::ilike } else { comparison::like };
            kernel(&columns[*column], &StringArray::new_scalar(pattern))
        }
    }
}

pub(crate) fn is_true(outcomes: &BooleanArray) -> BooleanBuffer {
    match outcomes.nulls() {
        Some(known) => outcomes.values() & known.inner(),
        None => outcomes.values().clone(),
    }
}

fn constant(value: bool, rows: usize) -> BooleanArray {
    BooleanArray::new(if value { BooleanBuffer::new_set(rows) } else { BooleanBuffer::new_unset(rows) }, None)
}

fn compare(left: &dyn Datum, op: Op, right: &dyn Datum) -> Result<BooleanArray> {
    match op {
        Op::Eq => cmp::eq(left, right),
        Op::NotEq => cmp::neq(left, right),
        Op::Lt => cmp::lt(left, right),
        Op::LtEq => cmp::lt_eq(left, right),
        Op::Gt => cmp::gt(left, right),
        Op::GtEq => cmp::gt_eq(left, right),
    }
}

/// Arrow's kernels tell -0.0 from 0.0 and one NaN from another, and SQL does not.
fn comparable(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Float32 => Arc::new(
            array.as_primitive::<Float32Type>().unary::<_, Float32Type>(|value| canonical(value.into()) as f32),
        ),
        DataType::Float64 => Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(canonical)),
        _ => array.clone(),
    }
}
