use std::cmp::Ordering;

use arrow::{array::ArrayRef, datatypes::DataType};
use scanfleet_protocol::Value;

use crate::set::ValueSet;

/// A bound filter. Columns are indexes into the predicate's list, and literals have their column's type.
#[derive(Debug)]
pub(crate) enum Expr {
    /// `None` is SQL's null.
    Constant(Option<bool>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    /// Never null.
    IsTrue(Box<Expr>),
    IsNull(usize),
    Compare {
        column: usize,
        op: Op,
        value: Value,
        scalar: ArrayRef,
    },
    CompareColumns {
        left: usize,
        op: Op,
        right: usize,
        as_type: DataType,
    },
    In {
        column: usize,
        values: ValueSet,
    },
    /// `prefix` is the text before the first wildcard.
    Like {
        column: usize,
        pattern: String,
        prefix: String,
        ignore_case: bool,
    },
}

impl Expr {
    pub fn negated_if(self, negated: bool) -> Self {
        if negated { Self::Not(Box::new(self)) } else { self }
    }

    /// `outcome` for every value of the column, and null for its nulls.
    pub fn unless_null(column: usize, outcome: bool) -> Self {
        Self::And(vec![Self::IsNull(column), Self::Constant(None)]).negated_if(outcome)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
}

impl Op {
    pub fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Eq => ordering.is_eq(),
            Self::NotEq => ordering.is_ne(),
            Self::Lt => ordering.is_lt(),
            Self::LtEq => ordering.is_le(),
            Self::Gt => ordering.is_gt(),
            Self::GtEq => ordering.is_ge(),
        }
    }

    /// The same comparison with its sides exchanged.
    pub fn flipped(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::LtEq => Self::GtEq,
            Self::Gt => Self::Lt,
            Self::GtEq => Self::LtEq,
            symmetric => symmetric,
        }
    }
}

/// SQL has one zero and one NaN, which is greater than every number.
pub(crate) fn canonical(float: f64) -> f64 {
    if float.is_nan() { f64::NAN } else { float + 0.0 }
}
