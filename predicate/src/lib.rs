//! SQL filters: bound to a table's columns, evaluated on batches, and tested against statistics.

mod bind;
mod evaluate;
mod expr;
mod literal;
mod names;
mod parse;
mod prune;
mod select;
mod set;
#[cfg(test)]
mod tests;

use arrow::{array::ArrayRef, buffer::BooleanBuffer, datatypes::FieldRef};
pub use literal::{parse_time, parse_value};
pub use names::select_column;
pub use prune::{Bounds, Verdict};
use scanfleet_protocol::{Result, column::Column};
pub use select::parse_select;

#[derive(Debug)]
pub struct Predicate {
    root: expr::Expr,
    columns: Vec<Column>,
}

impl Predicate {
    /// Parses `sql` and resolves its names among `fields`.
    pub fn bind(sql: &str, fields: &[FieldRef]) -> Result<Self> {
        let mut binder = bind::Binder { sql, fields, columns: Vec::new() };
        let root = binder.condition(&parse::parse(sql)?)?;
        Ok(Self { root, columns: binder.columns })
    }

    /// The columns that the filter reads. The other methods take one input for each, in this order.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The rows for which the filter is true, and not false or null.
    pub fn evaluate(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        Ok(evaluate::is_true(&evaluate::evaluate(&self.root, columns, rows)?))
    }

    /// What the filter makes of any rows that lie within these bounds.
    pub fn prune(&self, bounds: &[Bounds]) -> Verdict {
        prune::verdict(&self.root, bounds)
    }
}
