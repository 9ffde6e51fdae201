use std::num::{NonZeroU64, NonZeroUsize};

use serde::Deserialize;

/// How work is cut up. No setting changes which rows a scan returns, or their order.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    batch_rows: Option<NonZeroUsize>,
    slice_rows: Option<NonZeroUsize>,
    task_bytes: Option<NonZeroU64>,
    assignment_bytes: Option<NonZeroU64>,
    /// Places each task by itself, to measure what grouping saves.
    pub ignore_groups: bool,
}

impl Tuning {
    /// The most rows that are decoded at once.
    pub fn batch_rows(&self) -> usize {
        self.batch_rows.map_or(32 << 10, NonZeroUsize::get)
    }

    /// The most rows that one thread takes from a row group that has a page index.
    pub fn slice_rows(&self) -> usize {
        self.slice_rows.map_or(1 << 20, NonZeroUsize::get)
    }

    /// A larger file is split into several tasks. All coordinators of a fleet must agree on it.
    pub fn task_bytes(&self) -> u64 {
        self.task_bytes.map_or(128 << 20, NonZeroU64::get)
    }

    pub fn assignment_bytes(&self) -> u64 {
        self.assignment_bytes.map_or(16 << 20, NonZeroU64::get)
    }
}
