//! The flat decoder and the parquet crate's, side by side in one slice, against the rows that were written.

use std::sync::Arc;

use arrow::{
    array::*,
    buffer::BooleanBuffer,
    compute::{cast, concat, filter, filter_record_batch},
    datatypes::{DataType, Field, FieldRef, Int32Type, TimeUnit},
};
use bytes::Bytes;
use parquet::{
    arrow::{ArrowWriter, arrow_reader::ArrowReaderOptions},
    basic::{Compression, Encoding},
    file::{
        metadata::{PageIndexPolicy, ParquetMetaData},
        properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion},
    },
};
use scanfleet_protocol::column::{Column, FieldExt};

use super::{flat::FlatColumn, *};

const ROWS: usize = 10_000;

fn sample() -> RecordBatch {
    let mut random = fastrand::Rng::with_seed(1);
    let numbers = Int64Array::from_iter((0..ROWS).map(|_| (random.u8(..4) > 0).then(|| random.i64(-900..900))));
    let letters = ['a', 'é', '語', '🙂'];
    let mut text = |most| (0..random.usize(..most)).map(|_| letters[random.usize(..4)]).collect::<String>();
    let texts = StringArray::from_iter((0..ROWS).map(|row| (row % 7 > 0 && row / 1000 != 3).then(|| text(20))));
    let lists = (0..ROWS as i32).map(|row| Some(vec![Some(row); row as usize % 3]));
    let as_type = |data_type| cast(&numbers, &data_type).unwrap();
    let columns: [(_, ArrayRef); 12] = [
        ("required", Arc::new(Int64Array::from_iter_values(0..ROWS as i64))),
        ("lists", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
        ("int", as_type(DataType::Int32)),
        ("short", as_type(DataType::Int16)),
        ("float", as_type(DataType::Float32)),
        ("double", as_type(DataType::Float64)),
        ("time", as_type(DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())))),
        ("decimal", as_type(DataType::Decimal128(9, 2))),
        ("nulls", Arc::new(StringArray::new_null(ROWS))),
        ("constant", Arc::new(StringArray::from(vec!["same"; ROWS]))),
        ("bytes", cast(&texts, &DataType::Binary).unwrap()),
        ("texts", Arc::new(texts)),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn write(batch: &RecordBatch, properties: WriterPropertiesBuilder) -> Bytes {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap().into()
}

fn open(file: &Bytes, page_index: PageIndexPolicy) -> ParquetSlice {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true).with_page_index_policy(page_index);
    let footer = ArrowReaderMetadata::load(file, options).unwrap();
    let group = Group { file: footer.metadata().clone(), index: 0, fetched: Arc::default() };
    ParquetSlice { footer, group, first_row: 0 }
}

/// Gives the slice only the bytes that it asks for.
fn read(mut slice: ParquetSlice, file: &Bytes, rows: &Rows, batch_rows: usize) -> Result<Vec<ArrayRef>> {
    let by_name = |field: &FieldRef| Column::top_level(&Field::clone(field).with_file_names(&[field.name()]).into());
    let projection = slice.projection(&Columns::new(slice.footer.schema().fields().iter().map(by_name).collect()))?;
    let missing = slice.group.missing(projection.leaves.iter().map(|(leaf, _)| *leaf), rows);
    let span =
        |range: Range<u64>| Span { offset: range.start, bytes: file.slice(range.start as usize..range.end as usize) };
    let is_whole_file = rows.bits.len() == slice.group.rows() && rows.is_dense();
    slice.group.fetched = Arc::new(Fetched { spans: missing.into_iter().map(span).collect(), is_whole_file });

    let (mut left, mut parts) = (rows.count(), Vec::new());
    let mut batches = slice.read(projection.clone(), rows, batch_rows)?;
    while left > 0 {
        let columns = batches.next().unwrap()?;
        left -= columns[0].len();
        parts.push(columns);
    }
    let joined = |index: usize| concat(&parts.iter().map(|part| part[index].as_ref()).collect::<Vec<_>>()).unwrap();
    Ok((0..projection.roots.len()).map(joined).collect())
}

#[test]
fn every_layout_gives_the_rows_that_were_written() {
    let small_pages = || WriterProperties::builder().set_write_batch_size(100).set_data_page_size_limit(3000);
    let zstd = Compression::ZSTD(Default::default());
    let layouts = [
        WriterProperties::builder().set_compression(zstd),
        small_pages().set_dictionary_enabled(false).set_compression(Compression::SNAPPY),
        // The dictionaries fill up, and later pages are plain.
        small_pages().set_dictionary_page_size_limit(2000).set_compression(zstd),
        small_pages().set_writer_version(WriterVersion::PARQUET_2_0).set_compression(zstd),
        small_pages().set_writer_version(WriterVersion::PARQUET_2_0).set_dictionary_enabled(false),
        small_pages()
            .set_writer_version(WriterVersion::PARQUET_2_0)
            .set_dictionary_enabled(false)
            .set_encoding(Encoding::PLAIN)
            .set_compression(zstd),
    ];
    let mut random = fastrand::Rng::with_seed(2);
    let mut one_in = |start: usize, every| Rows {
        start: start as u64,
        bits: BooleanBuffer::collect_bool(ROWS - start - 5, |_| random.usize(..every) == 0),
    };
    let selections = [Rows::all(0..ROWS as u64), Rows::all(9001..9002), one_in(0, 2), one_in(4321, 1), one_in(77, 900)];

    let batch = sample();
    for (layout, properties) in layouts.into_iter().enumerate() {
        let file = write(&batch, properties);
        for rows in &selections {
            for (index, batch_rows) in [(PageIndexPolicy::Required, 333), (PageIndexPolicy::Skip, ROWS)] {
                let slice = open(&file, index);
                let keep = BooleanArray::new(slice.group.bits(rows), None);
                let columns = read(slice, &file, rows, batch_rows).unwrap();
                for (column, (field, written)) in
                    columns.iter().zip(batch.schema().fields().iter().zip(batch.columns()))
                {
                    column.to_data().validate_full().unwrap();
                    let expected = filter(written, &keep).unwrap();
                    assert!(*column == expected, "{} in layout {layout}, {:?}, {index:?}", field.name(), rows.range());
                }
            }
        }
    }
}

#[test]
fn the_flat_decoder_takes_top_level_numbers_and_text() {
    let slice = open(&write(&sample(), WriterProperties::builder()), PageIndexPolicy::Skip);
    let is_general = |(leaf, field): &(usize, &FieldRef)| {
        FlatColumn::new(&slice.group, *leaf, field.data_type(), field.data_type()).unwrap().is_none()
    };
    let others = slice.footer.schema().fields().iter().enumerate().filter(is_general);
    assert_eq!(others.map(|(_, field)| field.name()).collect::<Vec<_>>(), ["lists", "short", "decimal"]);
}

#[test]
fn a_footer_that_hides_an_encoding_is_read_all_the_same() {
    // Once its dictionary is full, a column of version 2 goes on in a delta encoding.
    let properties = WriterProperties::builder().set_writer_version(WriterVersion::PARQUET_2_0);
    let batch = sample().project(&[0, 1, 11]).unwrap();
    let file = write(&batch, properties.set_write_batch_size(100).set_dictionary_page_size_limit(20_000));
    let mut slice = open(&file, PageIndexPolicy::Required);
    let mut group = slice.group.metadata().clone();
    assert!(group.column(0).encodings_mask().is_set(Encoding::DELTA_BINARY_PACKED));
    for chunk in group.columns_mut() {
        *chunk = chunk.clone().into_builder().set_encodings(vec![Encoding::PLAIN]).build().unwrap();
    }
    slice.group.file =
        ParquetMetaData::clone(&slice.group.file).into_builder().set_row_groups(vec![group]).build().into();

    let keep = BooleanBuffer::collect_bool(ROWS, |row| row % 3 > 0);
    let columns = read(slice, &file, &Rows { start: 0, bits: keep.clone() }, 100).unwrap();
    assert!(columns == filter_record_batch(&batch, &BooleanArray::new(keep, None)).unwrap().columns());
}

#[test]
fn text_that_is_not_utf8_is_refused() {
    // The second pair is one character when joined.
    for values in [[&b"ok"[..], b"\xff"], [b"\xc3", b"\xa9"]] {
        let texts: ArrayRef = Arc::new(BinaryArray::from_iter_values(values));
        let file = write(&RecordBatch::try_from_iter([("texts", texts)]).unwrap(), WriterProperties::builder());
        let mut group = open(&file, PageIndexPolicy::Skip).group;
        group.fetched = Arc::new(Fetched { spans: vec![Span { offset: 0, bytes: file }], is_whole_file: true });
        let mut column = FlatColumn::new(&group, 0, &DataType::Utf8, &DataType::Utf8).unwrap().unwrap();
        assert!(column.read(&Rows::all(0..2)).unwrap_err().message.contains("not UTF-8"));
    }
}

/// Without checksums, damage may change a value. It must never make an invalid array, a panic or a hang.
#[test]
fn damaged_pages_give_errors_or_valid_arrays() {
    let batch = sample().slice(0, 40).project(&[2, 11]).unwrap();
    let (rows, mut errors) = (Rows::all(0..40), 0);
    for dictionary in [true, false] {
        let file = write(&batch, WriterProperties::builder().set_dictionary_enabled(dictionary));
        let slice = open(&file, PageIndexPolicy::Required);
        let (start, length) = slice.group.metadata().column(1).byte_range();
        for (at, flip) in (4..start + length).flat_map(|at| [(at, 0x01), (at, 0x80)]) {
            let mut damaged = file.to_vec();
            damaged[at as usize] ^= flip;
            match read(slice.clone(), &damaged.into(), &rows, 16) {
                Ok(columns) => columns.iter().for_each(|column| column.to_data().validate_full().unwrap()),
                Err(_) => errors += 1,
            }
        }
    }
    assert!(errors > 1000, "{errors}");
}
