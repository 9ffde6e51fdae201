//! Cuts a row group into slices at page boundaries, so that threads share it and memory does not follow its size.

use std::ops::Range;

use parquet::{
    basic::Type as PhysicalType,
    file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData},
};
use scanfleet_protocol::{FileRole, Tuning};
use scanfleet_storage::Location;

use crate::read::Request;

/// Decoded bytes. Small slices stay in the processor's cache, but each costs a store several requests.
const LOCAL_SLICE_BYTES: u64 = 8 << 20;
const REMOTE_SLICE_BYTES: u64 = 32 << 20;
/// Columns' pages do not line up, so with fewer rows too many pages would be decoded by two slices.
const FEWEST_ROWS: u64 = 128 << 10;
/// Every slice reads the dictionaries again. They may add one part in this many.
const DICTIONARY_SHARE: u64 = 10;

/// Estimates for some columns of a row group.
pub struct Sizes {
    pub decoded_row_bytes: u64,
    stored_bytes: u64,
    dictionary_bytes: u64,
    rows: u64,
}

impl Sizes {
    pub fn of(group: &RowGroupMetaData, leaves: &[usize]) -> Self {
        let sum = |size: fn(&ColumnChunkMetaData) -> i64| {
            leaves.iter().fold(0u64, |sum, leaf| sum.saturating_add(size(group.column(*leaf)).max(0) as u64))
        };
        let rows = group.num_rows().max(1) as u64;
        Self {
            decoded_row_bytes: sum(decoded_bytes).div_ceil(rows).clamp(1, u32::MAX.into()),
            stored_bytes: sum(ColumnChunkMetaData::compressed_size).max(1),
            dictionary_bytes: sum(|column| {
                column
                    .dictionary_page_offset()
                    .filter(|at| *at > 0)
                    .map_or(0, |at| column.data_page_offset().saturating_sub(at))
            }),
            rows,
        }
    }

    pub fn stored_bytes_of(&self, rows: u64) -> u64 {
        self.stored_bytes.div_ceil(self.rows).saturating_mul(rows)
    }
}

fn decoded_bytes(column: &ColumnChunkMetaData) -> i64 {
    let values = column.num_values();
    let plain = match column.column_type() {
        PhysicalType::BOOLEAN => values / 8,
        PhysicalType::INT32 | PhysicalType::FLOAT => values.saturating_mul(4),
        PhysicalType::INT64 | PhysicalType::INT96 | PhysicalType::DOUBLE => values.saturating_mul(8),
        PhysicalType::FIXED_LEN_BYTE_ARRAY => values.saturating_mul(column.column_descr().type_length().max(16).into()),
        PhysicalType::BYTE_ARRAY => {
            // Older writers do not say what a dictionary expands to. The greatest value hints at it.
            let sample = column.statistics().and_then(|statistics| statistics.max_bytes_opt()).map_or(64, <[u8]>::len);
            let guess = || values.saturating_mul(sample as i64);
            column.unencoded_byte_array_data_bytes().unwrap_or_else(guess).saturating_add(values.saturating_mul(4))
        }
    };
    plain.max(column.uncompressed_size())
}

/// Ranges of rows, counted from the start of the row group, that cover it.
pub fn cut(
    metadata: &ParquetMetaData,
    group: usize,
    leaves: &[usize],
    sizes: &Sizes,
    request: &Request,
    tuning: &Tuning,
) -> Vec<Range<u64>> {
    let index = metadata.page_index_for_row_group(group);
    let largest = leaves.iter().max_by_key(|leaf| metadata.row_group(group).column(**leaf).compressed_size());
    let pages = largest.and_then(|leaf| index.page_locations(*leaf)).map_or(&[][..], Vec::as_slice);
    let mut starts = vec![0];
    if pages.len() > 1 {
        let full = rows_per_slice(sizes, request).min(tuning.slice_rows() as u64);
        // A small limit is likely to be met in the first page.
        let mut wanted =
            request.limit.filter(|_| request.filter.is_none()).map_or(full, |limit| full.min(limit.saturating_mul(2)));
        for start in pages.iter().map(|page| page.first_row_index as u64) {
            if start >= starts[starts.len() - 1] + wanted.max(1) && start.saturating_add(wanted / 4) < sizes.rows {
                starts.push(start);
                wanted = full;
            }
        }
    }
    let ends = starts.iter().skip(1).chain([&sizes.rows]);
    starts.iter().zip(ends).map(|(start, end)| *start..*end).collect()
}

fn rows_per_slice(sizes: &Sizes, request: &Request) -> u64 {
    let worth_dictionaries =
        sizes.rows.saturating_mul(sizes.dictionary_bytes).saturating_mul(DICTIONARY_SHARE) / sizes.stored_bytes;
    let fewest = FEWEST_ROWS.max(worth_dictionaries);
    if request.role == FileRole::PositionDeletes {
        // Its paths stay in a dictionary, and small parts let a scan that stops early leave the rest unread.
        return fewest;
    }
    let bytes = if Location::is_remote(&request.task.file().url) { REMOTE_SLICE_BYTES } else { LOCAL_SLICE_BYTES };
    (bytes / sizes.decoded_row_bytes).max(fewest).min(request.budget / sizes.decoded_row_bytes)
}
