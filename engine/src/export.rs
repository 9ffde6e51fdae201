//! Writes masks as the file that a commit needs: Puffin for Iceberg, and a `.bin` file for Delta.

use std::{io::Write, os::unix::fs::PermissionsExt, path::Path, sync::Arc};

use arrow::{
    array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray},
    datatypes::Int64Type,
};
use scanfleet_client::Reader;
use scanfleet_codec::vector::FRAMING_BYTES;
use scanfleet_protocol::{Error, ErrorKind, Result, metadata_columns::POSITION};
use serde_json::json;

const PUFFIN_MAGIC: &[u8] = b"PFA1";
const DELTA_VERSION: &[u8] = &[1];

struct Blob {
    data_file: String,
    offset: i64,
    length: i64,
    cardinality: i64,
}

/// The file appears only when it is complete, and not at all if there is no mask.
pub async fn write(masks: &mut Reader, format: &str, directory: &Path) -> Result<RecordBatch> {
    let failed = |error: std::io::Error| {
        Error::new(ErrorKind::Storage, format!("cannot write to {}: {error}", directory.display()))
    };
    let (id, is_delta) = (uuid::Uuid::new_v4(), format == "delta");
    if directory.to_string_lossy().contains("://") {
        return Err(Error::invalid("masks are written to a local directory; upload the file from there"));
    }
    std::fs::create_dir_all(directory).map_err(failed)?;
    let name = if is_delta { format!("deletion_vector_{id}.bin") } else { format!("{id}-deletes.puffin") };
    let path = std::fs::canonicalize(directory).map_err(failed)?.join(name);
    let mut file = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(directory)
        .map_err(failed)?;

    let header = if is_delta { DELTA_VERSION } else { PUFFIN_MAGIC };
    let (mut blobs, mut size) = (Vec::new(), header.len() as i64);
    file.write_all(header).map_err(failed)?;
    while let Some(batch) = masks.next().await? {
        let (paths, counts, vectors) = (
            batch.column(0).as_string::<i32>(),
            batch.column(1).as_primitive::<Int64Type>(),
            batch.column(2).as_binary::<i32>(),
        );
        for row in 0..batch.num_rows() {
            let length = vectors.value(row).len() as i64;
            file.write_all(vectors.value(row)).map_err(failed)?;
            blobs.push(Blob {
                data_file: paths.value(row).into(),
                offset: size,
                length,
                cardinality: counts.value(row),
            });
            size += length;
        }
    }
    if is_delta && size > i32::MAX.into() {
        return Err(Error::limit("the vectors are over the 2 GiB that Delta's offsets reach; use a narrower filter"));
    }
    let footer = if is_delta { Vec::new() } else { puffin_footer(&blobs) };
    if !blobs.is_empty() {
        file.write_all(&footer).and_then(|()| file.as_file().sync_all()).map_err(failed)?;
        file.persist_noclobber(&path).map_err(|error| failed(error.error))?;
    }
    descriptors(&blobs, &path, size + footer.len() as i64, is_delta)
}

fn puffin_footer(blobs: &[Blob]) -> Vec<u8> {
    let describe = |blob: &Blob| {
        let properties = json!({"referenced-data-file": blob.data_file, "cardinality": blob.cardinality.to_string()});
        json!({
            "type": "deletion-vector-v1", "fields": [POSITION], "snapshot-id": -1, "sequence-number": -1,
            "offset": blob.offset, "length": blob.length, "properties": properties,
        })
    };
    let properties = json!({"created-by": concat!("scanfleet ", env!("CARGO_PKG_VERSION"))});
    let payload =
        json!({"blobs": blobs.iter().map(describe).collect::<Vec<_>>(), "properties": properties}).to_string();
    let no_flags = [0; 4];
    [PUFFIN_MAGIC, payload.as_bytes(), &(payload.len() as u32).to_le_bytes(), &no_flags, PUFFIN_MAGIC].concat()
}

/// The columns have the names that the format's own metadata uses.
fn descriptors(blobs: &[Blob], path: &Path, size: i64, is_delta: bool) -> Result<RecordBatch> {
    let numbers =
        |number: &dyn Fn(&Blob) -> i64| Arc::new(Int64Array::from_iter_values(blobs.iter().map(number))) as ArrayRef;
    let repeated = |text: &str| Arc::new(StringArray::new_repeated(text, blobs.len())) as ArrayRef;
    let data_files = Arc::new(StringArray::from_iter_values(blobs.iter().map(|blob| &blob.data_file))) as ArrayRef;
    let (offsets, cardinalities) = (numbers(&|blob| blob.offset), numbers(&|blob| blob.cardinality));
    let columns = if is_delta {
        let uri = url::Url::from_file_path(path).map_err(|()| Error::invalid("the directory has no URL"))?;
        vec![
            ("path", data_files),
            ("storageType", repeated("p")),
            ("pathOrInlineDv", repeated(uri.as_str())),
            ("offset", offsets),
            ("sizeInBytes", numbers(&|blob| blob.length - FRAMING_BYTES as i64)),
            ("cardinality", cardinalities),
        ]
    } else {
        vec![
            ("referenced_data_file", data_files),
            ("file_path", repeated(&path.to_string_lossy())),
            ("file_format", repeated("PUFFIN")),
            ("file_size_in_bytes", numbers(&|_| size)),
            ("content_offset", offsets),
            ("content_size_in_bytes", numbers(&|blob| blob.length)),
            ("record_count", cardinalities),
        ]
    };
    Ok(RecordBatch::try_from_iter(columns)?)
}
