//! A row group's pages: which bytes hold them, and their contents once those are fetched.

use std::{cell::RefCell, ops::Range, sync::Arc};

use arrow::buffer::BooleanBuffer;
use bytes::{Buf, Bytes, buf::Reader};
use parquet::{
    arrow::arrow_reader::RowSelection,
    basic::CompressionCodec,
    column::page::{Page, PageMetadata, PageReader},
    errors::{ParquetError, Result},
    file::{
        metadata::{ParquetMetaData, RowGroupMetaData},
        page_index::offset_index::PageLocation,
        reader::{ChunkReader, Length},
        serialized_reader::SerializedPageReader,
    },
};
use scanfleet_storage::Span;
use zstd::zstd_safe::{DCtx, decompress_bound, get_error_name};

use crate::rows::Rows;

thread_local! {
    /// parquet makes a context for each column chunk. Each asks the processor for its features, which traps in a
    /// virtual machine and costs more than a small chunk does.
    static ZSTD: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// A row group, and the bytes of it that have been fetched. Rows are counted from its start.
#[derive(Clone)]
pub struct Group {
    pub file: Arc<ParquetMetaData>,
    pub index: usize,
    pub fetched: Arc<Fetched>,
}

impl Group {
    pub fn metadata(&self) -> &RowGroupMetaData {
        self.file.row_group(self.index)
    }

    pub fn rows(&self) -> usize {
        self.metadata().num_rows() as usize
    }

    fn locations(&self, leaf: usize) -> Option<&Vec<PageLocation>> {
        self.file.page_index()?.page_locations(self.index, leaf).filter(|pages| !pages.is_empty())
    }

    /// `None` for every row.
    pub fn selection(&self, rows: &Rows) -> Option<RowSelection> {
        match rows.count() {
            count if count == self.rows() => None,
            count if count == rows.bits.len() => {
                let range = rows.start as usize..rows.end() as usize;
                Some(RowSelection::from_consecutive_ranges(std::iter::once(range), self.rows()))
            }
            _ => Some(RowSelection::from_boolean_buffer(self.bits(rows))),
        }
    }

    /// A bit for each row of the row group.
    pub fn bits(&self, rows: &Rows) -> BooleanBuffer {
        Rows::concat(0..self.rows() as u64, std::slice::from_ref(rows)).bits
    }

    /// What remains to be fetched to decode these rows of these columns.
    pub fn missing(&self, leaves: impl Iterator<Item = usize>, rows: &Rows) -> Vec<Range<u64>> {
        let (selection, mut ranges) = (self.selection(rows), Vec::new());
        for leaf in leaves {
            let (start, length) = self.metadata().column(leaf).byte_range();
            match selection.as_ref().zip(self.locations(leaf)) {
                None => ranges.push(start..start + length),
                Some((selection, pages)) => {
                    let dictionary = start..pages[0].offset as u64;
                    ranges.extend(selection.scan_ranges(pages).into_iter().chain([dictionary]));
                }
            }
        }
        ranges.retain(|range| !range.is_empty() && self.fetched.end_of_span_at(range.start) < range.end);
        ranges
    }

    pub fn pages(&self, leaf: usize) -> Result<Pages> {
        let mut chunk = self.metadata().column(leaf).clone();
        let is_zstd = chunk.compression_codec() == CompressionCodec::ZSTD;
        if is_zstd {
            // Told that the chunk is not compressed, parquet hands over its pages as they are stored.
            chunk = chunk.into_builder().set_compression_codec(CompressionCodec::UNCOMPRESSED).build()?;
        }
        let stored =
            SerializedPageReader::new(self.fetched.clone(), &chunk, self.rows(), self.locations(leaf).cloned());
        Ok(Pages { stored: stored?, is_zstd })
    }
}

/// Spans of one file, which may overlap.
#[derive(Clone, Default)]
pub struct Fetched {
    pub spans: Vec<Span>,
    pub is_whole_file: bool,
}

impl Fetched {
    fn span_at(&self, start: u64) -> Option<&Span> {
        self.spans.iter().filter(|span| span.range().contains(&start)).max_by_key(|span| span.range().end)
    }

    fn end_of_span_at(&self, start: u64) -> u64 {
        self.span_at(start).map_or(start, |span| span.range().end)
    }

    fn bytes_from(&self, start: u64) -> Bytes {
        self.span_at(start).map_or_else(Bytes::new, |span| span.bytes.slice((start - span.offset) as usize..))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.spans.iter().map(|span| span.range().end).max().unwrap_or(0)
    }
}

impl ChunkReader for Fetched {
    type T = Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(self.bytes_from(start).reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let bytes = Some(self.bytes_from(start)).filter(|bytes| bytes.len() >= length);
        Ok(bytes.ok_or_else(|| ParquetError::EOF("a page runs past its column".into()))?.slice(..length))
    }
}

pub struct Pages {
    stored: SerializedPageReader<Fetched>,
    is_zstd: bool,
}

/// The first `plain` bytes are not compressed.
fn decompress(page: &mut Bytes, plain: usize) -> Result<()> {
    let Some((levels, compressed)) = page.split_at_checked(plain).filter(|(_, compressed)| !compressed.is_empty())
    else {
        return Ok(());
    };
    let failed = |code| ParquetError::General(format!("cannot decompress a page: {}", get_error_name(code)));
    // The format gives a page's size 31 bits.
    let mut values = Vec::with_capacity(decompress_bound(compressed).map_err(failed)?.min(i32::MAX as u64) as usize);
    ZSTD.with_borrow_mut(|context| context.decompress(&mut values, compressed)).map_err(failed)?;
    *page = if levels.is_empty() { values } else { [levels, &values].concat() }.into();
    Ok(())
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.stored.get_next_page()?;
        match page.as_mut().filter(|_| self.is_zstd) {
            Some(Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) => decompress(buf, 0)?,
            Some(Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, is_compressed: true, .. }) => {
                decompress(buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)?;
            }
            Some(Page::DataPageV2 { .. }) | None => {}
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.stored.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.stored.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.stored.at_record_boundary()
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
