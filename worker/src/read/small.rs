//! Small zstd files that are in memory.
//!
//! parquet makes a zstd context for each column chunk. Each asks the processor for its features, which traps in a
//! virtual machine and costs more than a small chunk does. These readers share one context for each thread.

use std::{cell::RefCell, sync::Arc};

use arrow::{array::BooleanArray, buffer::BooleanBuffer, compute::filter_record_batch, datatypes::Fields};
use bytes::Bytes;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ParquetRecordBatchReader, RowGroups},
        parquet_to_arrow_field_levels,
    },
    basic::CompressionCodec,
    column::page::{Page, PageIterator, PageMetadata, PageReader},
    errors::{ParquetError, Result},
    file::{
        metadata::{ParquetMetaData, RowGroupMetaData},
        serialized_reader::SerializedPageReader,
    },
};
use zstd::zstd_safe::{DCtx, get_error_name, get_frame_content_size};

use super::RawBatches;

/// Beyond this, decoding outweighs making the contexts.
const MOST_CHUNK_BYTES: i64 = 1 << 20;

thread_local! {
    static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub struct SmallGroup<'a> {
    pub file: &'a Bytes,
    pub metadata: &'a ParquetMetaData,
    pub index: usize,
}

impl SmallGroup<'_> {
    fn group(&self) -> &RowGroupMetaData {
        self.metadata.row_group(self.index)
    }

    /// Whether these columns are small zstd chunks, and the row group is one batch.
    pub fn suits(&self, mut leaves: impl Iterator<Item = usize>, batch_rows: usize) -> bool {
        let is_small = |leaf| {
            let chunk = self.group().column(leaf);
            chunk.compression_codec() == CompressionCodec::ZSTD
                && (0..=MOST_CHUNK_BYTES).contains(&chunk.uncompressed_size())
        };
        self.num_rows() <= batch_rows && leaves.all(is_small)
    }

    /// `keep` has a bit for each row of the row group.
    pub fn read(&self, leaves: ProjectionMask, hints: Option<&Fields>, keep: BooleanBuffer) -> Result<RawBatches> {
        let levels = parquet_to_arrow_field_levels(self.metadata.file_metadata().schema_descr(), leaves, hints)?;
        let reader = ParquetRecordBatchReader::try_new_with_row_groups(&levels, self, keep.len(), None)?;
        let keep = BooleanArray::new(keep, None);
        Ok(Box::new(reader.take(1).map(move |batch| Ok(filter_record_batch(&batch?, &keep)?))))
    }
}

impl RowGroups for SmallGroup<'_> {
    fn num_rows(&self) -> usize {
        self.group().num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        // Told that the chunk is not compressed, parquet hands over its pages as they are stored.
        let chunk = self
            .group()
            .column(leaf)
            .clone()
            .into_builder()
            .set_compression_codec(CompressionCodec::UNCOMPRESSED)
            .build()?;
        let stored = SerializedPageReader::new(Arc::new(self.file.clone()), &chunk, self.num_rows(), None)?;
        Ok(Box::new(OneChunk(Some(Pages { stored, chunk_bytes: chunk.uncompressed_size() as usize }))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group()))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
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

struct Pages {
    stored: SerializedPageReader<Bytes>,
    chunk_bytes: usize,
}

impl Pages {
    /// The first `plain` bytes are not compressed.
    fn decompress(&self, page: &mut Bytes, plain: usize) -> Result<()> {
        let Some((levels, compressed)) = page.split_at_checked(plain).filter(|(_, compressed)| !compressed.is_empty())
        else {
            return Ok(());
        };
        let stated = get_frame_content_size(compressed)
            .ok()
            .flatten()
            .map_or(0, |size| size.min(MOST_CHUNK_BYTES as u64) as usize);
        let mut values = Vec::with_capacity(stated.max(self.chunk_bytes));
        let decompressed = CONTEXT.with_borrow_mut(|context| context.decompress(&mut values, compressed));
        decompressed
            .map_err(|code| ParquetError::General(format!("cannot decompress a page: {}", get_error_name(code))))?;
        *page = if levels.is_empty() { values } else { [levels, &values].concat() }.into();
        Ok(())
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.stored.get_next_page()?;
        match &mut page {
            Some(Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) => self.decompress(buf, 0)?,
            Some(Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, is_compressed: true, .. }) => {
                self.decompress(buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)?;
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

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray};
    use parquet::{
        arrow::ArrowWriter,
        basic::Compression,
        file::{
            metadata::ParquetMetaDataReader,
            properties::{WriterProperties, WriterVersion},
        },
    };

    use super::*;

    #[test]
    fn both_page_versions_read_as_they_were_written() {
        let lists = ListArray::from_iter_primitive::<arrow::datatypes::Int32Type, _, _>(
            (0..3000).map(|n| Some(vec![Some(n); n as usize % 3])),
        );
        let texts = StringArray::from_iter((0..3000).map(|n| (n % 5 > 0).then(|| format!("text {}", n % 7))));
        let columns: [(_, ArrayRef); 3] =
            [("lists", Arc::new(lists)), ("texts", Arc::new(texts)), ("nulls", Arc::new(Int64Array::new_null(3000)))];
        let (batch, keep) =
            (RecordBatch::try_from_iter(columns).unwrap(), BooleanBuffer::collect_bool(3000, |row| row % 4 > 0));
        for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
            let properties = WriterProperties::builder().set_compression(Compression::ZSTD(Default::default()));
            let properties = properties.set_writer_version(version).set_data_page_row_count_limit(1000).build();
            let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
            writer.write(&batch).unwrap();
            let file = Bytes::from(writer.into_inner().unwrap());

            let group = SmallGroup {
                file: &file,
                metadata: &ParquetMetaDataReader::new().parse_and_finish(&file).unwrap(),
                index: 0,
            };
            assert!(group.suits(0..3, 3000));
            let read = group.read(ProjectionMask::all(), None, keep.clone()).unwrap().next().unwrap().unwrap();
            assert_eq!(
                read.columns(),
                filter_record_batch(&batch, &BooleanArray::new(keep.clone(), None)).unwrap().columns()
            );
        }
    }
}
