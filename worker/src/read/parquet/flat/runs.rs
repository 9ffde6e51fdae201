//! Parquet's hybrid of repeated and bit-packed runs, which holds null flags and dictionary keys.

use arrow::{array::BooleanBufferBuilder, buffer::BooleanBuffer};
use scanfleet_protocol::{Error, Result};

use super::page_ends_early;

/// Zeros after the data, so that any value can be loaded as a whole word.
const PADDING: usize = 8;

pub struct Runs {
    data: Vec<u8>,
    /// Bits for each value.
    width: usize,
    next_header: usize,
    run: Run,
    /// Values left in `run`.
    left: usize,
}

#[derive(Clone, Copy)]
enum Run {
    Repeated(u32),
    Packed { first_bit: usize },
}

impl Runs {
    pub fn new(data: &[u8], width: u8) -> Result<Self> {
        if width > 32 {
            return Err(Error::data(format!("a page has dictionary keys of {width} bits")));
        }
        let data = [data, &[0; PADDING]].concat();
        Ok(Self { data, width: width.into(), next_header: 0, run: Run::Repeated(0), left: 0 })
    }

    pub fn numbers(&mut self, count: usize) -> Result<Vec<u32>> {
        let mut numbers = Vec::with_capacity(count);
        while numbers.len() < count {
            match self.take(count - numbers.len())? {
                (Run::Repeated(number), length) => numbers.resize(numbers.len() + length, number),
                (Run::Packed { first_bit }, length) => {
                    let start = numbers.len();
                    numbers.resize(start + length, 0);
                    self.unpack(first_bit, &mut numbers[start..]);
                }
            }
        }
        Ok(numbers)
    }

    /// For a width of one.
    pub fn bits(&mut self, count: usize) -> Result<BooleanBuffer> {
        let mut bits = BooleanBufferBuilder::new(count);
        while bits.len() < count {
            match self.take(count - bits.len())? {
                (Run::Repeated(bit), length) => bits.append_n(length, bit == 1),
                (Run::Packed { first_bit }, length) => {
                    bits.append_packed_range(first_bit..first_bit + length, &self.data);
                }
            }
        }
        Ok(bits.finish())
    }

    fn unpack(&self, mut bit: usize, numbers: &mut [u32]) {
        let (width, mask) = (self.width, (1 << self.width) - 1);
        let load =
            |bit: usize| self.data[bit / 8..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word) >> (bit % 8));
        // A load has at least 57 bits left after its shift, which is four numbers of most dictionaries.
        let (fours, rest) = if width * 4 <= 57 { numbers.as_chunks_mut::<4>() } else { (&mut [][..], numbers) };
        for four in fours {
            let word = load(bit);
            *four = std::array::from_fn(|index| (word >> (index * width) & mask) as u32);
            bit += 4 * width;
        }
        for number in rest {
            *number = (load(bit) & mask) as u32;
            bit += width;
        }
    }

    /// The next values, as far as they are in one run.
    fn take(&mut self, most: usize) -> Result<(Run, usize)> {
        while self.left == 0 {
            self.start_run()?;
        }
        let (run, length) = (self.run, self.left.min(most));
        self.left -= length;
        if let Run::Packed { first_bit } = &mut self.run {
            *first_bit += length * self.width;
            // Checked here and not for the whole run, since some writers leave out the last run's filler.
            if *first_bit > (self.data.len() - PADDING) * 8 {
                return Err(page_ends_early());
            }
        }
        Ok((run, length))
    }

    fn start_run(&mut self) -> Result<()> {
        let end = self.data.len() - PADDING;
        let mut rest = self.data.get(self.next_header..end).unwrap_or_default();
        let header = prost::encoding::decode_varint(&mut rest).ok().and_then(|header| u32::try_from(header).ok());
        let (header, body) = (header.ok_or_else(page_ends_early)? as usize, end - rest.len());
        if header & 1 == 1 {
            let groups = header >> 1;
            (self.run, self.left) = (Run::Packed { first_bit: body * 8 }, groups * 8);
            self.next_header = body + groups * self.width;
            return Ok(());
        }
        let value = rest.get(..self.width.div_ceil(8)).ok_or_else(page_ends_early)?;
        let number = value.iter().rfold(0, |number, byte| number << 8 | u32::from(*byte));
        if u64::from(number) >> self.width > 0 {
            return Err(Error::data("a page has a null flag or dictionary key that is out of range"));
        }
        (self.run, self.left, self.next_header) = (Run::Repeated(number), header >> 1, body + value.len());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three repeats of 5, and then the format's own example: 0 to 7 in three bits each.
    const BOTH_KINDS: [u8; 6] = [3 << 1, 5, 1 << 1 | 1, 0b1000_1000, 0b1100_0110, 0b1111_1010];

    #[test]
    fn reading_goes_on_inside_either_kind_of_run() {
        let mut runs = Runs::new(&BOTH_KINDS, 3).unwrap();
        assert_eq!(runs.numbers(2).unwrap(), [5, 5]);
        assert_eq!(runs.numbers(4).unwrap(), [5, 0, 1, 2]);
        assert_eq!(runs.numbers(5).unwrap(), [3, 4, 5, 6, 7]);
        assert!(runs.numbers(1).is_err());
    }

    #[test]
    fn a_last_run_may_lack_its_filler_but_not_a_value() {
        let mut runs = Runs::new(&BOTH_KINDS[..5], 3).unwrap();
        assert_eq!(runs.numbers(8).unwrap(), [5, 5, 5, 0, 1, 2, 3, 4]);
        assert!(runs.numbers(1).is_err());
    }

    #[test]
    fn packed_numbers_of_every_width_are_read_from_any_place() {
        for width in 1..=32 {
            let numbers: Vec<u32> = (1..=24).map(|n| 0x9e37_79b9_u32.wrapping_mul(n) >> (32 - width)).collect();
            let bits = BooleanBuffer::collect_bool(24 * width, |bit| numbers[bit / width] >> (bit % width) & 1 == 1);
            let mut runs = Runs::new(&[&[3 << 1 | 1], bits.values()].concat(), width as u8).unwrap();
            assert_eq!([runs.numbers(3).unwrap(), runs.numbers(21).unwrap()].concat(), numbers);
        }
    }

    #[test]
    fn the_narrowest_and_widest_values_are_read() {
        assert_eq!(Runs::new(&[2 << 1, 1 << 1 | 1], 0).unwrap().numbers(10).unwrap(), [0; 10]);
        let widest = [1 << 1, 1, 2, 3, 4, 1 << 1 | 1, 255, 255, 255, 255];
        assert_eq!(Runs::new(&widest, 32).unwrap().numbers(2).unwrap(), [0x0403_0201, u32::MAX]);
        assert!(Runs::new(&widest, 33).is_err());
        assert!(Runs::new(&[1 << 1, 2], 1).unwrap().bits(1).is_err());
    }
}
