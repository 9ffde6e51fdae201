//! The one pruner. Manifests, partitions, files, row groups and pages all describe themselves as [`Bounds`].

use std::{cmp::Ordering, sync::Arc};

use scanfleet_protocol::Value;

use crate::expr::{Expr, Op, canonical};

/// How many values of an `IN` list are tried against a sieve before the answer is "maybe".
const SIEVED_VALUES: usize = 1000;

type Sieve = Arc<dyn Fn(&Value) -> bool + Send + Sync>;

/// What is known of one column in some set of rows. The default knows nothing.
#[derive(Clone)]
pub struct Bounds {
    /// The bounds leave out nulls and NaNs, and need not be values that occur.
    pub lower: Option<Value>,
    pub upper: Option<Value>,
    pub may_have_null: bool,
    /// Matters for floating-point columns only.
    pub may_have_nan: bool,
    /// False when every row is null or NaN.
    pub may_have_value: bool,
    /// Says whether a value can occur, where a range cannot: a hash bucket.
    pub sieve: Option<Sieve>,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { lower: None, upper: None, may_have_null: true, may_have_nan: true, may_have_value: true, sieve: None }
    }
}

impl Bounds {
    /// Bounds as a writer stated them. Impossible ones count as absent.
    pub fn between(lower: Option<Value>, upper: Option<Value>) -> Self {
        let (lower, upper) = (lower.map(sql_value), upper.map(sql_value));
        let is_nan = |bound: &Option<Value>| matches!(bound, Some(Value::Float(float)) if float.is_nan());
        if is_nan(&lower) || is_nan(&upper) || (upper.is_some() && lower > upper) {
            return Self::default();
        }
        Self { lower, upper, ..Self::default() }
    }

    /// Every row has this value.
    pub fn constant(value: Option<Value>) -> Self {
        let nothing = Self { may_have_null: false, may_have_nan: false, may_have_value: false, ..Self::default() };
        match value.map(sql_value) {
            None => Self { may_have_null: true, ..nothing },
            Some(Value::Float(float)) if float.is_nan() => Self { may_have_nan: true, ..nothing },
            value => Self { lower: value.clone(), upper: value, may_have_value: true, ..nothing },
        }
    }

    /// Adds what null and row counts tell.
    pub fn with_null_count(mut self, nulls: Option<u64>, rows: Option<u64>) -> Self {
        self.may_have_null &= nulls != Some(0);
        // Bounds prove that there are values, whatever the counts claim.
        if nulls.is_some() && nulls == rows && self.lower.is_none() {
            (self.may_have_value, self.may_have_nan) = (false, false);
        }
        self
    }

    /// What two descriptions of the same rows tell together.
    pub fn and(self, other: Self) -> Self {
        Self {
            lower: self.lower.max(other.lower),
            upper: self.upper.into_iter().chain(other.upper).min(),
            may_have_null: self.may_have_null && other.may_have_null,
            may_have_nan: self.may_have_nan && other.may_have_nan,
            may_have_value: self.may_have_value && other.may_have_value,
            sieve: self.sieve.or(other.sieve),
        }
    }

    /// Whether some value can be less than, equal to, or greater than `value`.
    fn may_be(&self, ordering: Ordering, value: &Value) -> bool {
        let (is_float, is_nan) = if let Value::Float(float) = value { (true, float.is_nan()) } else { (false, false) };
        let (lower, upper) = (self.lower.as_ref(), self.upper.as_ref());
        let a_nan_is = if is_nan { Ordering::Equal } else { Ordering::Greater };
        let a_value_may_be = match ordering {
            _ if is_nan => ordering.is_lt(),
            Ordering::Less => lower.is_none_or(|lower| lower < value),
            Ordering::Greater => upper.is_none_or(|upper| upper > value),
            Ordering::Equal => {
                lower.is_none_or(|lower| lower <= value)
                    && upper.is_none_or(|upper| upper >= value)
                    && self.sieve.as_ref().is_none_or(|sieve| sieve(value))
            }
        };
        (self.may_have_value && a_value_may_be) || (is_float && self.may_have_nan && a_nan_is == ordering)
    }

    fn may_differ_from(&self, value: &Value) -> bool {
        self.may_be(Ordering::Less, value) || self.may_be(Ordering::Greater, value)
    }
}

fn sql_value(value: Value) -> Value {
    if let Value::Float(float) = value { Value::Float(canonical(float)) } else { value }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    NoRow,
    SomeRows,
    EveryRow,
}

/// Which results an expression can have.
#[derive(Clone, Copy)]
struct Outcomes {
    yes: bool,
    no: bool,
    null: bool,
}

impl Outcomes {
    fn exactly(value: Option<bool>) -> Self {
        Self { yes: value == Some(true), no: value == Some(false), null: value.is_none() }
    }

    fn not(self) -> Self {
        Self { yes: self.no, no: self.yes, null: self.null }
    }

    fn and(self, other: Self) -> Self {
        let null = (self.null && (other.yes || other.null)) || (other.null && self.yes);
        Self { yes: self.yes && other.yes, no: self.no || other.no, null }
    }
}

pub(crate) fn verdict(expr: &Expr, bounds: &[Bounds]) -> Verdict {
    match outcomes(expr, bounds) {
        Outcomes { yes: false, .. } => Verdict::NoRow,
        Outcomes { no: false, null: false, .. } => Verdict::EveryRow,
        _ => Verdict::SomeRows,
    }
}

fn outcomes(expr: &Expr, all: &[Bounds]) -> Outcomes {
    let of = |expr| outcomes(expr, all);
    let always = Outcomes::exactly(Some(true));
    match expr {
        Expr::Constant(value) => Outcomes::exactly(*value),
        Expr::And(terms) => terms.iter().map(of).fold(always, Outcomes::and),
        Expr::Or(terms) => terms.iter().map(|term| of(term).not()).fold(always, Outcomes::and).not(),
        Expr::Not(inner) => of(inner).not(),
        Expr::IsTrue(inner) => {
            let inner = of(inner);
            Outcomes { yes: inner.yes, no: inner.no || inner.null, null: false }
        }
        Expr::IsNull(column) => {
            let bounds = &all[*column];
            Outcomes { yes: bounds.may_have_null, no: bounds.may_have_value || bounds.may_have_nan, null: false }
        }
        Expr::Compare { column, op, value, .. } => compare(&all[*column], *op, value),
        Expr::CompareColumns { .. } => Outcomes { yes: true, no: true, null: true },
        Expr::In { column, values } => in_list(&all[*column], &values.sorted),
        Expr::Like { column, prefix, .. } => {
            // No byte of UTF-8 is 0xff, so this is above everything that starts with the prefix.
            let past = Value::Bytes([prefix.as_bytes(), &[0xff]].concat().into());
            let bounds = &all[*column];
            let in_range = compare(bounds, Op::GtEq, &Value::text(prefix)).yes && compare(bounds, Op::Lt, &past).yes;
            Outcomes { yes: in_range, no: bounds.may_have_value, null: bounds.may_have_null }
        }
    }
}

fn compare(bounds: &Bounds, op: Op, value: &Value) -> Outcomes {
    let mut outcomes = Outcomes { yes: false, no: false, null: bounds.may_have_null };
    for ordering in [Ordering::Less, Ordering::Equal, Ordering::Greater] {
        if bounds.may_be(ordering, value) {
            outcomes.yes |= op.holds(ordering);
            outcomes.no |= !op.holds(ordering);
        }
    }
    outcomes
}

fn in_list(bounds: &Bounds, sorted: &[Value]) -> Outcomes {
    let first = bounds.lower.as_ref().map_or(0, |lower| sorted.partition_point(|value| value < lower));
    let end = bounds.upper.as_ref().map_or(sorted.len(), |upper| sorted.partition_point(|value| value <= upper));
    let in_range = sorted.get(first..end).unwrap_or_default();
    // A NaN sorts last, and lies outside any bounds.
    let mut candidates = in_range.iter().chain(sorted.last());
    Outcomes {
        yes: in_range.len() > SIEVED_VALUES || candidates.any(|value| bounds.may_be(Ordering::Equal, value)),
        no: in_range.first().or(sorted.first()).is_none_or(|value| bounds.may_differ_from(value)),
        null: bounds.may_have_null,
    }
}
