use std::sync::LazyLock;

use prometheus_client::{
    metrics::{
        counter::Counter,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

pub(crate) struct Metrics {
    pub request_seconds: Histogram,
    pub read_bytes: Counter,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    request_seconds: Histogram::new(exponential_buckets(0.001, 2.0, 16)),
    read_bytes: Counter::default(),
});

pub fn register_metrics(registry: &mut Registry) {
    registry.register(
        "store_request_seconds",
        "Requests to object stores, with their retries",
        METRICS.request_seconds.clone(),
    );
    registry.register("store_read_bytes", "Bytes read from stores and local files", METRICS.read_bytes.clone());
}
