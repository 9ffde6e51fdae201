//! Parquet files, through the push decoder: it names the bytes that it needs, and waits on no thread.

use std::{ops::Range, sync::Arc};

use arrow::{
    buffer::BooleanBuffer,
    datatypes::{DataType, Field, Fields, Schema, TimeUnit},
};
use futures::StreamExt;
use parquet::{
    DecodeResult,
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowGroupSelection, RowSelection, RowSelectionPolicy},
        push_decoder::ParquetPushDecoderBuilder,
    },
    basic::Type as PhysicalType,
};
use quick_cache::{Weighter, sync::Cache};
use scanfleet_codec::footer::Footer;
use scanfleet_predicate::Bounds;
use scanfleet_protocol::{
    Error, Result,
    column::{children, map_children},
};
use scanfleet_storage::Span;

use super::{
    Columns, Origin, RawBatches, Request, SMALL_FILE_BYTES, Slice, Slices, Source,
    projection::Projection,
    slicing::{self, Sizes},
    small::SmallGroup,
    statistics::{self, Pruner},
};
use crate::{Resources, rows::Rows};

/// Where kept and skipped rows alternate more often than this, decoding all and masking is faster than skipping.
const SHORT_RUN: usize = 32;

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
            index,
            range: range.clone(),
            whole: whole.clone(),
            fetched: Vec::new(),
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
    index: usize,
    /// The positions of the whole row group.
    range: Range<u64>,
    whole: Option<Span>,
    fetched: Vec<Span>,
}

impl ParquetSlice {
    pub fn is_in_memory(&self) -> bool {
        self.whole.is_some()
    }

    pub fn projection(&self, columns: &Columns) -> Result<Arc<Projection>> {
        columns.projection(self.footer.schema().fields())
    }

    pub fn row_bytes(&self, columns: &Columns) -> Result<u64> {
        let leaves: Vec<_> = self.projection(columns)?.leaves.iter().map(|(leaf, _)| *leaf).collect();
        Ok(Sizes::of(self.footer.metadata().row_group(self.index), &leaves).decoded_row_bytes)
    }

    pub fn bounds(&self, columns: &Columns, rows: Range<u64>) -> Result<Bounds> {
        let Some((leaf, field)) = self.projection(columns)?.leaf(0) else { return Ok(Bounds::default()) };
        let rows = rows.start - self.range.start..rows.end - self.range.start;
        Ok(statistics::text_bounds(self.footer.metadata(), self.index, leaf, &field, rows))
    }

    pub async fn read(
        &mut self,
        origin: &Origin,
        columns: &Columns,
        rows: &Rows,
        batch_rows: usize,
    ) -> Result<RawBatches> {
        let projection = self.projection(columns)?;
        let leaves =
            ProjectionMask::leaves(self.footer.parquet_schema(), projection.leaves.iter().map(|(leaf, _)| *leaf));
        let hints = self.hints(&projection);
        let in_memory = self.whole.as_ref().map(|whole| SmallGroup {
            file: &whole.bytes,
            metadata: self.footer.metadata(),
            index: self.index,
        });
        if let Some(small) =
            in_memory.filter(|group| group.suits(projection.leaves.iter().map(|(leaf, _)| *leaf), batch_rows))
        {
            return small.read(leaves, hints.as_ref(), self.in_row_group(rows)).map_err(Error::data);
        }
        let with_hints = |fields| {
            ArrowReaderMetadata::try_new(
                self.footer.metadata().clone(),
                ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields))),
            )
        };
        let footer = hints.map_or_else(|| Ok(self.footer.clone()), with_hints).map_err(Error::data)?;
        let (count, length) = (rows.count(), rows.bits.len());
        let is_masked = count < length && rows.runs() * SHORT_RUN > length;
        // A masked batch decodes the skipped rows too.
        let batch_rows = if is_masked { (batch_rows * count).div_ceil(length) } else { batch_rows };
        let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(footer)
            .with_projection(leaves)
            .with_batch_size(batch_rows.min(count).max(1))
            .with_row_selection_policy(if is_masked { RowSelectionPolicy::Mask } else { RowSelectionPolicy::Selectors })
            .with_row_group_selections(vec![RowGroupSelection::new(self.index, self.selection(rows, count))])
            .build()
            .map_err(Error::data)?;
        let mut spans: Vec<Span> = self.whole.iter().chain(&self.fetched).cloned().collect();
        loop {
            for span in spans {
                decoder.push_range(span.range(), span.bytes).map_err(Error::data)?;
            }
            spans = match decoder.try_next_reader().map_err(Error::data)? {
                DecodeResult::Data(reader) => return Ok(Box::new(reader.map(|batch| Ok(batch?)))),
                DecodeResult::Finished => return Ok(Box::new(std::iter::empty())),
                DecodeResult::NeedsData(ranges) => origin.fetch(ranges).await?,
            };
            if spans.is_empty() {
                return Err(Error::data("the footer gives a column no bytes"));
            }
            self.fetched.extend(spans.iter().cloned());
        }
    }

    /// Parquet counts from the start of the row group, and `rows` from the start of the file.
    fn in_row_group(&self, rows: &Rows) -> BooleanBuffer {
        Rows::concat(self.range.clone(), std::slice::from_ref(rows)).bits
    }
    fn selection(&self, rows: &Rows, count: usize) -> Option<RowSelection> {
        let (offset, total) = ((rows.start - self.range.start) as usize, (self.range.end - self.range.start) as usize);
        match count {
            _ if count == total => None,
            _ if count == rows.bits.len() => {
                Some(RowSelection::from_consecutive_ranges(std::iter::once(offset..offset + count), total))
            }
            _ => Some(RowSelection::from_boolean_buffer(self.in_row_group(rows))),
        }
    }

    /// Asks the decoder for a wanted type where a cast would be too late: INT96 overflows nanoseconds, and
    /// a dictionary would be expanded first.
    fn hints(&self, projection: &Projection) -> Option<Fields> {
        let is_int96 = |leaf: usize| self.footer.parquet_schema().column(leaf).physical_type() == PhysicalType::INT96;
        let hint = |(leaf, wanted): &(usize, DataType)| match wanted {
            DataType::Dictionary(..) => Some((*leaf, wanted.clone())),
            DataType::Timestamp(unit, _) if *unit != TimeUnit::Nanosecond && is_int96(*leaf) => {
                Some((*leaf, DataType::Timestamp(*unit, None)))
            }
            _ => None,
        };
        let hints: Vec<_> = projection.leaves.iter().filter_map(hint).collect();
        let (stored, mut next_leaf) = (self.footer.schema().fields(), 0);
        (!hints.is_empty()).then(|| stored.iter().map(|field| with_hints(field, &hints, &mut next_leaf)).collect())
    }
}

fn with_hints(field: &Field, hints: &[(usize, DataType)], next_leaf: &mut usize) -> Field {
    if !children(field.data_type()).is_empty() {
        return map_children(field, |child| with_hints(child, hints, next_leaf));
    }
    let hint = hints.iter().find(|(leaf, _)| leaf == next_leaf);
    *next_leaf += 1;
    field.clone().with_data_type(hint.map_or(field.data_type(), |(_, hint)| hint).clone())
}
