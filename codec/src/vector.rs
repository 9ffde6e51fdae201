//! Deletion vectors, in the encoding that Iceberg and Delta share.

use bytes::{Buf, BufMut};
use roaring::RoaringBitmap;
use scanfleet_protocol::{Error, Result};

const PORTABLE_MAGIC: u32 = 1_681_511_377;
/// An older layout of Delta's, which its protocol does not describe.
const NATIVE_MAGIC: u32 = 1_681_511_376;
/// The length before a stored vector and the checksum after it.
pub const FRAMING_BYTES: u64 = 8;

/// Reads a vector as files store it: length, magic, bitmap, checksum.
pub fn decode(stored: &[u8]) -> Result<RoaringBitmap> {
    let (length, rest) = stored.split_first_chunk().ok_or_else(truncated)?;
    let (payload, checksum) = rest.split_last_chunk().ok_or_else(truncated)?;
    let length = u32::from_be_bytes(*length);
    if length as usize != payload.len() {
        return Err(Error::data(format!(
            "the vector says it has {length} bytes, but the table says {}",
            payload.len()
        )));
    }
    if crc32fast::hash(payload) != u32::from_be_bytes(*checksum) {
        return Err(Error::data("the vector's checksum is wrong"));
    }
    decode_payload(payload)
}

/// Reads magic and bitmap alone, as Delta's log holds an inline vector.
pub fn decode_payload(mut payload: &[u8]) -> Result<RoaringBitmap> {
    let word = |input: &mut &[u8]| input.try_get_u32_le().map_err(|_| truncated());
    let magic = word(&mut payload)?;
    let buckets = match magic {
        PORTABLE_MAGIC => payload.try_get_u64_le().map_err(|_| truncated())?,
        NATIVE_MAGIC => word(&mut payload)?.into(),
        _ => return Err(Error::data("the vector does not start with a known magic number")),
    };
    let mut positions = RoaringBitmap::new();
    for index in 0..buckets {
        // The portable layout gives the high 32 bits here, and the native one the bitmap's length.
        let prefix = word(&mut payload)?;
        let high_bits = if magic == PORTABLE_MAGIC { prefix.into() } else { index };
        let bitmap = RoaringBitmap::deserialize_from(&mut payload)
            .map_err(|error| Error::data(format!("bad bitmap: {error}")))?;
        if high_bits > 0 && !bitmap.is_empty() {
            return Err(Error::data("the vector deletes a position past the end of its data file"));
        }
        positions |= bitmap;
    }
    Ok(positions)
}

pub fn encode(positions: &RoaringBitmap) -> Result<Vec<u8>> {
    // `from_lsb0_bytes` keeps a block of exactly 4,096 positions as bits, which the format reads as an array.
    let mut positions = RoaringBitmap::from_sorted_iter(positions).map_err(Error::internal)?;
    positions.optimize();
    let mut payload = Vec::new();
    payload.put_u32_le(PORTABLE_MAGIC);
    payload.put_u64_le(1);
    payload.put_u32_le(0);
    positions.serialize_into(&mut payload).map_err(Error::internal)?;
    Ok([&(payload.len() as u32).to_be_bytes(), payload.as_slice(), &crc32fast::hash(&payload).to_be_bytes()].concat())
}

fn truncated() -> Error {
    Error::data("the vector is truncated")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> RoaringBitmap {
        (0..9000).map(|n| n * 2).chain(100_000..170_000).chain([u32::MAX]).collect()
    }

    #[test]
    fn the_layout_is_the_specifications() {
        let stored = encode(&[5].into()).unwrap();
        assert_eq!(stored[..20], [0, 0, 0, 34, 0xd1, 0xd3, 0x39, 0x64, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(decode(&encode(&sample()).unwrap()).unwrap(), sample());
    }

    #[test]
    fn a_block_of_exactly_4096_positions_survives() {
        let positions = RoaringBitmap::from_lsb0_bytes(0, &[1, 0].repeat(6000));
        assert!(decode(&encode(&positions).unwrap()).unwrap().iter().eq((0..6000).map(|n| n * 16)));
    }

    #[test]
    fn deltas_native_layout_is_read() {
        let mut payload = [NATIVE_MAGIC, 1, sample().serialized_size() as u32].map(u32::to_le_bytes).concat();
        sample().serialize_into(&mut payload).unwrap();
        assert_eq!(decode_payload(&payload).unwrap(), sample());
    }

    #[test]
    fn a_position_of_more_than_32_bits_is_refused() {
        let mut payload = [PORTABLE_MAGIC, 1, 0, 1].map(u32::to_le_bytes).concat();
        sample().serialize_into(&mut payload).unwrap();
        assert!(decode_payload(&payload).unwrap_err().message.contains("past the end"));
    }

    #[test]
    fn damage_is_noticed_and_never_panics() {
        let stored = encode(&sample()).unwrap();
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..3000 {
            let mut damaged = stored.clone();
            let reach = if random.bool() { 64 } else { stored.len() };
            damaged[random.usize(..reach)] ^= random.u8(1..);
            assert!(decode(&damaged).is_err() && decode(&stored[..random.usize(..stored.len())]).is_err());
            // An inline vector has no checksum, so all that can be asked is a valid bitmap or an error.
            if let Ok(bitmap) = decode_payload(&damaged[4..]) {
                assert_eq!(bitmap.internal_validate(), Ok(()));
            }
        }
    }
}
