//! Waits for the engine from Python: without the GIL, with Ctrl-C, and never across a fork.

use std::{mem::ManuallyDrop, ops::Deref, pin::pin, time::Duration};

use pyo3::prelude::*;
use scanfleet_protocol::{Error, Result, lock::Mutex};

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Lives as long as its process. A forked child has none of its threads, so it starts its own.
#[derive(Clone, Copy)]
pub struct Runtime {
    process: u32,
    tokio: &'static tokio::runtime::Runtime,
}

impl Runtime {
    /// Takes the GIL, so that no other thread forks while the lock is held.
    pub fn of_this_process(_gil: Python) -> Result<Self> {
        static CURRENT: Mutex<Option<Runtime>> = Mutex::new(None);
        let mut current = CURRENT.lock();
        if let Some(runtime) = current.filter(Self::is_here) {
            return Ok(runtime);
        }
        let tokio = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_name("scanfleet-io")
            .build()
            .map_err(Error::internal)?;
        Ok(*current.insert(Self { process: std::process::id(), tokio: Box::leak(Box::new(tokio)) }))
    }

    fn is_here(&self) -> bool {
        self.process == std::process::id()
    }

    pub fn check(&self) -> Result<()> {
        let inherited = || Error::invalid("this scan was opened before the process forked; open it again in the child");
        self.is_here().then_some(()).ok_or_else(inherited)
    }

    /// For a thread that Python does not know.
    pub fn block_on<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.check()?;
        self.tokio.block_on(work)
    }

    pub fn wait<T: Send>(&self, py: Python, work: impl Future<Output = Result<T>> + Send) -> PyResult<T> {
        let mut work = pin!(work);
        loop {
            let step = async { tokio::time::timeout(SIGNAL_INTERVAL, work.as_mut()).await.ok().transpose() };
            if let Some(value) = py.detach(|| self.block_on(step)).map_err(|error| raise(py, error))? {
                return Ok(value);
            }
            py.check_signals()?;
        }
    }

    pub fn own<T>(&self, value: T) -> Owned<T> {
        Owned { runtime: *self, value: Some(value) }
    }
}

/// Leaks its value in a forked child, where dropping it could wait for a lock that no thread will release.
pub struct Owned<T> {
    runtime: Runtime,
    value: Option<T>,
}

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("the value is taken only when it is dropped")
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.runtime.is_here() {
            let _leaked = ManuallyDrop::new(self.value.take());
        }
    }
}

pub fn raise(py: Python, error: Error) -> PyErr {
    let exception = py
        .import("scanfleet.errors")
        .and_then(|errors| errors.call_method1("from_kind", (format!("{:?}", error.kind), error.message)));
    exception.map_or_else(|failure| failure, PyErr::from_value)
}
