//! Memory for plans. One that does not fit fails alone, before it is built.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use scanfleet_protocol::{Error, Result};

pub struct Budget {
    limit: u64,
    used: AtomicU64,
}

/// One plan's part, returned when the plan is dropped.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: AtomicU64,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: AtomicU64::new(0) }
    }

    pub fn open(self: &Arc<Self>) -> Charge {
        Charge { budget: self.clone(), bytes: AtomicU64::new(0) }
    }
}

impl Charge {
    pub fn add(&self, bytes: usize) -> Result<()> {
        let (bytes, Budget { limit, used }) = (bytes as u64, self.budget.as_ref());
        let within_limit = |used: u64| used.checked_add(bytes).filter(|used| used <= limit);
        used.fetch_update(Relaxed, Relaxed, within_limit).map_err(|_| {
            Error::limit(format!(
                "the scan is too large to plan within the limit of {limit} bytes; filter it, or raise --plan-memory"
            ))
        })?;
        self.bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes(), Relaxed);
    }
}
