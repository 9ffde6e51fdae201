//! Local files. These bypass object_store, whose thread hop for each read costs more than a small file does.

use std::{
    fs::{self, File, Metadata},
    io,
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    sync::Arc,
};

use bytes::Bytes;
use rustix::fs::{Mode, OFlags};
use scanfleet_protocol::{Error, ErrorKind, Result};
use tokio::runtime::Handle;

use crate::{files::too_short, stores::changed};

pub(crate) struct LocalFile {
    file: Arc<File>,
    pub size: u64,
}

impl LocalFile {
    pub fn open(path: &Path, expected_etag: &str) -> Result<Self> {
        // Without NONBLOCK, opening a named pipe would hang.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty()).map_err(|errno| explain(errno.into()))?);
        let metadata = file.metadata().map_err(explain)?;
        if !metadata.is_file() {
            return Err(Error::not_found("it is not a regular file"));
        }
        if !expected_etag.is_empty() && etag(&metadata) != expected_etag {
            return Err(changed());
        }
        Ok(Self { file: Arc::new(file), size: metadata.len() })
    }

    pub async fn read(&self, range: Range<u64>, runtime: &Handle) -> Result<Bytes> {
        if range.end > self.size {
            return Err(too_short(self.size, &range));
        }
        let mut buffer = vec![0; (range.end - range.start) as usize];
        let cached = read_cached(&self.file, &mut buffer, range.start);
        if cached == buffer.len() {
            return Ok(buffer.into());
        }
        let file = self.file.clone();
        let read =
            move || file.read_exact_at(&mut buffer[cached..], range.start + cached as u64).map(|()| buffer.into());
        runtime.spawn_blocking(read).await.map_err(Error::internal)?.map_err(explain)
    }
}

/// Copies what the page cache holds, and never waits for the disk.
#[cfg(target_os = "linux")]
fn read_cached(file: &File, buffer: &mut [u8], offset: u64) -> usize {
    rustix::io::preadv2(file, &mut [io::IoSliceMut::new(buffer)], offset, rustix::io::ReadWriteFlags::NOWAIT)
        .unwrap_or(0)
}

#[cfg(not(target_os = "linux"))]
fn read_cached(_: &File, _: &mut [u8], _: u64) -> usize {
    0
}

/// Leaves out the inode, which differs between machines that mount the same files.
pub(crate) fn etag(metadata: &Metadata) -> String {
    format!("{:x}.{:x}-{:x}", metadata.mtime(), metadata.mtime_nsec(), metadata.len())
}

/// A directory's entries by name, with links followed. Empty if there is no such directory.
pub(crate) fn list(directory: &Path) -> Result<Vec<(String, Metadata)>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        entries => entries.map_err(explain)?,
    };
    let describe = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.map_err(explain)?;
        let name = entry
            .file_name()
            .into_string()
            .map_err(|name| Error::data(format!("the file name {name:?} is not UTF-8")))?;
        // A broken link is listed as itself, so that reading it fails and it is not skipped.
        Ok((name, fs::metadata(entry.path()).or_else(|_| entry.metadata()).map_err(explain)?))
    };
    entries.map(describe).collect()
}

fn explain(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Error::not_found("the file does not exist"),
        io::ErrorKind::PermissionDenied => Error::denied(error),
        _ => Error::new(ErrorKind::Storage, error),
    }
}
