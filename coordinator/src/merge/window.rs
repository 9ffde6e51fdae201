//! How far a stream runs ahead of its reader.

/// Bytes read and bytes decoded, for each thread of the fleet.
const BYTES_PER_THREAD: u64 = 64 << 20;
const MOST_RUNS_PER_THREAD: usize = 32;
const MOST_RUNS: usize = 1024;
/// From an object store, each step of growth costs round trips, and a run waits about as long as it decodes.
const REMOTE_GROWTH: usize = 32;
const REMOTE_DEPTH: usize = 2;

pub struct Window {
    tasks: usize,
    has_limit: bool,
    is_remote: bool,
    /// A moving average over the assignments that have ended. Absent before the first.
    bytes_per_run: Option<u64>,
}

impl Window {
    pub fn new(has_limit: bool, is_remote: bool) -> Self {
        Self { tasks: 1, has_limit, is_remote, bytes_per_run: None }
    }

    pub fn tasks(&self) -> usize {
        self.tasks
    }

    /// The reader took an output. With a limit it may want nothing more, so that alone earns nothing.
    pub fn read(&mut self) {
        if !self.has_limit {
            self.tasks = self.tasks.saturating_mul(if self.is_remote { REMOTE_GROWTH } else { 2 });
        }
    }

    pub fn ended(&mut self, bytes: u64) {
        self.tasks = self.tasks.saturating_mul(2);
        // Quick to rise and slow to fall, since rising is what memory depends on.
        self.bytes_per_run = Some(self.bytes_per_run.map_or(bytes, |usual| bytes.max((usual * 3 + bytes) / 4)));
    }

    /// How many more tasks may start. A selective scan reads little of each file, so it has more in flight.
    pub fn room(&self, tasks_running: usize, runs: usize, threads: usize) -> u32 {
        let by_bytes =
            self.bytes_per_run.map_or(0, |bytes| (BYTES_PER_THREAD * threads as u64 / bytes.max(1)) as usize);
        let wanted = by_bytes.max(threads + 1) * if self.is_remote { REMOTE_DEPTH } else { 1 };
        // What has been handed out cannot go to a worker that joins.
        let most_runs = wanted.min((threads + 1) * MOST_RUNS_PER_THREAD).min(MOST_RUNS);
        if runs >= most_runs { 0 } else { self.tasks.saturating_sub(tasks_running).min(u32::MAX as usize) as u32 }
    }
}
