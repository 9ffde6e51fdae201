//! What a process may use, with defaults from its cgroup.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use scanfleet_protocol::{Error, Result};
use scanfleet_storage::{AllowList, Storage, StorageOptions};
use scanfleet_worker::WorkerOptions;

use crate::Config;

const LEAST_MEMORY: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Resources {
    pub memory: Option<u64>,
    pub threads: Option<NonZeroUsize>,
    pub max_fetches: usize,
    pub stall_timeout: Duration,
}

impl Default for Resources {
    fn default() -> Self {
        Self {
            memory: None,
            threads: None,
            max_fetches: StorageOptions::default().max_fetches,
            stall_timeout: Duration::from_secs(30),
        }
    }
}

impl Resources {
    /// By default half of what the process may have. The rest is for the allocator, for sockets and for estimates
    /// that are too low.
    pub fn memory(&self) -> u64 {
        self.memory.unwrap_or_else(|| {
            let mut system = sysinfo::System::new();
            system.refresh_memory();
            system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) / 2
        })
    }

    pub fn storage(&self, config: &Config, allow: AllowList) -> Result<Arc<Storage>> {
        let options = StorageOptions {
            allow,
            stores: config.stores(),
            max_fetches: self.max_fetches,
            ..StorageOptions::default()
        };
        Storage::new(options, tokio::runtime::Handle::current())
    }

    /// For each of `workers` that share the process.
    pub fn worker_options(&self, config: &Config, workers: usize) -> WorkerOptions {
        let threads = self.threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        WorkerOptions {
            threads: threads.div_ceil(workers),
            memory: self.memory() / workers as u64,
            stall_timeout: self.stall_timeout,
            tuning: config.tuning,
        }
    }
}

/// Reads `512MiB`, `2GB` or a number of bytes, which must be at least a mebibyte.
pub fn parse_size(text: &str) -> Result<u64> {
    let size =
        text.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()).filter(|size| *size >= LEAST_MEMORY);
    size.ok_or_else(|| Error::invalid(format!("{text:?} is not a size of at least 1MiB, such as 512MiB or 4GiB")))
}
