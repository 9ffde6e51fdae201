use std::sync::{LazyLock, OnceLock};

use prometheus_client::{
    metrics::{
        counter::Counter,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

/// Set only in a server. A histogram has a lock, which a Python process could fork with.
pub(crate) static REQUEST_SECONDS: OnceLock<Histogram> = OnceLock::new();
pub(crate) static READ_BYTES: LazyLock<Counter> = LazyLock::new(Counter::default);

pub fn register_metrics(registry: &mut Registry) {
    let request_seconds = REQUEST_SECONDS.get_or_init(|| Histogram::new(exponential_buckets(0.001, 2.0, 16)));
    registry.register(
        "store_request_seconds",
        "Requests to object stores, with their retries",
        request_seconds.clone(),
    );
    registry.register("store_read_bytes", "Bytes read from stores and local files", READ_BYTES.clone());
}
