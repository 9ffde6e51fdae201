//! A Parquet file's metadata.

use std::sync::Arc;

use parquet::{
    DecodeResult,
    file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder},
};
use scanfleet_protocol::{Error, Result, wire::File};
use scanfleet_storage::{Files, Span};

/// Holds the footer of most files, and often the page index too.
const TAIL_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub struct Footer {
    pub metadata: Arc<ParquetMetaData>,
    /// The file's real size.
    pub size: u64,
}

impl Footer {
    /// Also returns the bytes that it fetched. A file of at most `small_file` bytes is fetched whole.
    pub async fn read(files: &Files, file: &File, small_file: u64, page_index: bool) -> Result<(Self, Vec<Span>)> {
        let tail = files
            .read_tail(file, |size| if size <= small_file { size } else { TAIL_BYTES.min(small_file.max(8)) })
            .await?;
        match tail.bytes.last_chunk() {
            Some(b"PAR1") => {}
            Some(b"PARE") => return Err(Error::unsupported("encrypted Parquet files are not supported")),
            _ if is_orc(&tail.bytes) => return Err(Error::unsupported("ORC files are not supported")),
            _ => {
                return Err(Error::data(
                    "it does not end as a Parquet file does; it is truncated or in another format",
                ));
            }
        }
        let size = tail.range().end;
        let policy = if page_index { PageIndexPolicy::Optional } else { PageIndexPolicy::Skip };
        let mut decoder =
            ParquetMetaDataPushDecoder::try_new(size).map_err(Error::data)?.with_page_index_policy(policy);
        let (mut spans, mut pushed) = (vec![tail], 0);
        loop {
            for span in &spans[pushed..] {
                decoder.push_range(span.range(), span.bytes.clone()).map_err(Error::data)?;
            }
            pushed = spans.len();
            match decoder.try_decode().map_err(Error::data)? {
                DecodeResult::Data(metadata) => {
                    return Ok((Self { metadata: Arc::new(metadata), size }, spans));
                }
                DecodeResult::NeedsData(ranges) => spans.extend(files.read_ranges(file, ranges).await?),
                DecodeResult::Finished => {}
            }
            if spans.len() == pushed {
                return Err(Error::data("the footer is corrupt"));
            }
        }
    }
}

/// An ORC file ends with its magic and one byte of length.
fn is_orc(tail: &[u8]) -> bool {
    matches!(tail.last_chunk(), Some([b'O', b'R', b'C', _]))
}
