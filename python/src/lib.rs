//! `scanfleet._native`: the engine, for the Python package to wrap.

mod reader;
mod runtime;

use std::{num::NonZeroUsize, path::PathBuf};

use pyo3::{prelude::*, types::PyCapsule};
use scanfleet_client::Client;
use scanfleet_engine::{Config, Engine, Resources, parse_size};
use scanfleet_protocol::{
    Prepared, Result,
    api::{Endpoint, ScanRequest},
};

use crate::{
    reader::{Batch, Reader, schema_capsule},
    runtime::{Runtime, raise},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A ticket, and the worker to read it from.
type EndpointPair = (String, Option<String>);

fn pairs(endpoints: &[Endpoint]) -> Vec<EndpointPair> {
    endpoints.iter().map(|endpoint| (endpoint.ticket.clone(), endpoint.worker_url.clone())).collect()
}

fn request(json: &str) -> Result<ScanRequest> {
    ScanRequest::from_json(json.as_bytes())
}

#[pyclass(frozen, module = "scanfleet._native")]
struct Session {
    engine: runtime::Owned<Engine>,
    runtime: Runtime,
}

impl Session {
    fn new(py: Python, engine: impl FnOnce() -> Result<Engine> + Send) -> PyResult<Self> {
        let runtime = Runtime::of_this_process(py).map_err(|error| raise(py, error))?;
        let engine = runtime.wait(py, async { engine() })?;
        Ok(Self { engine: runtime.own(engine), runtime })
    }
}

#[pymethods]
impl Session {
    #[staticmethod]
    #[pyo3(signature = (config=None, memory=None, threads=None))]
    fn local(
        py: Python,
        config: Option<PathBuf>,
        memory: Option<&str>,
        threads: Option<NonZeroUsize>,
    ) -> PyResult<Self> {
        Self::new(py, || {
            let resources = Resources { memory: memory.map(parse_size).transpose()?, threads, ..Resources::default() };
            Engine::local(&Config::load(config.as_deref())?, resources)
        })
    }

    #[staticmethod]
    #[pyo3(signature = (urls, token=None, ca_cert=None))]
    fn remote(py: Python, urls: Vec<String>, token: Option<&str>, ca_cert: Option<PathBuf>) -> PyResult<Self> {
        Self::new(py, || Client::new(&urls, token, ca_cert.as_deref()).map(Engine::Remote))
    }

    fn plan(&self, py: Python, request_json: &str) -> PyResult<Plan> {
        self.runtime.wait(py, async { self.engine.prepare(&request(request_json)?).await.map(Plan) })
    }

    fn open(&self, py: Python, endpoints: Vec<EndpointPair>) -> PyResult<Reader> {
        let endpoints = endpoints.into_iter().map(|(ticket, worker_url)| Endpoint { ticket, worker_url }).collect();
        Ok(Reader::new(self.runtime, self.runtime.wait(py, self.engine.read(endpoints))?))
    }

    fn write_masks(&self, py: Python, request_json: &str, directory: PathBuf) -> PyResult<Batch> {
        self.runtime
            .wait(py, async { Ok(Batch(self.engine.write_masks(&request(request_json)?, &directory).await?.0)) })
    }

    fn explain(&self, py: Python, request_json: &str) -> PyResult<String> {
        self.runtime
            .wait(py, async { Ok(serde_json::json!(self.engine.explain(&request(request_json)?).await?).to_string()) })
    }

    fn snapshots(&self, py: Python, table: &str) -> PyResult<String> {
        self.runtime.wait(py, async { Ok(serde_json::json!(self.engine.snapshots(table).await?).to_string()) })
    }

    fn tables(&self, py: Python) -> PyResult<Vec<String>> {
        self.runtime.wait(py, self.engine.tables())
    }
}

#[pyclass(frozen, module = "scanfleet._native")]
struct Plan(Prepared);

#[pymethods]
impl Plan {
    #[getter]
    fn endpoints(&self) -> Vec<EndpointPair> {
        pairs(&self.0.endpoints)
    }

    #[getter]
    fn pin(&self) -> String {
        self.0.summary.pin.to_token()
    }

    #[getter]
    fn snapshot(&self) -> Option<i64> {
        self.0.summary.snapshot
    }

    #[getter]
    fn tasks(&self) -> u64 {
        self.0.summary.tasks
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        schema_capsule(py, &self.0.schema)
    }
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    // A decoder's panic on a corrupt file becomes an exception that names the file, and needs no second report.
    std::panic::set_hook(Box::new(|_| {}));
    // Our allocator turns huge pages off for the whole process as it loads. Other libraries may want them.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(false);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Session>()?;
    module.add_class::<Plan>()?;
    module.add_class::<Reader>()?;
    module.add_class::<Batch>()
}
