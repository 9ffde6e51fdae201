//! An [`ObjectStore`] for libraries that read by themselves, held to the same allow-list.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use futures::{
    StreamExt, TryFutureExt,
    stream::{self, BoxStream},
};
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result, local::LocalFileSystem, path::Path,
};
use scanfleet_protocol::{Error, ErrorKind};

use crate::{Files, PathParts, files::Target, stores::Store};

struct Guarded {
    files: Files,
    file_system: String,
}

impl Files {
    /// A read-only store for the bucket or file system of `url`. Its errors have an [`Error`] as their source.
    pub fn object_store(&self, url: &str) -> Arc<dyn ObjectStore> {
        Arc::new(Guarded { files: self.clone(), file_system: PathParts::of(url).file_system.into() })
    }
}

impl Guarded {
    fn store(&self, path: Option<&Path>) -> Result<(Arc<Store>, String)> {
        let url = format!("{}/{}", self.file_system, path.map_or("", Path::as_ref));
        match self.files.target(&url).map_err(|error| wrap(error, &url))? {
            Target::Remote(object) => Ok((object.store, url)),
            Target::Local(_) => Ok((Arc::new(Store::open(Arc::new(LocalFileSystem::new()))), url)),
        }
    }

    fn listing(&self, prefix: Option<&Path>, offset: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (store, prefix, offset) = (self.store(prefix), prefix.cloned(), offset.cloned());
        let list = async move {
            let (store, url) = store?;
            let found = store.list(prefix.as_ref(), offset.as_ref(), usize::MAX).await;
            Ok(stream::iter(found.map_err(|error| wrap(store.explain(&error), &url))?).map(Ok))
        };
        list.try_flatten_stream().boxed()
    }
}

fn wrap(error: Error, url: &str) -> object_store::Error {
    match error.kind {
        ErrorKind::NotFound => object_store::Error::NotFound { path: url.into(), source: error.into() },
        _ => object_store::Error::Generic { store: "scanfleet", source: error.context(url).into() },
    }
}

fn read_only() -> object_store::Error {
    object_store::Error::NotSupported { source: "scanfleet never writes to a table".into() }
}

#[async_trait]
impl ObjectStore for Guarded {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let (store, url) = self.store(Some(location))?;
        store.client.get_opts(location, options).await.map_err(|error| wrap(store.explain(&error), &url))
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix, None)
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix, Some(offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let (store, url) = self.store(prefix)?;
        store.client.list_with_delimiter(prefix).await.map_err(|error| wrap(store.explain(&error), &url))
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        Err(read_only())
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Err(read_only())
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        paths.map(|_| Err(read_only())).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(read_only())
    }
}

impl fmt::Display for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Guarded({})", self.file_system)
    }
}

impl fmt::Debug for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
