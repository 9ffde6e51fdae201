//! Parquet files. A slice's bytes are fetched before it is decoded, so that no thread waits for them.

mod decoder;
mod flat;
mod general;
mod pages;
mod slicing;
mod statistics;
#[cfg(test)]
mod tests;

use std::{ops::Range, sync::Arc};

use futures::StreamExt;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use quick_cache::{Weighter, sync::Cache};
use scanfleet_codec::footer::Footer;
use scanfleet_predicate::Bounds;
use scanfleet_protocol::{Error, Result};
use scanfleet_storage::Span;

use self::{
    decoder::Decoder,
    pages::{Fetched, Group},
    slicing::Sizes,
    statistics::Pruner,
};
use super::{Columns, Origin, RawBatches, Request, SMALL_FILE_BYTES, Slice, Slices, Source, projection::Projection};
use crate::{Resources, rows::Rows};

/// The metadata of files that are too large to fetch whole.
pub struct Footers(Cache<(u64, u64), ArrowReaderMetadata, ByMemory>);

#[derive(Clone)]
struct ByMemory;

impl Weighter<(u64, u64), ArrowReaderMetadata> for ByMemory {
    fn weight(&self, _: &(u64, u64), footer: &ArrowReaderMetadata) -> u64 {
        (footer.metadata().memory_size() + footer.schema().fields().size()) as u64
    }
}

impl Footers {
    pub fn new(bytes: u64) -> Self {
        Self(Cache::with_weighter(1024, bytes, ByMemory))
    }

    /// Also returns the whole file, if it is small.
    async fn get(&self, origin: &Origin, filtered: bool) -> Result<(ArrowReaderMetadata, Option<Span>)> {
        let key = (origin.files.cache_scope(), origin.file.digest());
        if let Some(footer) = self.0.get(&key) {
            return Ok((footer, None));
        }
        let page_index =
            filtered || origin.file.size > SMALL_FILE_BYTES || origin.file.rows.is_none_or(|rows| rows > 4096);
        let (footer, spans) = Footer::read(&origin.files, &origin.file, SMALL_FILE_BYTES, page_index).await?;
        origin.record(&spans);
        // A writer's Arrow schema asks for encodings, such as dictionaries, that a result does not have.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata = ArrowReaderMetadata::try_new(footer.metadata, options).map_err(Error::data)?;
        let whole = spans.into_iter().find(|span| span.range() == (0..footer.size));
        if whole.is_none() {
            self.0.insert(key, metadata.clone());
        }
        Ok((metadata, whole))
    }
}

pub async fn slices(worker: &Resources, origin: &Arc<Origin>, request: &Request<'_>) -> Result<Slices> {
    let (footer, whole) = worker.footers.get(origin, request.filter.is_some()).await?;
    let groups = footer.metadata().row_groups();
    origin.check_rows(groups.iter().fold(0, |sum, group| sum.saturating_add(group.num_rows() as u64)))?;
    let (fields, tuning) = (footer.schema().fields(), &worker.options.tuning);
    let mut leaves = Vec::new();
    for columns in request.columns {
        leaves.extend(columns.projection(fields)?.leaves.iter().map(|(leaf, _)| *leaf));
    }
    let pruner = request.filter.map(|filter| Pruner::new(filter, request, &footer)).transpose()?;

    let fetched = Arc::new(Fetched { is_whole_file: whole.is_some(), spans: whole.into_iter().collect() });
    let (mut slices, mut end, mut task_rows) = (Vec::new(), 0, 0);
    for (index, group) in groups.iter().enumerate() {
        let range = end..end + group.num_rows() as u64;
        end = range.end;
        let offset = group.columns().first().map_or(0, |column| column.byte_range().0);
        if offset < request.task.start || request.task.end.is_some_and(|end| offset >= end) {
            continue;
        }
        task_rows += range.end - range.start;
        if range.end <= request.first_row || range.is_empty() {
            continue;
        }
        let candidates = pruner.as_ref().map(|pruner| pruner.candidates(index, range.clone()));
        let sizes = Sizes::of(group, &leaves);
        let source = ParquetSlice {
            footer: footer.clone(),
            group: Group { file: footer.metadata().clone(), index, fetched: fetched.clone() },
            first_row: range.start,
        };
        for part in slicing::cut(footer.metadata(), index, &leaves, &sizes, request, tuning) {
            let part = (range.start + part.start).max(request.first_row)..range.start + part.end;
            let Some(rows) = statistics::select(part, candidates.as_deref()) else { continue };
            slices.push(Slice {
                source: Source::Parquet(source.clone()),
                decoded_row_bytes: sizes.decoded_row_bytes,
                stored_bytes: sizes.stored_bytes_of(rows.bits.len() as u64),
                ..Slice::new(origin, rows, tuning)
            });
        }
    }
    Ok(futures::stream::iter(slices).map(move |slice| Ok(Slice { task_rows: Some(task_rows), ..slice })).boxed())
}

/// A row group, and the bytes of it that one slice has.
#[derive(Clone)]
pub struct ParquetSlice {
    footer: ArrowReaderMetadata,
    group: Group,
    /// The position of the row group's first row.
    first_row: u64,
}

impl ParquetSlice {
    pub fn is_in_memory(&self) -> bool {
        self.group.fetched.is_whole_file
    }

    pub fn projection(&self, columns: &Columns) -> Result<Arc<Projection>> {
        columns.projection(self.footer.schema().fields())
    }

    pub fn row_bytes(&self, columns: &Columns) -> Result<u64> {
        let leaves: Vec<_> = self.projection(columns)?.leaves.iter().map(|(leaf, _)| *leaf).collect();
        Ok(Sizes::of(self.group.metadata(), &leaves).decoded_row_bytes)
    }

    pub fn bounds(&self, columns: &Columns, rows: Range<u64>) -> Result<Bounds> {
        let Some((leaf, field)) = self.projection(columns)?.leaf(0) else { return Ok(Bounds::default()) };
        let rows = rows.start - self.first_row..rows.end - self.first_row;
        Ok(statistics::text_bounds(self.footer.metadata(), self.group.index, leaf, &field, rows))
    }

    pub async fn fetch(&mut self, origin: &Origin, projection: &Projection, rows: &Rows) -> Result<()> {
        if self.is_in_memory() {
            return Ok(());
        }
        let missing = self.group.missing(projection.leaves.iter().map(|(leaf, _)| *leaf), &self.in_group(rows));
        if !missing.is_empty() {
            let spans = origin.fetch(missing).await?;
            Arc::make_mut(&mut self.group.fetched).spans.extend(spans);
        }
        Ok(())
    }

    /// Decodes what has been fetched.
    pub fn read(&self, projection: Arc<Projection>, rows: &Rows, batch_rows: usize) -> Result<RawBatches> {
        let (footer, group) = (self.footer.clone(), self.group.clone());
        Ok(Box::new(Decoder::new(footer, group, projection, self.in_group(rows), batch_rows)?))
    }

    fn in_group(&self, rows: &Rows) -> Rows {
        Rows { start: rows.start - self.first_row, bits: rows.bits.clone() }
    }
}
