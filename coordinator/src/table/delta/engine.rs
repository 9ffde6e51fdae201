//! delta_kernel's default engine, kept inside the table's store, and with errors that name files.

use std::sync::Arc;

use delta_kernel::{
    Engine, EngineData, EvaluationHandler, FileDataReadResultIterator, FileMeta, FileSize, FilteredEngineData,
    JsonHandler, KernelError, KernelResult, KernelResultIterator, KernelResultIteratorStatic, ParquetFooter,
    ParquetHandler, PredicateRef, StorageHandler, schema::SchemaRef,
};
use delta_kernel_default_engine::{DefaultEngineBuilder, executor::tokio::TokioMultiThreadExecutor};
use percent_encoding::percent_decode_str;
use scanfleet_protocol::{Error, ErrorKind, FileRole, Result};
use scanfleet_storage::{Files, PathParts};
use url::Url;

#[derive(Clone)]
pub struct Kernel {
    pub root: Url,
    inner: Arc<dyn Engine>,
}

impl Kernel {
    pub fn new(files: &Files, table: &str) -> Result<Self> {
        let PathParts { file_system, path } = PathParts::of(table);
        let bad = || Error::invalid(format!("{table} is not a table's URL"));
        let mut root = Url::parse(&format!("{}/", if file_system.is_empty() { "file://" } else { file_system }))
            .map_err(|_| bad())?;
        // The store takes no `..`, and only the file system can tell where one leads.
        let real = if file_system.is_empty() { std::fs::canonicalize(path).map_err(|_| bad())? } else { path.into() };
        let segments = real.to_str().ok_or_else(bad)?.split('/').filter(|segment| !segment.is_empty());
        root.path_segments_mut().map_err(|()| bad())?.pop_if_empty().extend(segments).push("");
        let executor = Arc::new(TokioMultiThreadExecutor::new(files.runtime().clone()));
        Ok(Self {
            root,
            inner: Arc::new(DefaultEngineBuilder::new(files.object_store(table)).with_task_executor(executor).build()),
        })
    }

    /// `version` is the one that the user asked for.
    pub fn explain(&self, error: KernelError, version: Option<i64>) -> Error {
        let log = format!("{}_delta_log", readable(&self.root));
        let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
            return ours.clone();
        }
        let error = match error {
            KernelError::Backtraced { source, .. } => return self.explain(*source, version),
            KernelError::ObjectStore(object_store::Error::Generic { source, .. }) if source.is::<Error>() => {
                return self.explain(KernelError::GenericError { source }, version);
            }
            KernelError::MissingVersion(missing) => Error::not_found(format!(
                "the table has no version {}: {missing:020}.json is missing",
                version.unwrap_or(missing as i64)
            )),
            KernelError::FileNotFound(_) | KernelError::EmptyLog | KernelError::StartVersionNotFound { .. } => {
                Error::not_found(error)
            }
            KernelError::Unsupported(_) | KernelError::InvalidProtocol(_) | KernelError::MaxCatalogVersion(_) => {
                Error::unsupported(error)
            }
            other => Error::from_chain(ErrorKind::Data, &other),
        };
        error.context(format_args!("{} {log}", FileRole::DeltaLog))
    }

    /// The default engine would fetch a URL on any host that a checkpoint names, and skip a file that is empty.
    fn check(&self, file: &FileMeta) -> KernelResult<()> {
        let error =
            if (file.location.scheme(), file.location.authority()) != (self.root.scheme(), self.root.authority()) {
                Error::denied("it is not in the table's store")
            } else if file.size == 0 {
                Error::data("the file is empty")
            } else {
                return Ok(());
            };
        Err(in_file(error, file))
    }

    fn blame(&self, error: KernelError, file: &FileMeta) -> KernelError {
        let mut error = self.explain(error, None);
        error.message = error.message.split_once("_delta_log: ").map_or(&*error.message, |(_, cause)| cause).to_owned();
        in_file(error, file)
    }

    /// The engine reads many files at once, and its errors do not say which failed. Reading each alone does.
    fn read(
        &self,
        files: &[FileMeta],
        read: impl Fn(&[FileMeta]) -> KernelResult<FileDataReadResultIterator> + Send + 'static,
    ) -> KernelResult<FileDataReadResultIterator> {
        files.iter().try_for_each(|file| self.check(file))?;
        let batches = read(files).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        let (kernel, files) = (self.clone(), files.to_vec());
        let find_culprit = move |error| {
            let failure = |file| {
                read(std::slice::from_ref(file))
                    .and_then(|mut batches| batches.try_for_each(|batch| batch.map(drop)))
                    .err()
            };
            files.iter().find_map(|file| Some(kernel.blame(failure(file)?, file))).unwrap_or(error)
        };
        Ok(Box::new(batches.map(move |batch| batch.map_err(&find_culprit))))
    }
}

fn in_file(error: Error, file: &FileMeta) -> KernelError {
    let mut location = file.location.clone();
    location.set_query(None);
    KernelError::GenericError {
        source: error.context(format_args!("{} {}", FileRole::DeltaLog, readable(&location))).into(),
    }
}

fn readable(url: &Url) -> String {
    percent_decode_str(url.as_str().trim_start_matches("file://")).decode_utf8_lossy().into()
}

fn read_only() -> KernelError {
    KernelError::unsupported("scanfleet never writes to a table")
}

impl Engine for Kernel {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        self.inner.evaluation_handler()
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        self.inner.storage_handler()
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        Arc::new(self.clone())
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        Arc::new(self.clone())
    }
}

impl JsonHandler for Kernel {
    fn parse_json(&self, json: Box<dyn EngineData>, schema: SchemaRef) -> KernelResult<Box<dyn EngineData>> {
        self.inner.json_handler().parse_json(json, schema)
    }

    fn read_json_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        predicate: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        let handler = self.inner.json_handler();
        self.read(files, move |files| handler.read_json_files(files, schema.clone(), predicate.clone()))
    }

    fn write_json_file(
        &self,
        _: &Url,
        _: KernelResultIterator<'_, FilteredEngineData>,
        _: bool,
    ) -> KernelResult<FileSize> {
        Err(read_only())
    }
}

impl ParquetHandler for Kernel {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        predicate: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        let handler = self.inner.parquet_handler();
        self.read(files, move |files| handler.read_parquet_files(files, schema.clone(), predicate.clone()))
    }

    fn write_parquet_file(&self, _: Url, _: KernelResultIteratorStatic<Box<dyn EngineData>>) -> KernelResult<FileSize> {
        Err(read_only())
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> KernelResult<ParquetFooter> {
        self.check(file)?;
        self.inner.parquet_handler().read_parquet_footer(file).map_err(|error| self.blame(error, file))
    }
}
