use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use arrow::{
    array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray},
    datatypes::{DataType, Field, Int64Type},
};
use async_trait::async_trait;
use futures::stream::BoxStream;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, memory::InMemory, path::Path,
};
use parquet::{arrow::ArrowWriter, file::properties::WriterProperties};
use scanfleet_protocol::{
    Executor, Payload, Result, Run,
    api::WorkerLoad,
    column::{Column, FieldExt, encode_columns},
    lock::Mutex,
    wire::{Assignment, DeleteFile, Deletes, EqualityList, EqualityRange, File, ScanSpec, Task},
};
use scanfleet_storage::{Storage, StorageOptions};
use tokio::sync::watch;

use crate::{Worker, WorkerOptions};

#[derive(Debug, Default)]
pub struct Store {
    files: InMemory,
    reads: Mutex<HashMap<String, usize>>,
    /// Reads of names that start with this wait.
    held: watch::Sender<Option<&'static str>>,
}

impl Store {
    /// Requests so far for the names that start with `prefix`, those that wait included.
    pub fn reads(&self, prefix: &str) -> usize {
        self.reads.lock().iter().filter(|(name, _)| name.starts_with(prefix)).map(|(_, count)| count).sum()
    }

    pub fn hold(&self, prefix: Option<&'static str>) {
        self.held.send_replace(prefix);
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("test store")
    }
}

#[async_trait]
impl ObjectStore for Store {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        *self.reads.lock().entry(path.to_string()).or_default() += 1;
        self.held
            .subscribe()
            .wait_for(|held| held.is_none_or(|prefix| !path.as_ref().starts_with(prefix)))
            .await
            .unwrap();
        self.files.get_opts(path, options).await
    }

    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> object_store::Result<PutResult> {
        self.files.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        self.files.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        self.files.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> object_store::Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> object_store::Result<()> {
        self.files.copy_opts(from, to, options).await
    }
}

/// A worker, and files with the one column `id`.
pub struct Fixture {
    pub store: Arc<Store>,
    pub worker: Worker,
}

fn url(name: &str) -> String {
    format!("s3://lake/{name}")
}

fn numbers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

impl Fixture {
    pub fn new(threads: usize) -> Self {
        Self::with(WorkerOptions { threads, ..Self::options() })
    }

    pub fn options() -> WorkerOptions {
        WorkerOptions {
            threads: 2,
            memory: 256 << 20,
            stall_timeout: Duration::from_secs(600),
            tuning: Default::default(),
        }
    }

    pub fn with(options: WorkerOptions) -> Self {
        let store = Arc::new(Store::default());
        let mounts = [("s3://lake".to_owned(), store.clone() as Arc<dyn ObjectStore>)].into();
        let storage =
            Storage::new(StorageOptions { mounts, ..Default::default() }, tokio::runtime::Handle::current()).unwrap();
        Self { store, worker: Worker::new(options, storage).unwrap() }
    }

    async fn write(&self, name: &str, columns: Vec<(&str, ArrayRef)>) -> File {
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(30_000)).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        let bytes = writer.into_inner().unwrap();
        let file =
            File { url: url(name), size: bytes.len() as u64, rows: Some(batch.num_rows() as u64), ..File::default() };
        self.store.put(&name.into(), bytes.into()).await.unwrap();
        file
    }

    /// `data0`, `data1` and so on, with consecutive ids.
    pub async fn tasks(&self, count: i64, rows: i64, deletes: Deletes) -> Vec<Task> {
        let mut tasks = Vec::new();
        for index in 0..count {
            let file =
                self.write(&format!("data{index}"), vec![("id", numbers(index * rows..(index + 1) * rows))]).await;
            tasks.push(Task { file: Some(file), deletes: Some(deletes.clone()), ..Task::default() });
        }
        tasks
    }

    /// Deletes the first row of each of the first `count` data files.
    pub async fn first_rows(&self, name: &str, count: usize) -> DeleteFile {
        let paths = Arc::new(StringArray::from_iter_values((0..count).map(|index| url(&format!("data{index}")))));
        let file = self.write(name, vec![("file_path", paths), ("pos", numbers(vec![0; count]))]).await;
        DeleteFile { file: Some(file), ..DeleteFile::default() }
    }

    pub async fn keys(&self, name: &str, ids: impl IntoIterator<Item = i64>) -> DeleteFile {
        DeleteFile { file: Some(self.write(name, vec![("id", numbers(ids))]).await), ..DeleteFile::default() }
    }

    pub async fn corrupt(&self, name: &str) {
        self.store.put(&name.into(), "no Parquet".into()).await.unwrap();
    }

    pub fn start(&self, assignment: &Assignment) -> Box<dyn Run> {
        self.worker.start(assignment.clone())
    }

    pub async fn scan(&self, assignment: &Assignment) -> (Vec<i64>, Result<()>) {
        read(self.start(assignment).as_mut(), assignment).await
    }

    pub async fn until(&self, condition: impl Fn(WorkerLoad) -> bool) {
        let wait = async {
            while !condition(self.worker.current_load()) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        assert!(tokio::time::timeout(Duration::from_secs(60), wait).await.is_ok(), "{:?}", self.worker.current_load());
    }

    pub async fn until_released(&self) {
        self.until(|load| {
            load.assignments + load.delete_references + load.delete_bytes_held + load.reserved_bytes == 0
        })
        .await;
    }
}

pub fn positions(files: &[u32]) -> Deletes {
    Deletes { position_files: files.into(), ..Deletes::default() }
}

pub fn equality(first: u32) -> Deletes {
    Deletes { equality: vec![EqualityRange { list: 0, first }], ..Deletes::default() }
}

pub fn assignment(tasks: Vec<Task>, delete_files: Vec<DeleteFile>, equality_files: Vec<DeleteFile>) -> Assignment {
    let id = encode_columns(&[Column::top_level(
        &Field::new("id", DataType::Int64, false).with_id(1).with_file_names(&["id"]).into(),
    )]);
    let spec = ScanSpec {
        output_columns: id.clone(),
        key_columns: id,
        filter_columns: encode_columns(&[]),
        ..ScanSpec::default()
    };
    let equality_lists = vec![EqualityList { key_ids: vec![1], files: equality_files }];
    Assignment { spec: Some(spec), tasks, delete_files, equality_lists, ..Assignment::default() }
}

/// The ids of the next output, and the task after it.
pub async fn next(run: &mut dyn Run) -> Result<(Vec<i64>, u32)> {
    let output = tokio::time::timeout(Duration::from_secs(60), run.next()).await.expect("the run hangs")?;
    let ids = match output.payload {
        Some(Payload::Batch(batch)) => batch.column(0).as_primitive::<Int64Type>().values().to_vec(),
        _ => Vec::new(),
    };
    Ok((ids, output.progress.task))
}

/// The ids up to the end, or up to an error.
pub async fn read(run: &mut dyn Run, assignment: &Assignment) -> (Vec<i64>, Result<()>) {
    let mut all = Vec::new();
    loop {
        match next(run).await.inspect(|(ids, _)| all.extend(ids)) {
            Ok((_, task)) if task < assignment.end_task() => {}
            ended => return (all, ended.map(drop)),
        }
    }
}

pub fn without_first_rows(files: i64, rows: i64) -> Vec<i64> {
    (0..files * rows).filter(|id| id % rows != 0).collect()
}
