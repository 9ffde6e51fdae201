//! Shares a slice's columns between the flat decoder and the general one, and joins their batches.

use std::sync::Arc;

use arrow::array::ArrayRef;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use scanfleet_protocol::{Error, ErrorKind, Result};

use super::{flat::FlatColumn, general, pages::Group};
use crate::{
    read::{RawBatches, projection::Projection, wrong_length},
    rows::Rows,
};

pub struct Decoder {
    footer: ArrowReaderMetadata,
    group: Group,
    projection: Arc<Projection>,
    /// Those still to come, and their number.
    rows: Rows,
    left: usize,
    batch_rows: usize,
    /// For each top-level column that is read. `others` has the rest, in the same order.
    flat: Vec<Option<FlatColumn>>,
    others: Option<RawBatches>,
}

impl Decoder {
    /// The pages that hold `rows` must have been fetched.
    pub fn new(
        footer: ArrowReaderMetadata,
        group: Group,
        projection: Arc<Projection>,
        rows: Rows,
        batch_rows: usize,
    ) -> Result<Self> {
        let mut flat: Vec<Option<FlatColumn>> = projection.roots.iter().map(|_| None).collect();
        let mut others = Vec::new();
        for (leaf, wanted) in &projection.leaves {
            let root = footer.parquet_schema().get_column_root_idx(*leaf);
            let stored = footer.schema().field(root).data_type();
            match (FlatColumn::new(&group, *leaf, stored, wanted)?, projection.roots.binary_search(&root)) {
                (Some(column), Ok(index)) => flat[index] = Some(column),
                _ => others.push((*leaf, wanted.clone())),
            }
        }
        let others = (!others.is_empty()).then(|| general::read(&footer, &group, &others, &rows, batch_rows));
        let others = others.transpose().map_err(Error::data)?;
        Ok(Self { footer, group, projection, left: rows.count(), rows, batch_rows, flat, others })
    }

    fn next_batch(&mut self) -> Result<Vec<ArrayRef>> {
        let others = self.others.as_mut().and_then(Iterator::next).transpose()?.unwrap_or_default();
        let count = others.first().map_or(self.batch_rows, |column| column.len()).min(self.left);
        let (mut rest, mut others) = (self.rows.clone(), others.into_iter());
        let rows = rest.split_front(count);
        let column = |flat: &mut Option<FlatColumn>| match flat {
            Some(flat) => flat.read(&rows),
            None => others.next().ok_or_else(wrong_length),
        };
        let columns = self.flat.iter_mut().map(column).collect::<Result<_>>()?;
        (self.rows, self.left) = (rest, self.left - count);
        Ok(columns)
    }

    /// Parquet.Net and parquet-go list the same few encodings in every footer, whichever their pages have.
    fn go_on_without_flat_columns(&mut self) -> Result<Vec<ArrayRef>> {
        let all = general::read(&self.footer, &self.group, &self.projection.leaves, &self.rows, self.batch_rows);
        self.others = Some(all.map_err(Error::data)?);
        self.flat.fill_with(|| None);
        self.next_batch()
    }
}

impl Iterator for Decoder {
    type Item = Result<Vec<ArrayRef>>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.left > 0).then(|| match self.next_batch() {
            Err(error) if error.kind == ErrorKind::Unsupported => self.go_on_without_flat_columns(),
            batch => batch,
        })
    }
}
