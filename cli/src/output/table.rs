//! Aligned columns for people. The first rows set the widths, so a long table streams.

use arrow::{
    array::RecordBatch,
    datatypes::Schema,
    error::ArrowError,
    util::display::{ArrayFormatter, FormatOptions},
};
use unicode_width::UnicodeWidthStr;

use super::text::flattened;
use crate::terminal::escape;

const ROWS_MEASURED: usize = 1000;
/// A wider value is printed whole, and does not widen its column.
const WIDEST: usize = 100;

pub struct Table {
    /// The header and the first rows, until the widths are known.
    waiting: Vec<Vec<String>>,
    widths: Vec<usize>,
    is_numeric: Vec<bool>,
    rows: usize,
}

pub fn grid(header: &[&str], rows: Vec<Vec<String>>) -> String {
    let mut table = Table::with_header(header.iter().map(|name| (*name, false)));
    table.waiting.extend(rows.into_iter().map(|row| row.iter().map(|cell| escape(cell).into()).collect()));
    table.release()
}

impl Table {
    pub fn new(schema: &Schema) -> Self {
        Self::with_header(schema.fields().iter().map(|field| (field.name().as_str(), field.data_type().is_numeric())))
    }

    fn with_header<'a>(columns: impl Iterator<Item = (&'a str, bool)>) -> Self {
        let (header, is_numeric) = columns.map(|(name, is_numeric)| (escape(name).into(), is_numeric)).unzip();
        Self { waiting: vec![header], widths: Vec::new(), is_numeric, rows: 0 }
    }

    /// The text that can be printed now.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<String, ArrowError> {
        let (batch, options) = (flattened(batch)?, FormatOptions::new().with_null("null"));
        let formatters = batch
            .columns()
            .iter()
            .map(|column| ArrayFormatter::try_new(column, &options))
            .collect::<Result<Vec<_>, _>>()?;
        let cells = |row| formatters.iter().map(|column| escape(&column.value(row).to_string()).into()).collect();
        self.waiting.extend((0..batch.num_rows()).map(cells));
        self.rows += batch.num_rows();
        Ok(if self.rows < ROWS_MEASURED { String::new() } else { self.release() })
    }

    pub fn end(mut self, is_complete: bool) -> String {
        match (is_complete, self.rows) {
            (true, 1) => self.release() + "(1 row)\n",
            (true, rows) => format!("{}({rows} rows)\n", self.release()),
            (false, 0) => String::new(),
            (false, _) => self.release(),
        }
    }

    fn release(&mut self) -> String {
        let mut rows = std::mem::take(&mut self.waiting);
        if self.widths.is_empty() && !rows.is_empty() {
            let width = |column: usize| {
                rows.iter().take(ROWS_MEASURED).map(|row| row[column].width().min(WIDEST)).max().unwrap_or(0)
            };
            self.widths = (0..self.is_numeric.len()).map(width).collect();
            rows.insert(1, self.widths.iter().map(|width| "-".repeat(*width)).collect());
        }
        let mut text = String::new();
        for row in rows {
            for (column, cell) in row.iter().enumerate() {
                let (padding, is_last) = (self.widths[column].saturating_sub(cell.width()), column + 1 == row.len());
                let (before, after) = if self.is_numeric[column] { (padding, 0) } else { (0, padding) };
                text.extend(std::iter::repeat_n(' ', before));
                text.push_str(cell);
                text.extend(std::iter::repeat_n(' ', if is_last { 0 } else { after + 2 }));
            }
            text.push('\n');
        }
        text
    }
}
