//! Gathers a column's values from plain pages and dictionaries into an Arrow array.

use std::sync::Arc;

use arrow::{
    array::{ArrayData, ArrayRef, BinaryArray, StringArray, make_array},
    buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer},
    datatypes::{ArrowNativeType, DataType},
};
use bytes::{Buf, Bytes};
use scanfleet_protocol::{Error, Result};

use super::{page_ends_early, split_front};
use crate::read::BATCH_BYTES;

/// Text up to this long is copied as a block of this size, which takes no call and no branch on its length.
const SHORT: usize = 32;

/// Nulls take no place among the values until the array is finished.
pub trait Values: Send {
    fn set_dictionary(&mut self, page: Bytes, count: usize) -> Result<()>;
    fn start(&mut self, rows: usize);
    /// Takes a value off the front of `page` for each bit of `keep`.
    fn push_plain(&mut self, page: &mut Bytes, keep: &BooleanBuffer) -> Result<()>;
    fn push_keys(&mut self, keys: &[u32]) -> Result<()>;
    fn finish(&mut self, data_type: &DataType, nulls: Option<NullBuffer>) -> Result<ArrayRef>;
}

pub fn extend_kept<A: Copy, B>(into: &mut Vec<B>, items: &[A], keep: &BooleanBuffer, convert: impl Fn(A) -> B) {
    for (items, mut word) in items.chunks(64).zip(keep.bit_chunks().iter_padded()) {
        if word == u64::MAX {
            into.extend(items.iter().map(|item| convert(*item)));
            continue;
        }
        into.extend((0..word.count_ones()).map(|_| {
            let index = word.trailing_zeros();
            word &= word - 1;
            convert(items[index as usize])
        }));
    }
}

fn look_up<T: Copy>(dictionary: &[T], keys: &[u32]) -> Result<impl Iterator<Item = T>> {
    if keys.iter().copied().max().is_some_and(|key| key as usize >= dictionary.len()) {
        return Err(Error::data("a page has a key that its dictionary lacks"));
    }
    Ok(keys.iter().map(|key| dictionary[*key as usize]))
}

/// Any type of `WIDTH` bytes, held as an integer.
pub struct Numbers<T, F, const WIDTH: usize> {
    from_bytes: F,
    dictionary: Vec<T>,
    values: Vec<T>,
}

impl<T, F: Fn([u8; WIDTH]) -> T, const WIDTH: usize> Numbers<T, F, WIDTH> {
    pub fn new(from_bytes: F) -> Self {
        Self { from_bytes, dictionary: Vec::new(), values: Vec::new() }
    }
}

impl<T: ArrowNativeType, F: Fn([u8; WIDTH]) -> T + Send, const WIDTH: usize> Values for Numbers<T, F, WIDTH> {
    fn set_dictionary(&mut self, mut page: Bytes, count: usize) -> Result<()> {
        let entries = split_front(&mut page, count * WIDTH)?;
        self.dictionary = entries.as_chunks().0.iter().copied().map(&self.from_bytes).collect();
        Ok(())
    }

    fn start(&mut self, rows: usize) {
        self.values = Vec::with_capacity(rows);
    }

    fn push_plain(&mut self, page: &mut Bytes, keep: &BooleanBuffer) -> Result<()> {
        extend_kept(&mut self.values, split_front(page, keep.len() * WIDTH)?.as_chunks().0, keep, &self.from_bytes);
        Ok(())
    }

    fn push_keys(&mut self, keys: &[u32]) -> Result<()> {
        self.values.extend(look_up(&self.dictionary, keys)?);
        Ok(())
    }

    fn finish(&mut self, data_type: &DataType, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let mut values = std::mem::take(&mut self.values);
        if let Some(nulls) = &nulls {
            let mut spread = vec![T::default(); nulls.len()];
            nulls.valid_indices().zip(values).for_each(|(row, value)| spread[row] = value);
            values = spread;
        }
        let data = ArrayData::builder(data_type.clone()).len(values.len()).add_buffer(Buffer::from_vec(values));
        Ok(make_array(data.nulls(nulls).build()?))
    }
}

/// Where a value is in its page.
#[derive(Clone, Copy)]
struct Place {
    start: u32,
    length: u32,
}

/// Text or bytes.
#[derive(Default)]
pub struct Texts {
    dictionary: Vec<u8>,
    entries: Vec<Place>,
    array: TextArray,
}

#[derive(Default)]
struct TextArray {
    rows: usize,
    bytes: Vec<u8>,
    offsets: Vec<i32>,
}

/// Each value follows its length. Also returns the end of the last.
fn places(page: &[u8], count: usize) -> Result<(Vec<Place>, usize)> {
    if count > page.len() / 4 {
        return Err(page_ends_early());
    }
    let (mut places, mut end) = (vec![Place { start: 0, length: 0 }; count], 0);
    for place in &mut places {
        let length = page.get(end..).and_then(<[u8]>::first_chunk).ok_or_else(page_ends_early)?;
        *place = Place { start: end as u32 + 4, length: u32::from_le_bytes(*length) };
        end += 4 + place.length as usize;
    }
    (end <= page.len()).then_some((places, end)).ok_or_else(page_ends_early)
}

impl TextArray {
    fn push(&mut self, page: &[u8], places: &[Place]) -> Result<()> {
        let mut end = self.bytes.len();
        let total = end + places.iter().map(|place| place.length as usize).sum::<usize>();
        if total > i32::MAX as usize {
            return Err(Error::limit("a batch has over 2 GiB of text in one column"));
        }
        if end == 0 {
            let expected = (total * self.rows / places.len().max(1)).min(BATCH_BYTES as usize);
            self.bytes.reserve(expected + expected / 16 + SHORT);
        }
        self.bytes.resize(total + SHORT, 0);
        let bytes = self.bytes.as_mut_slice();
        self.offsets.extend(places.iter().map(move |place| {
            let (start, length) = (place.start as usize, place.length as usize);
            match page.get(start..start + SHORT) {
                Some(block) if length <= SHORT => bytes[end..end + SHORT].copy_from_slice(block),
                _ => copy_long(&page[start..start + length], &mut bytes[end..]),
            }
            end += length;
            end as i32
        }));
        self.bytes.truncate(total);
        Ok(())
    }
}

/// Apart, or the compiler merges the copy of a block into this one's call.
#[inline(never)]
fn copy_long(value: &[u8], into: &mut [u8]) {
    into[..value.len()].copy_from_slice(value);
}

impl Values for Texts {
    fn set_dictionary(&mut self, page: Bytes, count: usize) -> Result<()> {
        self.entries = places(&page, count)?.0;
        self.dictionary = [&page[..], &[0; SHORT]].concat();
        Ok(())
    }

    fn start(&mut self, rows: usize) {
        self.array = TextArray { rows, bytes: Vec::new(), offsets: Vec::with_capacity(rows + 1) };
        self.array.offsets.push(0);
    }

    fn push_plain(&mut self, page: &mut Bytes, keep: &BooleanBuffer) -> Result<()> {
        let ((places, end), mut kept) = (places(page, keep.len())?, Vec::with_capacity(keep.len()));
        extend_kept(&mut kept, &places, keep, |place| place);
        self.array.push(page, &kept)?;
        page.advance(end);
        Ok(())
    }

    fn push_keys(&mut self, keys: &[u32]) -> Result<()> {
        self.array.push(&self.dictionary, &look_up(&self.entries, keys)?.collect::<Vec<_>>())
    }

    fn finish(&mut self, data_type: &DataType, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let TextArray { bytes, mut offsets, .. } = std::mem::take(&mut self.array);
        if let Some(nulls) = &nulls {
            let mut values = 0;
            let ends = nulls.iter().map(|is_valid| {
                values += usize::from(is_valid);
                offsets[values]
            });
            offsets = std::iter::once(0).chain(ends).collect();
        }
        #[expect(unsafe_code, reason = "Arrow's check of the order is a slow pass over every row")]
        // SAFETY: the offsets start at 0, and `push` appends only running totals that it has checked to fit.
        let offsets = unsafe { OffsetBuffer::new_unchecked(offsets.into()) };
        let array = BinaryArray::try_new(offsets, bytes.into(), nulls)?;
        Ok(if *data_type == DataType::Binary { Arc::new(array) } else { Arc::new(as_text(array)?) })
    }
}

#[expect(unsafe_code, reason = "Arrow's own check uses no vector instructions")]
fn as_text(array: BinaryArray) -> Result<StringArray> {
    let (offsets, bytes, nulls) = array.into_parts();
    let is_text = bytes.is_ascii()
        || simdutf8::basic::from_utf8(&bytes)
            .is_ok_and(|text| offsets.iter().all(|offset| text.is_char_boundary(*offset as usize)));
    if !is_text {
        return Err(Error::data("a text column has a value that is not UTF-8"));
    }
    // SAFETY: the parts come from a valid array, and each value was just found to be UTF-8.
    Ok(unsafe { StringArray::new_unchecked(offsets, bytes, nulls) })
}
