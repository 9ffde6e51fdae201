//! File formats that both planning and reading need.

pub mod avro;
pub mod footer;
pub mod vector;

use std::io::Read;

use scanfleet_protocol::{Error, Result};

/// Appends what a decompressor yields, and fails rather than let `output` grow past `limit`.
pub fn decompress(decoder: impl Read, output: &mut Vec<u8>, limit: usize) -> Result<()> {
    let room = limit.saturating_sub(output.len()) as u64;
    decoder.take(room + 1).read_to_end(output).map_err(|error| Error::data(format!("cannot decompress: {error}")))?;
    if output.len() > limit { Err(too_large(limit)) } else { Ok(()) }
}

fn too_large(limit: usize) -> Error {
    Error::limit(format!("it decompresses to more than the limit of {limit} bytes"))
}
