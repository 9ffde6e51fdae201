use std::{ops::Range, path::PathBuf, sync::Arc};

use bytes::Bytes;
use futures::future::try_join_all;
use object_store::{ObjectMeta, path::Path};
use scanfleet_protocol::{
    Error, ErrorKind, Result, digest,
    wire::{Access, Credential, File},
};
use tokio::runtime::Handle;

use crate::{
    AllowList, Location, Storage,
    local::{self, LocalFile},
    metrics::READ_BYTES,
    remote::Object,
};

/// Ranges this close are fetched as one.
const MERGE_GAP: u64 = 64 << 10;
/// Stops a walk through a cycle of links.
const MAX_DIRECTORY_DEPTH: usize = 32;

/// Bytes of a file, and where in the file they start.
#[derive(Clone, Debug, Default)]
pub struct Span {
    pub offset: u64,
    pub bytes: Bytes,
}

impl Span {
    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + self.bytes.len() as u64
    }
}

#[derive(Clone, Debug)]
pub struct ObjectInfo {
    /// Relative to the directory that was listed.
    pub name: String,
    pub size: u64,
    pub etag: String,
    pub modified_ms: i64,
}

pub(crate) enum Target {
    Local(PathBuf),
    Remote(Object),
}

/// Storage as one caller may use it. Errors leave the file's name to the caller, who knows its role.
#[derive(Clone)]
pub struct Files(Arc<Rights>);

struct Rights {
    storage: Arc<Storage>,
    allow: AllowList,
    credentials: Vec<Credential>,
    scope: u64,
}

impl Files {
    pub(crate) fn new(storage: Arc<Storage>, access: &Access) -> Result<Self> {
        let allow =
            if access.prefixes.is_empty() { AllowList::everything() } else { AllowList::only(&access.prefixes)? };
        let scope = digest(format!("{:?}", (&access.scope, &access.prefixes)));
        Ok(Self(Arc::new(Rights { storage, allow, credentials: access.credentials.clone(), scope })))
    }

    /// Equal for callers with equal rights. It is part of every cache key, so a hit needs no further check.
    pub fn cache_scope(&self) -> u64 {
        self.0.scope
    }

    pub fn runtime(&self) -> &Handle {
        &self.0.storage.runtime
    }

    /// Fails unless the caller may read `url`.
    pub fn authorize(&self, url: &str) -> Result<Location> {
        let (location, lists) = (Location::parse(url)?, [&self.0.storage.allow, &self.0.allow]);
        if lists.iter().all(|list| list.is_everything()) {
            return Ok(location);
        }
        let location = location.resolved();
        match lists.map(|list| list.allows(&location)) {
            [false, _] => Err(Error::denied("it is outside the server's --allow prefixes")),
            [_, false] => Err(Error::denied("it is outside the prefixes that this token may read")),
            _ => Ok(location),
        }
    }

    pub(crate) fn target(&self, url: &str) -> Result<Target> {
        Ok(match self.authorize(url)? {
            Location::Local(path) => Target::Local(path),
            Location::Remote { cloud, bucket, key } => Target::Remote(Object {
                fetcher: self.0.storage.fetcher.clone(),
                // This refuses `..` and empty segments.
                path: Path::parse(&key).map_err(Error::invalid)?,
                store: self.0.storage.stores.get(cloud, &bucket, &key, &self.0.credentials)?,
            }),
        })
    }

    /// A whole file of at most `limit` bytes.
    pub async fn read(&self, url: &str, limit: usize) -> Result<Bytes> {
        let bytes = match self.target(url)? {
            Target::Remote(object) => object.read(limit as u64).await?,
            Target::Local(path) => match LocalFile::open(&path, "")? {
                file if file.size > limit as u64 => None,
                file => Some(file.read(0..file.size, self.runtime()).await?),
            },
        };
        bytes.map(counted).ok_or_else(|| Error::limit(format!("the file is over the limit of {limit} bytes")))
    }

    /// The end of a file, whatever size its table claims for it. `length` gives the bytes wanted of a file of a size.
    pub async fn read_tail(&self, file: &File, length: impl Fn(u64) -> u64) -> Result<Span> {
        let tail = |size: u64| size.saturating_sub(length(size))..size;
        let span = |size, bytes| Span { offset: tail(size).start, bytes: counted(bytes) };
        let object = match self.target(&file.url)? {
            Target::Remote(object) => object,
            Target::Local(path) => {
                let local = LocalFile::open(&path, &file.etag)?;
                return Ok(span(local.size, local.read(tail(local.size), self.runtime()).await?));
            }
        };
        match object.read_range(tail(file.size), &file.etag).await {
            Ok((bytes, size)) if size == file.size && size > 0 => return Ok(span(size, bytes)),
            Err(error) if error.kind != ErrorKind::Data && !error.message.to_lowercase().contains("range") => {
                return Err(error);
            }
            _ => {}
        }
        let size = object.head(&file.etag).await?.size;
        Ok(span(size, object.read_range(tail(size), &file.etag).await?.0))
    }

    /// Spans that cover these ranges. Nearby ranges share a span.
    pub async fn read_ranges(&self, file: &File, ranges: Vec<Range<u64>>) -> Result<Vec<Span>> {
        let span = |range: &Range<u64>, bytes| Span { offset: range.start, bytes: counted(bytes) };
        let ranges = merged(ranges);
        match self.target(&file.url)? {
            Target::Local(path) => {
                let local = &LocalFile::open(&path, &file.etag)?;
                try_join_all(
                    ranges
                        .into_iter()
                        .map(async |range| Ok(span(&range, local.read(range.clone(), self.runtime()).await?))),
                )
                .await
            }
            Target::Remote(object) => {
                try_join_all(
                    ranges
                        .into_iter()
                        .map(async |range| Ok(span(&range, object.read_range(range.clone(), &file.etag).await?.0))),
                )
                .await
            }
        }
    }

    /// `None` if there is no file by this name.
    pub async fn stat(&self, url: &str) -> Result<Option<ObjectInfo>> {
        match self.target(url)? {
            Target::Local(path) => {
                Ok(path.metadata().ok().filter(|found| found.is_file()).map(|found| local_info(String::new(), &found)))
            }
            Target::Remote(object) if object.path.is_root() => Ok(None),
            Target::Remote(object) => match object.head("").await {
                Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
                found => Ok(Some(remote_info(found?, &object.path))),
            },
        }
    }

    /// Whether anything is in this directory, without listing all of it.
    pub async fn has_entries(&self, url: &str) -> Result<bool> {
        match self.target(url)? {
            Target::Local(path) => Ok(path.read_dir().is_ok_and(|mut entries| entries.next().is_some())),
            Target::Remote(object) => {
                let first = async |object: Object| object.store.list(Some(&object.path), None, 1).await;
                Ok(!object.request(0, first).await?.is_empty())
            }
        }
    }

    /// The files at any depth under a directory, in no particular order.
    pub async fn list(&self, url: &str) -> Result<Vec<ObjectInfo>> {
        match self.target(url)? {
            Target::Remote(object) => {
                let list = async |object: Object| {
                    let found = object.store.list(Some(&object.path), None, usize::MAX).await?;
                    Ok(found.into_iter().map(|meta| remote_info(meta, &object.path)).collect())
                };
                object.request(0, list).await
            }
            Target::Local(root) => {
                let files = self.clone();
                self.runtime().spawn_blocking(move || files.walk(&root)).await.map_err(Error::internal)?
            }
        }
    }

    fn walk(&self, root: &std::path::Path) -> Result<Vec<ObjectInfo>> {
        let (mut found, mut pending) = (Vec::new(), vec![String::new()]);
        while let Some(prefix) = pending.pop() {
            let directory = root.join(&prefix);
            self.authorize(&directory.to_string_lossy()).map_err(|error| error.context(&prefix))?;
            if prefix.matches('/').count() > MAX_DIRECTORY_DEPTH {
                return Err(Error::limit(format!("directories are nested deeper than {MAX_DIRECTORY_DEPTH} levels")));
            }
            for (name, metadata) in local::list(&directory)? {
                if metadata.is_dir() {
                    pending.push(format!("{prefix}{name}/"));
                } else {
                    found.push(local_info(format!("{prefix}{name}"), &metadata));
                }
            }
        }
        Ok(found)
    }
}

fn counted(bytes: Bytes) -> Bytes {
    READ_BYTES.inc_by(bytes.len() as u64);
    bytes
}

fn local_info(name: String, metadata: &std::fs::Metadata) -> ObjectInfo {
    let modified = metadata.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    let modified_ms = modified.map_or(0, |since| since.as_millis() as i64);
    ObjectInfo { name, size: metadata.len(), etag: local::etag(metadata), modified_ms }
}

fn remote_info(meta: ObjectMeta, directory: &Path) -> ObjectInfo {
    let name =
        meta.location.as_ref().get(directory.as_ref().len()..).unwrap_or_default().trim_start_matches('/').to_owned();
    ObjectInfo {
        name,
        size: meta.size,
        etag: meta.e_tag.unwrap_or_default(),
        modified_ms: meta.last_modified.timestamp_millis(),
    }
}

pub(crate) fn too_short(size: u64, wanted: &Range<u64>) -> Error {
    Error::data(format!("the file has {size} bytes, but bytes {} to {} are needed", wanted.start, wanted.end))
}

fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let near = next.start <= kept.end.saturating_add(MERGE_GAP);
        if near {
            kept.end = kept.end.max(next.end);
        }
        near
    });
    ranges
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use object_store::{ObjectStore, ObjectStoreExt, memory::InMemory};

    use super::*;
    use crate::StorageOptions;

    fn files(options: StorageOptions, prefixes: &[&str]) -> Files {
        let access =
            Access { prefixes: prefixes.iter().map(|prefix| prefix.to_string()).collect(), ..Access::default() };
        Storage::new(options, Handle::current()).unwrap().files(&access).unwrap()
    }

    #[test]
    fn nearby_ranges_merge() {
        assert_eq!(merged(vec![900_000..900_010, 20..30, 0..10, 5..5]), [0..30, 900_000..900_010]);
    }

    #[tokio::test]
    async fn nothing_leads_out_of_an_allowed_directory() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name).to_str().unwrap().to_owned();
        for directory in ["lake", "lakehouse"] {
            fs::create_dir(at(directory)).unwrap();
            fs::write(at(&format!("{directory}/file")), directory).unwrap();
        }
        symlink(at("lakehouse"), at("lake/link")).unwrap();
        let by_server =
            files(StorageOptions { allow: AllowList::only(&[at("lake")]).unwrap(), ..Default::default() }, &[]);
        let by_token = files(StorageOptions::default(), &[&at("lake")]);

        for files in [by_server, by_token] {
            assert_eq!(files.read(&at("lake/file"), 100).await.unwrap(), "lake");
            for outside in
                ["lakehouse/file", "lake/../lakehouse/file", "lake/link/file", "lake/link/missing", "missing"]
            {
                assert_eq!(files.read(&at(outside), 100).await.unwrap_err().kind, ErrorKind::Denied, "{outside}");
            }
            assert_eq!(files.read(&at("lake/missing/../link/file"), 100).await.unwrap_err().kind, ErrorKind::NotFound);
            assert_eq!(files.list(&at("lake")).await.unwrap_err().kind, ErrorKind::Denied);
        }
    }

    async fn bucket_with(content: Vec<u8>) -> StorageOptions {
        let store = InMemory::new();
        store.put(&"t/file".into(), content.into()).await.unwrap();
        StorageOptions {
            mounts: [("s3://lake".to_owned(), Arc::new(store) as Arc<dyn ObjectStore>)].into(),
            ..Default::default()
        }
    }

    #[tokio::test]
    async fn nothing_leads_out_of_an_allowed_prefix() {
        let files = files(bucket_with(vec![1]).await, &["s3a://lake/u/"]);
        for url in ["s3://lake/t/file", "s3://lake/u/../t/file", "s3://lake/u2/file", "s3://other/u/file", "/u/file"] {
            let kind = files.read(url, 100).await.unwrap_err().kind;
            assert!(matches!(kind, ErrorKind::Denied | ErrorKind::Invalid), "{url}: {kind:?}");
        }
    }

    #[tokio::test]
    async fn the_tail_is_found_whatever_size_the_table_claims() {
        let files = files(bucket_with((0..100).collect()).await, &[]);
        for size in [0, 50, 100, 102, 5000] {
            let file = File { url: "s3://lake/t/file".into(), size, ..File::default() };
            let tail = files.read_tail(&file, |_| 4).await.unwrap();
            assert_eq!((tail.offset, tail.bytes.as_ref()), (96, [96, 97, 98, 99].as_slice()), "{size}");
        }
    }

    #[tokio::test]
    async fn a_large_range_is_put_together_from_its_parts() {
        let content: Vec<u8> = (0..5_000_000u32).flat_map(u32::to_le_bytes).collect();
        let files = files(bucket_with(content.clone()).await, &[]);
        let file = File { url: "s3://lake/t/file".into(), ..File::default() };
        let spans = files.read_ranges(&file, vec![3..10, 10..19_000_001]).await.unwrap();
        assert!(spans.len() == 1 && spans[0].bytes == content[3..19_000_001]);
    }
}
