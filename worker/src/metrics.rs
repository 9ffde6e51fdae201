use std::fmt;

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};
use scanfleet_protocol::api::WorkerLoad;

use crate::Worker;

struct Workers(Vec<Worker>);

type Metric = (&'static str, &'static str, fn(&WorkerLoad) -> u64);

const GAUGES: [Metric; 6] = [
    ("worker_assignments", "Assignments in progress", |load| load.assignments),
    ("worker_reserved_bytes", "Memory reserved for assignments", |load| load.reserved_bytes),
    ("delete_references", "References of tasks to deletes", |load| load.delete_references),
    ("delete_bytes_held", "Parsed deletes that a task refers to", |load| load.delete_bytes_held),
    ("delete_bytes_idle", "Parsed deletes kept for a later scan", |load| load.delete_bytes_idle),
    ("mask_bytes", "Masks resolved from equality deletes", |load| load.mask_bytes),
];
const COUNTERS: [Metric; 3] = [
    ("delete_loads", "Loads of a delete file or a part of one", |load| load.delete_loads),
    ("delete_hits", "Times that a delete was loaded already, or was being loaded", |load| load.delete_hits),
    ("evictions", "Times that an assignment's buffered output was dropped", |load| load.evictions),
];

/// Reports the sums over a process's workers.
pub fn register_metrics(registry: &mut Registry, workers: Vec<Worker>) {
    let memory: u64 = workers.iter().map(|worker| worker.options().memory).sum();
    registry.register("worker_memory_limit_bytes", "The budget for caches and buffers", ConstGauge::new(memory));
    registry.register_collector(Box::new(Workers(workers)));
}

impl Collector for Workers {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let loads: Vec<_> = self.0.iter().map(Worker::current_load).collect();
        for (name, help, value) in GAUGES {
            let gauge = ConstGauge::new(loads.iter().map(value).sum::<u64>());
            gauge.encode(encoder.encode_descriptor(name, help, None, MetricType::Gauge)?)?;
        }
        for (name, help, value) in COUNTERS {
            let counter = ConstCounter::new(loads.iter().map(value).sum::<u64>());
            counter.encode(encoder.encode_descriptor(name, help, None, MetricType::Counter)?)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers").finish_non_exhaustive()
    }
}
