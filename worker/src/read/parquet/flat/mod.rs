//! Decodes the commonest columns, and copies only the rows that are kept.
//!
//! The parquet crate either skips run by run, or decodes every row and filters the result. With scattered deletes,
//! both cost more than a scan without deletes. This takes top-level numbers, text and bytes in the plain and dictionary
//! encodings, and leaves all else to that crate.

mod runs;
mod values;

use arrow::{
    array::{ArrayRef, AsArray, BooleanArray, NullBufferBuilder},
    buffer::BooleanBuffer,
    compute::filter,
    datatypes::DataType,
};
use bytes::{Buf, Bytes};
use parquet::{
    basic::{Encoding, Type as PhysicalType},
    column::page::{Page, PageReader},
};
use scanfleet_protocol::{Error, Result};

use self::{
    runs::Runs,
    values::{Numbers, Texts, Values, extend_kept},
};
use super::pages::{Group, Pages};
use crate::{read::wrong_length, rows::Rows};

/// Rows at a time, so that their keys stay in the processor's cache.
const STEP: u64 = 4096;

pub struct FlatColumn {
    pages: Pages,
    is_optional: bool,
    data_type: DataType,
    values: Box<dyn Values>,
    page: DataPage,
    next_row: u64,
    page_end: u64,
}

/// What is still unread of a page.
#[derive(Default)]
struct DataPage {
    /// Which rows are not null, in an optional column.
    levels: Option<Runs>,
    /// Indexes into the dictionary. Without them, the values are `plain`.
    keys: Option<Runs>,
    plain: Bytes,
}

impl FlatColumn {
    /// `None` if the column is not of this kind. `stored` is the type of its top-level field.
    pub fn new(group: &Group, leaf: usize, stored: &DataType, wanted: &DataType) -> Result<Option<Self>> {
        let chunk = group.metadata().column(leaf);
        if !chunk.encodings().all(is_simple) || matches!(wanted, DataType::Dictionary(..)) {
            return Ok(None);
        }
        let values: Box<dyn Values> = match (chunk.column_type(), stored, stored.primitive_width()) {
            (PhysicalType::INT32 | PhysicalType::FLOAT, _, Some(4)) => Box::new(Numbers::new(u32::from_le_bytes)),
            (PhysicalType::INT64 | PhysicalType::DOUBLE, _, Some(8)) => Box::new(Numbers::new(u64::from_le_bytes)),
            (PhysicalType::BYTE_ARRAY, DataType::Utf8 | DataType::Binary, _) => Box::new(Texts::default()),
            _ => return Ok(None),
        };
        Ok(Some(Self {
            pages: group.pages(leaf).map_err(Error::data)?,
            is_optional: chunk.column_descr().max_def_level() > 0,
            data_type: stored.clone(),
            values,
            page: DataPage::default(),
            next_row: 0,
            page_end: 0,
        }))
    }

    /// Each call's rows come after those of the one before. A page in another encoding is `Unsupported`.
    pub fn read(&mut self, rows: &Rows) -> Result<ArrayRef> {
        let count = rows.count();
        let mut nulls = NullBufferBuilder::new(count);
        self.values.start(count);
        while let Some(first) = rows.first_from(self.next_row) {
            self.turn_to_page_with(first)?;
            while self.next_row <= first {
                let keep = self.next_step(rows);
                self.next_row += keep.len() as u64;
                self.decode(keep, &mut nulls)?;
            }
        }
        self.values.finish(&self.data_type, nulls.finish())
    }

    /// Which of the page's next rows are kept.
    fn next_step(&self, rows: &Rows) -> BooleanBuffer {
        if self.next_row < rows.start {
            return BooleanBuffer::new_unset(STEP.min(rows.start - self.next_row) as usize);
        }
        let length = STEP.min(self.page_end.min(rows.end()) - self.next_row);
        rows.bits.slice((self.next_row - rows.start) as usize, length as usize)
    }

    /// Passes over as many rows of the page as `keep` has bits.
    fn decode(&mut self, mut keep: BooleanBuffer, nulls: &mut NullBufferBuilder) -> Result<()> {
        let present = self.page.levels.as_mut().map(|levels| levels.bits(keep.len())).transpose()?;
        match present.filter(|present| present.count_set_bits() < present.len()) {
            None => nulls.append_n_non_nulls(keep.count_set_bits()),
            Some(present) => {
                nulls.append_buffer(&bits_where(&present, &keep)?.into());
                // A null has no value in the page.
                keep = bits_where(&keep, &present)?;
            }
        }
        let Some(keys) = &mut self.page.keys else { return self.values.push_plain(&mut self.page.plain, &keep) };
        let (keys, mut kept) = (keys.numbers(keep.len())?, Vec::with_capacity(keep.len()));
        extend_kept(&mut kept, &keys, &keep, |key| key);
        self.values.push_keys(&kept)
    }

    /// Pages on the way are not decompressed, and need not have been fetched.
    fn turn_to_page_with(&mut self, row: u64) -> Result<()> {
        while self.page_end <= row {
            let next = self.pages.peek_next_page().map_err(Error::data)?.ok_or_else(wrong_length)?;
            let rows = next.num_levels.or(next.num_rows).unwrap_or(0) as u64;
            (self.next_row, self.page_end) = (self.page_end, self.page_end.saturating_add(rows));
            if !next.is_dict && self.page_end <= row {
                self.pages.skip_next_page().map_err(Error::data)?;
                continue;
            }
            match self.pages.get_next_page().map_err(Error::data)?.ok_or_else(wrong_length)? {
                Page::DictionaryPage { buf, num_values, encoding, .. } if next.is_dict => match encoding {
                    Encoding::PLAIN | Encoding::PLAIN_DICTIONARY => {
                        self.values.set_dictionary(buf, num_values as usize)?
                    }
                    other => return Err(Error::unsupported(other)),
                },
                page if page.is_data_page() && u64::from(page.num_values()) == rows => {
                    self.page = DataPage::new(&page, self.is_optional)?;
                }
                _ => return Err(Error::data("a page differs from what the page index says")),
            }
        }
        Ok(())
    }
}

impl DataPage {
    fn new(page: &Page, is_optional: bool) -> Result<Self> {
        let mut body = page.buffer().clone();
        let level_bytes = match *page {
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
                split_front(&mut body, rep_levels_byte_len as usize)?;
                def_levels_byte_len
            }
            Page::DataPage { def_level_encoding, .. } if is_optional => match def_level_encoding {
                Encoding::RLE => split_front(&mut body, 4)?.get_u32_le(),
                other => return Err(Error::unsupported(other)),
            },
            _ => 0,
        };
        let levels = split_front(&mut body, level_bytes as usize)?;
        let keys = match page.encoding() {
            Encoding::PLAIN => None,
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                // A page of nulls may lack even the width.
                let width = body.try_get_u8().unwrap_or(0);
                Some(Runs::new(&body, width)?)
            }
            other => return Err(Error::unsupported(other)),
        };
        Ok(Self { levels: is_optional.then(|| Runs::new(&levels, 1)).transpose()?, keys, plain: body })
    }
}

#[expect(deprecated, reason = "parquet-java lists BIT_PACKED for the levels that a column does not have")]
fn is_simple(encoding: Encoding) -> bool {
    use Encoding::{BIT_PACKED, PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY};
    matches!(encoding, PLAIN | PLAIN_DICTIONARY | RLE_DICTIONARY | RLE | BIT_PACKED)
}

fn bits_where(bits: &BooleanBuffer, mask: &BooleanBuffer) -> Result<BooleanBuffer> {
    let [bits, mask] = [bits, mask].map(|buffer| BooleanArray::new(buffer.clone(), None));
    Ok(filter(&bits, &mask)?.as_boolean().values().clone())
}

fn split_front(bytes: &mut Bytes, length: usize) -> Result<Bytes> {
    (length <= bytes.len()).then(|| bytes.split_to(length)).ok_or_else(page_ends_early)
}

fn page_ends_early() -> Error {
    Error::data("a page ends before its last value")
}
