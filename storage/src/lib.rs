//! Reads from local files and object stores, on behalf of a caller whose rights are checked on every read.

mod allow;
mod files;
mod guard;
mod local;
mod location;
mod metrics;
mod remote;
mod stores;

use std::{collections::BTreeMap, sync::Arc};

pub use allow::AllowList;
pub use files::{Files, ObjectInfo, Span};
pub use location::{Location, PathParts};
pub use metrics::register_metrics;
use object_store::ObjectStore;
use scanfleet_protocol::{Result, wire::Access};
pub use stores::{StoreOptions, aws_credentials};
use tokio::runtime::Handle;

pub struct StorageOptions {
    pub allow: AllowList,
    /// Options for the stores under each URL prefix, on top of the environment's.
    pub stores: BTreeMap<String, StoreOptions>,
    pub max_fetches: usize,
    pub max_fetch_bytes: u64,
    /// Ready-made stores by `scheme://bucket`, for embedders and tests.
    pub mounts: BTreeMap<String, Arc<dyn ObjectStore>>,
}

impl Default for StorageOptions {
    fn default() -> Self {
        Self {
            allow: AllowList::everything(),
            stores: BTreeMap::new(),
            max_fetches: 256,
            max_fetch_bytes: 256 << 20,
            mounts: BTreeMap::new(),
        }
    }
}

/// A process's connections to stores, and its bounds on requests in flight.
pub struct Storage {
    allow: AllowList,
    stores: stores::Stores,
    fetcher: Arc<remote::Fetcher>,
    /// Network I/O and blocking reads run here, whichever thread asks for them.
    runtime: Handle,
}

impl Storage {
    pub fn new(options: StorageOptions, runtime: Handle) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            allow: options.allow,
            stores: stores::Stores::new(options.stores, options.mounts)?,
            fetcher: Arc::new(remote::Fetcher::new(options.max_fetches, options.max_fetch_bytes, runtime.clone())),
            runtime,
        }))
    }

    /// The files as seen with these rights.
    pub fn files(self: &Arc<Self>, access: &Access) -> Result<Files> {
        Files::new(self.clone(), access)
    }

    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }
}
