//! Decodes columns of any type and encoding, with the parquet crate.

use std::sync::Arc;

use arrow::{
    array::BooleanArray,
    compute::filter_record_batch,
    datatypes::{DataType, Field, Fields, Schema, TimeUnit},
};
use parquet::{
    DecodeResult,
    arrow::{
        ProjectionMask,
        arrow_reader::{
            ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, RowGroupSelection, RowGroups,
            RowSelectionPolicy,
        },
        parquet_to_arrow_field_levels,
        push_decoder::ParquetPushDecoderBuilder,
    },
    basic::Type as PhysicalType,
    column::page::{PageIterator, PageReader},
    errors::{ParquetError, Result},
    file::metadata::{ParquetMetaData, RowGroupMetaData},
};
use scanfleet_protocol::column::{children, map_children};

use super::{
    RawBatches,
    pages::{Group, Pages},
};
use crate::rows::Rows;

/// Where kept and skipped rows alternate more often than this, decoding all and masking is faster than skipping.
const SHORT_RUN: usize = 32;
/// Beyond this, decoding a row group outweighs setting up parquet's decoder.
const SMALL_GROUP_BYTES: i64 = 4 << 20;

/// `leaves` are the primitive columns to read, each with the type that is wanted of it.
pub fn read(
    footer: &ArrowReaderMetadata,
    group: &Group,
    leaves: &[(usize, DataType)],
    rows: &Rows,
    batch_rows: usize,
) -> Result<RawBatches> {
    let mask = ProjectionMask::leaves(footer.parquet_schema(), leaves.iter().map(|(leaf, _)| *leaf));
    let hints = hints(footer, leaves);
    let is_small = group.rows() <= batch_rows && group.metadata().total_byte_size() <= SMALL_GROUP_BYTES;
    if is_small && group.fetched.is_whole_file {
        let levels = parquet_to_arrow_field_levels(footer.parquet_schema(), mask, hints.as_ref())?;
        let reader = ParquetRecordBatchReader::try_new_with_row_groups(&levels, group, group.rows(), None)?;
        let keep = BooleanArray::new(group.bits(rows), None);
        return Ok(Box::new(reader.take(1).map(move |batch| Ok(filter_record_batch(&batch?, &keep)?.into_parts().1))));
    }

    let with_hints = |fields| {
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        ArrowReaderMetadata::try_new(group.file.clone(), options)
    };
    let (count, length) = (rows.count(), rows.bits.len());
    let is_masked = count < length && rows.runs() * SHORT_RUN > length;
    // A masked batch decodes the skipped rows too.
    let batch_rows = if is_masked { (batch_rows * count).div_ceil(length) } else { batch_rows };
    let mut decoder =
        ParquetPushDecoderBuilder::new_with_metadata(hints.map_or_else(|| Ok(footer.clone()), with_hints)?)
            .with_projection(mask)
            .with_batch_size(batch_rows.min(count).max(1))
            .with_row_selection_policy(if is_masked { RowSelectionPolicy::Mask } else { RowSelectionPolicy::Selectors })
            .with_row_group_selections(vec![RowGroupSelection::new(group.index, group.selection(rows))])
            .build()?;
    for span in &group.fetched.spans {
        decoder.push_range(span.range(), span.bytes.clone())?;
    }
    match decoder.try_next_reader()? {
        DecodeResult::Data(reader) => Ok(Box::new(reader.map(|batch| Ok(batch?.into_parts().1)))),
        DecodeResult::Finished => Ok(Box::new(std::iter::empty())),
        DecodeResult::NeedsData(_) => Err(ParquetError::General("the footer gives a column no bytes".into())),
    }
}

/// Asks the decoder for a wanted type where a cast would be too late: INT96 overflows nanoseconds, and
/// a dictionary would be expanded first.
fn hints(footer: &ArrowReaderMetadata, leaves: &[(usize, DataType)]) -> Option<Fields> {
    let is_int96 = |leaf: usize| footer.parquet_schema().column(leaf).physical_type() == PhysicalType::INT96;
    let hint = |(leaf, wanted): &(usize, DataType)| match wanted {
        DataType::Dictionary(..) => Some((*leaf, wanted.clone())),
        DataType::Timestamp(unit, _) if *unit != TimeUnit::Nanosecond && is_int96(*leaf) => {
            Some((*leaf, DataType::Timestamp(*unit, None)))
        }
        _ => None,
    };
    let hints: Vec<_> = leaves.iter().filter_map(hint).collect();
    let (stored, mut next_leaf) = (footer.schema().fields(), 0);
    (!hints.is_empty()).then(|| stored.iter().map(|field| with_hints(field, &hints, &mut next_leaf)).collect())
}

fn with_hints(field: &Field, hints: &[(usize, DataType)], next_leaf: &mut usize) -> Field {
    if !children(field.data_type()).is_empty() {
        return map_children(field, |child| with_hints(child, hints, next_leaf));
    }
    let hint = hints.iter().find(|(leaf, _)| leaf == next_leaf);
    *next_leaf += 1;
    field.clone().with_data_type(hint.map_or(field.data_type(), |(_, hint)| hint).clone())
}

impl RowGroups for Group {
    fn num_rows(&self) -> usize {
        self.rows()
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(OneChunk(Some(self.pages(leaf)?))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(Group::metadata(self)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.file
    }
}

struct OneChunk(Option<Pages>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

impl PageIterator for OneChunk {}
