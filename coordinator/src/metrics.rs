use std::{
    fmt,
    sync::{LazyLock, atomic::AtomicI64},
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        MetricType,
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use crate::{Coordinator, Workers};

#[derive(Default)]
pub struct Metrics {
    pub scans: Outcomes,
    pub active: Gauge,
    pub backlog: Gauge,
    pub rows: Counter,
    pub sent_bytes: Counter,
    pub task_retries: Counter,
}

/// Each counter is at hand, because the family has a lock, which a Python process could fork with.
pub struct Outcomes {
    family: Family<[(&'static str, &'static str); 1], Counter>,
    pub ok: Counter,
    pub error: Counter,
    pub cancelled: Counter,
}

impl Default for Outcomes {
    fn default() -> Self {
        let family = Family::<_, Counter>::default();
        let [ok, error, cancelled] =
            ["ok", "error", "cancelled"].map(|outcome| family.get_or_create_owned(&[("outcome", outcome)]));
        Self { family, ok, error, cancelled }
    }
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

pub fn register_metrics(registry: &mut Registry, coordinator: &Coordinator) {
    registry.register("scans", "Streams that have ended", METRICS.scans.family.clone());
    registry.register("scans_active", "Streams in progress", METRICS.active.clone());
    registry.register(
        "backlog_tasks",
        "Tasks left in streams that wait for workers, and not for clients",
        METRICS.backlog.clone(),
    );
    registry.register("rows", "Rows delivered", METRICS.rows.clone());
    registry.register("sent_bytes", "Bytes of rows delivered", METRICS.sent_bytes.clone());
    registry.register("task_retries", "Tasks started again on another worker", METRICS.task_retries.clone());
    registry.register_collector(Box::new(WorkerCount(coordinator.0.workers.clone())));
}

/// Adds to a gauge until it is dropped.
pub struct Raised(&'static Gauge<i64, AtomicI64>, i64);

impl Raised {
    pub fn by(gauge: &'static Gauge, amount: i64) -> Self {
        gauge.inc_by(amount);
        Self(gauge, amount)
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        self.0.dec_by(self.1);
    }
}

struct WorkerCount(Workers);

impl Collector for WorkerCount {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let count = ConstGauge::new(self.0.borrow().len() as u64);
        count.encode(encoder.encode_descriptor("workers", "Workers that take new work", None, MetricType::Gauge)?)
    }
}

impl fmt::Debug for WorkerCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerCount").finish_non_exhaustive()
    }
}
