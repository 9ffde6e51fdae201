//! Batches, handed over through Arrow's C interfaces without a copy.

use std::{sync::Arc, thread::ThreadId};

use arrow::{
    array::{Array, RecordBatch, RecordBatchReader, StructArray},
    datatypes::{Schema, SchemaRef},
    error::ArrowError,
    ffi::{FFI_ArrowArray, FFI_ArrowSchema},
    ffi_stream::FFI_ArrowArrayStream,
};
use pyo3::{exceptions::PyKeyboardInterrupt, prelude::*, types::PyCapsule};
use scanfleet_protocol::{Error, ErrorKind, Result, Stats, lock::Mutex};
use tokio_util::sync::CancellationToken;

use crate::{
    EndpointPair, pairs,
    runtime::{Owned, Runtime, raise},
};

#[pyclass(frozen, module = "scanfleet._native")]
#[derive(Clone)]
pub struct Reader(Arc<Shared>);

struct Shared {
    runtime: Runtime,
    schema: SchemaRef,
    batches: Owned<tokio::sync::Mutex<scanfleet_client::Reader>>,
    /// Ends the wait of a thread that holds `batches`.
    closed: CancellationToken,
    /// Statistics and tasks done, which one thread may ask for while another waits for a batch.
    progress: Mutex<(Stats, u64)>,
}

impl Reader {
    pub fn new(runtime: Runtime, reader: scanfleet_client::Reader) -> Self {
        Self(Arc::new(Shared {
            runtime,
            schema: reader.schema().clone(),
            batches: runtime.own(reader.into()),
            closed: CancellationToken::new(),
            progress: Mutex::default(),
        }))
    }

    async fn next(&self) -> Result<Option<RecordBatch>> {
        let mut reader = self.0.batches.lock().await;
        let batch = match self.0.closed.run_until_cancelled(reader.next()).await {
            Some(batch) => batch,
            None => {
                reader.fail(closed());
                reader.next().await
            }
        };
        *self.0.progress.lock() = (reader.stats(), reader.tasks_done());
        batch
    }

    async fn stop(&self) -> Result<()> {
        self.0.closed.cancel();
        self.0.batches.lock().await.fail(closed());
        Ok(())
    }
}

#[pymethods]
impl Reader {
    fn next_batch(&self, py: Python) -> PyResult<Option<Batch>> {
        Ok(self.0.runtime.wait(py, self.next())?.map(Batch))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        self.0.runtime.check().map_or(Ok(()), |()| self.0.runtime.wait(py, self.stop()))
    }

    fn remaining(&self, py: Python) -> PyResult<Vec<EndpointPair>> {
        self.0.runtime.wait(py, async { Ok(pairs(&self.0.batches.lock().await.remaining())) })
    }

    fn stats(&self) -> String {
        serde_json::json!(self.0.progress.lock().0).to_string()
    }

    #[getter]
    fn tasks_done(&self) -> u64 {
        self.0.progress.lock().1
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        schema_capsule(py, &self.0.schema)
    }

    /// A consumer that asks for another schema gets this one, as the interface allows.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let stream = Stream { reader: self.clone(), python_thread: std::thread::current().id() };
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(stream)), c"arrow_array_stream")
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Cancelled, "the scan was closed")
}

struct Stream {
    reader: Reader,
    python_thread: ThreadId,
}

impl Stream {
    fn read(&self) -> Result<Option<RecordBatch>> {
        let Reader(shared) = &self.reader;
        // On any other thread, taking the GIL could deadlock with a consumer that holds it.
        if std::thread::current().id() != self.python_thread {
            return shared.runtime.block_on(self.reader.next());
        }
        Python::attach(|py| {
            let next =
                py.check_signals().and_then(|()| shared.runtime.wait(py, async { Ok(self.reader.next().await) }));
            next.unwrap_or_else(|exception| {
                // The interface carries only text, so the interrupt is raised again when the consumer returns.
                if exception.is_instance_of::<PyKeyboardInterrupt>(py) {
                    let _ = py.import("_thread").and_then(|thread| thread.call_method0("interrupt_main"));
                }
                Err(Error::new(ErrorKind::Cancelled, exception))
            })
        })
    }
}

impl Iterator for Stream {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        // The message becomes a C string.
        self.read().map_err(|error| ArrowError::ExternalError(error.message.replace('\0', "\\0").into())).transpose()
    }
}

impl RecordBatchReader for Stream {
    fn schema(&self) -> SchemaRef {
        self.reader.0.schema.clone()
    }
}

/// The `Reader` may live on for its statistics, and a consumer that stops early must still end the scan.
impl Drop for Stream {
    fn drop(&mut self) {
        if let (Ok(()), Ok(mut reader)) = (self.reader.0.runtime.check(), self.reader.0.batches.try_lock()) {
            reader.fail(Error::new(ErrorKind::Cancelled, "the scan's stream was released"));
        }
    }
}

#[pyclass(frozen, module = "scanfleet._native")]
pub struct Batch(pub RecordBatch);

#[pymethods]
impl Batch {
    #[getter]
    fn num_rows(&self) -> usize {
        self.0.num_rows()
    }

    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_array__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<PyAny>>,
    ) -> PyResult<(Bound<'py, PyCapsule>, Bound<'py, PyCapsule>)> {
        drop(requested_schema);
        let array = FFI_ArrowArray::new(&StructArray::from(self.0.clone()).into_data());
        Ok((schema_capsule(py, self.0.schema_ref())?, PyCapsule::new_with_value(py, array, c"arrow_array")?))
    }
}

pub fn schema_capsule<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Bound<'py, PyCapsule>> {
    let schema = FFI_ArrowSchema::try_from(schema).map_err(|error| raise(py, error.into()))?;
    PyCapsule::new_with_value(py, schema, c"arrow_schema")
}
