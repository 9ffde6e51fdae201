//! A selection of a file's rows, by absolute position.

use std::ops::Range;

use arrow::{
    array::BooleanBufferBuilder,
    buffer::{BooleanBuffer, Buffer},
};
use roaring::RoaringBitmap;

#[derive(Clone, Debug, PartialEq)]
pub struct Rows {
    /// The position of the first bit.
    pub start: u64,
    pub bits: BooleanBuffer,
}

impl Rows {
    pub fn all(range: Range<u64>) -> Self {
        Self { start: range.start, bits: BooleanBuffer::new_set((range.end - range.start) as usize) }
    }

    /// Joins selections that are in order and lie inside `range`.
    pub fn concat(range: Range<u64>, parts: &[Self]) -> Self {
        let length = (range.end - range.start) as usize;
        let mut bits = BooleanBufferBuilder::new(length);
        for part in parts {
            bits.advance((part.start - range.start) as usize - bits.len());
            bits.append_buffer(&part.bits);
        }
        bits.advance(length - bits.len());
        Self { start: range.start, bits: bits.finish() }
    }

    pub fn end(&self) -> u64 {
        self.start + self.bits.len() as u64
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.end()
    }

    pub fn count(&self) -> usize {
        self.bits.count_set_bits()
    }

    pub fn is_dense(&self) -> bool {
        self.count() == self.bits.len()
    }

    pub fn positions(&self) -> impl Iterator<Item = u64> {
        self.bits.set_indices().map(|index| self.start + index as u64)
    }

    /// The first selected position that is `from` or later.
    pub fn first_from(&self, from: u64) -> Option<u64> {
        let skipped = (from.clamp(self.start, self.end()) - self.start) as usize;
        let index = self.bits.slice(skipped, self.bits.len() - skipped).set_indices().next()?;
        Some(self.start + (skipped + index) as u64)
    }

    /// How many runs of kept or skipped rows there are, roughly.
    pub fn runs(&self) -> usize {
        self.bits.bit_chunks().iter_padded().map(|word| ((word ^ (word >> 1)) << 1).count_ones() as usize).sum()
    }

    /// Removes and returns everything up to the `count`th selected row.
    pub fn split_front(&mut self, count: usize) -> Self {
        let (mut length, mut left) = (0, count);
        for mut word in self.bits.bit_chunks().iter_padded() {
            if left == 0 {
                break;
            }
            let ones = word.count_ones() as usize;
            if ones >= left {
                (1..left).for_each(|_| word &= word - 1);
                length += word.trailing_zeros() as usize + 1;
                break;
            }
            (length, left) = (length + 64, left - ones);
        }
        let length = length.min(self.bits.len());
        let front = Self { start: self.start, bits: self.bits.slice(0, length) };
        *self = Self { start: front.end(), bits: self.bits.slice(length, self.bits.len() - length) };
        front
    }

    pub fn without(&self, mask: &RoaringBitmap) -> Self {
        match mask.is_empty() {
            true => self.clone(),
            false => Self { start: self.start, bits: &self.bits & &!&self.window(mask) },
        }
    }

    pub fn within(&self, mask: &RoaringBitmap) -> Self {
        Self { start: self.start, bits: &self.bits & &self.window(mask) }
    }

    /// For each selected row, whether it is in `mask`.
    pub fn flags(&self, mask: &RoaringBitmap) -> BooleanBuffer {
        let window = self.window(mask);
        if self.is_dense() { window } else { self.bits.set_indices().map(|index| window.value(index)).collect() }
    }

    /// Keeps the selected rows whose flag is set.
    pub fn narrowed(&self, flags: &BooleanBuffer) -> Self {
        if flags.len() == self.bits.len() {
            return Self { start: self.start, bits: flags.clone() };
        }
        let kept = self.bits.set_indices().zip(flags).filter_map(|(index, keep)| keep.then_some(index));
        Self { start: self.start, bits: bits_at(kept, self.bits.len()) }
    }

    pub fn to_mask(&self) -> RoaringBitmap {
        let mut bytes = BooleanBufferBuilder::new(self.bits.len() + 7);
        bytes.advance(self.start as usize % 8);
        bytes.append_buffer(&self.bits);
        RoaringBitmap::from_lsb0_bytes(self.start as u32 & !7, bytes.as_slice())
    }

    /// One bit for each position of the range. Rows past a mask's last bit are not in it.
    fn window(&self, mask: &RoaringBitmap) -> BooleanBuffer {
        let (start, end) = (self.start as u32, self.end() as u32);
        bits_at(mask.range(start..end).map(|position| (position - start) as usize), self.bits.len())
    }
}

pub fn bits_at(indexes: impl Iterator<Item = usize>, length: usize) -> BooleanBuffer {
    let mut words = vec![0u64; length.div_ceil(64)];
    indexes.for_each(|index| words[index / 64] |= (1u64 << (index % 64)).to_le());
    BooleanBuffer::new(Buffer::from_vec(words), 0, length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selections_agree_with_plain_sets_at_any_offset() {
        let mask: RoaringBitmap = (0..70_000).filter(|n| n % 3 == 0 || n % 64 == 1).collect();
        for (range, count) in [(0..10, 0), (5..200, 64), (65_530..70_300, 1001)] {
            let live: Vec<u64> = range.clone().filter(|n| !mask.contains(*n as u32)).collect();
            let mut rows = Rows::all(range.clone()).without(&mask);
            assert_eq!(rows.to_mask().iter().map(u64::from).collect::<Vec<_>>(), live);

            let even: RoaringBitmap = (0..40_000).map(|n| n * 2).collect();
            assert_eq!(rows.narrowed(&rows.flags(&even)), rows.within(&even));

            let whole = rows.clone();
            let front = rows.split_front(count);
            assert_eq!(front.positions().collect::<Vec<_>>(), live[..count]);
            assert_eq!(Rows::concat(range, &[front, rows]), whole);
        }
    }
}
