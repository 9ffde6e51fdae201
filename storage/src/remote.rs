//! Requests to object stores, bounded in number and in bytes.

use std::{ops::Range, sync::Arc, time::Instant};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{GetOptions, ObjectMeta, path::Path};
use scanfleet_protocol::{Error, Result};
use tokio::{runtime::Handle, sync::Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::{files::too_short, metrics::REQUEST_SECONDS, stores::Store};

/// A larger range is fetched in parts, since one connection to a store is slower than the network.
const PART_BYTES: u64 = 8 << 20;
const PARTS_IN_FLIGHT: usize = 8;

pub(crate) struct Fetcher {
    requests: Semaphore,
    kibibytes: Semaphore,
    max_kibibytes: u32,
    runtime: Handle,
}

impl Fetcher {
    pub fn new(max_requests: usize, max_bytes: u64, runtime: Handle) -> Self {
        let max_kibibytes = (max_bytes >> 10).clamp(1, u32::MAX.into()) as u32;
        let requests = Semaphore::new(max_requests.clamp(1, Semaphore::MAX_PERMITS));
        Self { requests, kibibytes: Semaphore::new(max_kibibytes as usize), max_kibibytes, runtime }
    }
}

/// An object that the caller may read.
#[derive(Clone)]
pub(crate) struct Object {
    pub fetcher: Arc<Fetcher>,
    pub store: Arc<Store>,
    pub path: Path,
}

impl Object {
    /// Runs a request on the I/O runtime. Dropping the future cancels it.
    pub async fn request<T, F>(&self, bytes: u64, request: impl FnOnce(Self) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send,
    {
        let object = self.clone();
        let task = self.fetcher.runtime.spawn(async move {
            let Fetcher { requests, kibibytes, max_kibibytes, .. } = object.fetcher.as_ref();
            let _bytes = kibibytes.acquire_many((bytes >> 10).min((*max_kibibytes).into()) as u32).await;
            let _slot = requests.acquire().await;
            let started = Instant::now();
            let result = request(object.clone()).await;
            if let Some(histogram) = REQUEST_SECONDS.get() {
                histogram.observe(started.elapsed().as_secs_f64());
            }
            result.map_err(|error| object.store.explain(&error))
        });
        AbortOnDropHandle::new(task).await.map_err(Error::internal)?
    }

    pub async fn head(&self, etag: &str) -> Result<ObjectMeta> {
        let options = matching(etag).with_head(true);
        self.request(0, async move |object| Ok(object.store.client.get_opts(&object.path, options).await?.meta)).await
    }

    /// The whole object, or `None` if it is larger than `limit`.
    pub async fn read(&self, limit: u64) -> Result<Option<Bytes>> {
        self.request(0, async move |object| {
            let found = object.store.client.get_opts(&object.path, GetOptions::new()).await?;
            if found.meta.size > limit { Ok(None) } else { found.bytes().await.map(Some) }
        })
        .await
    }

    /// The bytes of a range that is not empty, and the object's size.
    pub async fn read_range(&self, range: Range<u64>, etag: &str) -> Result<(Bytes, u64)> {
        let starts = (range.start..range.end).step_by(PART_BYTES as usize);
        let parts = starts.map(|start| self.read_part(start..range.end.min(start.saturating_add(PART_BYTES)), etag));
        let parts: Vec<(Vec<Bytes>, u64)> = stream::iter(parts).buffered(PARTS_IN_FLIGHT).try_collect().await?;
        let size = parts.first().map_or(0, |(_, size)| *size);
        let chunks: Vec<Bytes> = parts.into_iter().flat_map(|(chunks, _)| chunks).collect();
        let bytes = if let [only] = chunks.as_slice() { only.clone() } else { chunks.concat().into() };
        if bytes.len() as u64 != range.end - range.start {
            return Err(too_short(size, &range));
        }
        Ok((bytes, size))
    }

    async fn read_part(&self, range: Range<u64>, etag: &str) -> Result<(Vec<Bytes>, u64)> {
        let bytes = range.end - range.start;
        let options = matching(etag).with_range(Some(range));
        self.request(bytes, async move |object| {
            let found = object.store.client.get_opts(&object.path, options).await?;
            let size = found.meta.size;
            Ok((found.into_stream().try_collect().await?, size))
        })
        .await
    }
}

fn matching(etag: &str) -> GetOptions {
    GetOptions::new().with_if_match((!etag.is_empty()).then_some(etag))
}
