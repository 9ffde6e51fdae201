//! Reads data files and delete files alike: as slices, each of which decodes chosen rows of chosen columns.

mod avro;
mod convert;
mod parquet;
mod projection;

use std::{panic::AssertUnwindSafe, sync::Arc};

use arrow::array::{ArrayRef, RecordBatch};
use futures::{StreamExt, stream::BoxStream};
use scanfleet_predicate::Predicate;
use scanfleet_protocol::{
    Error, FileRole, Result, ResultExt, digest, limits,
    lock::Mutex,
    wire::{File, FileFormat, Task, Usage},
};
use scanfleet_storage::{Files, Span};

pub use self::{
    parquet::Footers,
    projection::{Columns, Known},
};
use self::{parquet::ParquetSlice, projection::Projection};
use crate::{Resources, cpu::catching_panics, rows::Rows};

/// A file this small is fetched in one request.
pub const SMALL_FILE_BYTES: u64 = 1 << 20;
const BATCH_BYTES: u64 = 2 << 20;
/// The most that a slice keeps of its early stage, and does not decode again.
const KEPT_BYTES: u64 = 32 << 20;

pub type Slices = BoxStream<'static, Result<Slice>>;

/// Counts what a run reads.
#[derive(Clone, Default)]
pub struct Meter(Arc<Mutex<Usage>>);

impl Meter {
    pub fn take(&self) -> Usage {
        std::mem::take(&mut self.0.lock())
    }
}

#[derive(Clone)]
pub struct Reader {
    pub worker: Arc<Resources>,
    pub files: Files,
    pub meter: Meter,
}

/// What to read of a file.
pub struct Request<'a> {
    pub task: &'a Task,
    pub role: FileRole,
    /// Every column that the slices will be asked for.
    pub columns: &'a [&'a Arc<Columns>],
    /// Rows that cannot match it may be left out.
    pub filter: Option<&'a Predicate>,
    pub first_row: u64,
    pub limit: Option<u64>,
    /// The memory that slices in progress share.
    pub budget: u64,
}

impl<'a> Request<'a> {
    pub fn data(task: &'a Task) -> Self {
        Self { task, role: FileRole::Data, columns: &[], filter: None, first_row: 0, limit: None, budget: 32 << 20 }
    }
}

/// A file that is being read, with what errors and statistics need to know of it.
pub struct Origin {
    files: Files,
    meter: Meter,
    file: File,
    role: FileRole,
}

impl Origin {
    fn record(&self, spans: &[Span]) {
        let bytes: u64 = spans.iter().map(|span| span.bytes.len() as u64).sum();
        let mut usage = self.meter.0.lock();
        if self.role == FileRole::Data {
            usage.data_bytes += bytes;
        } else {
            usage.delete_bytes += bytes;
            usage.delete_files.push(digest(&self.file.url));
        }
    }

    pub async fn fetch(&self, ranges: Vec<std::ops::Range<u64>>) -> Result<Vec<Span>> {
        self.files.read_ranges(&self.file, ranges).await.inspect(|spans| self.record(spans))
    }

    /// Names the file in whatever goes wrong.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        catching_panics(work).await.in_file(self.role, &self.file.url)
    }

    /// A wrong count means that the file is not the one that the table committed, or was cut short.
    fn check_rows(&self, found: u64) -> Result<()> {
        match self.file.rows {
            _ if found > limits::ROWS_PER_FILE => {
                Err(Error::limit(format!("it has {found} rows, over the limit of {}", limits::ROWS_PER_FILE)))
            }
            // Impala understates the rows of its delete files.
            Some(stated) if stated > found || (stated < found && self.role == FileRole::Data) => {
                Err(Error::data(format!("it has {found} rows, but the table's metadata says {stated}")))
            }
            _ => Ok(()),
        }
    }
}

impl Reader {
    pub fn origin(&self, file: &File, role: FileRole) -> Arc<Origin> {
        Arc::new(Origin { files: self.files.clone(), meter: self.meter.clone(), file: file.clone(), role })
    }

    pub async fn slices(&self, request: Request<'_>) -> Result<Slices> {
        let (origin, tuning) = (self.origin(request.task.file(), request.role), self.worker.options.tuning);
        let needs_file = request.columns.iter().any(|columns| columns.any_stored()) || !request.task.is_whole_file();
        let open = async {
            match (origin.file.format(), origin.file.rows) {
                (_, Some(rows)) if !needs_file => {
                    origin.check_rows(rows)?;
                    let (origin, step) = (origin.clone(), tuning.slice_rows());
                    let slice =
                        move |start| Ok(Slice::new(&origin, Rows::all(start..rows.min(start + step as u64)), &tuning));
                    Ok(futures::stream::iter((request.first_row..rows).step_by(step).map(slice)).boxed())
                }
                (FileFormat::Avro, _) => Ok(avro::slices(origin.clone(), request.first_row, tuning)),
                _ => parquet::slices(&self.worker, &origin, &request).await,
            }
        };
        origin.guard(open).await
    }
}

/// Consecutive rows of a file that one thread decodes.
#[derive(Clone)]
pub struct Slice {
    /// Those that statistics have not ruled out.
    pub rows: Rows,
    /// How many rows the whole task has, if that is known.
    pub task_rows: Option<u64>,
    origin: Arc<Origin>,
    source: Source,
    /// Estimated, for the requested columns.
    decoded_row_bytes: u64,
    stored_bytes: u64,
    most_batch_rows: usize,
}

#[derive(Clone)]
enum Source {
    /// No column that is wanted is in the file.
    Unopened,
    Parquet(ParquetSlice),
    /// Starts at the slice's first row.
    Decoded(RecordBatch),
}

/// Each has the file's top-level columns that are read.
type RawBatches = Box<dyn Iterator<Item = Result<Vec<ArrayRef>>> + Send>;

fn wrong_length() -> Error {
    Error::data("a column's length differs from what the footer says")
}

impl Slice {
    fn new(origin: &Arc<Origin>, rows: Rows, tuning: &scanfleet_protocol::Tuning) -> Self {
        Self {
            rows,
            task_rows: origin.file.rows,
            origin: origin.clone(),
            source: Source::Unopened,
            decoded_row_bytes: 1,
            stored_bytes: 0,
            most_batch_rows: tuning.batch_rows(),
        }
    }

    /// The memory that the slice needs, from its fetch until its rows are delivered.
    pub fn bytes(&self) -> u64 {
        self.stored_bytes.saturating_add(self.decoded_row_bytes.saturating_mul(self.rows.bits.len() as u64))
    }

    /// How many decoded batches may wait in this much memory.
    pub fn batches_in(&self, bytes: u64) -> usize {
        let batch_bytes = self.decoded_row_bytes.saturating_mul(self.batch_rows() as u64);
        (bytes.saturating_sub(self.stored_bytes) / batch_bytes).min(64) as usize + 2
    }

    /// Adds the columns that are filled in, and not decoded, to the slice's estimate.
    pub fn with_filled(mut self, columns: &Columns, task: &Task) -> Self {
        // Reading reports a file that does not fit the columns.
        self.decoded_row_bytes += self.projection(columns).map_or(0, |projection| projection.filled_row_bytes(task));
        self
    }

    fn batch_rows(&self) -> usize {
        ((BATCH_BYTES / self.decoded_row_bytes) as usize).clamp(1, self.most_batch_rows)
    }

    pub fn can_keep(&self, columns: &Columns) -> Result<bool> {
        Ok(match &self.source {
            Source::Parquet(slice) => {
                slice.row_bytes(columns)?.saturating_mul(self.rows.bits.len() as u64) <= KEPT_BYTES
            }
            Source::Unopened | Source::Decoded(_) => false,
        })
    }

    /// Whether reading the slice later would need memory in the meantime.
    pub fn holds_bytes(&self) -> bool {
        !matches!(&self.source, Source::Parquet(slice) if !slice.is_in_memory())
    }

    pub fn url(&self) -> &str {
        &self.origin.file.url
    }

    /// The same slice, read with another run's credentials and counted for it.
    pub fn for_reader(&self, reader: &Reader) -> Self {
        Self { origin: reader.origin(&self.origin.file, self.origin.role), ..self.clone() }
    }

    /// Fails unless the file stores all of `columns`.
    pub fn require(&self, columns: &Columns) -> Result<()> {
        let checked = self.projection(columns).and_then(|projection| match projection.missing(columns) {
            Some(name) => Err(Error::data(format!("it lacks the column {name:?}"))),
            None => Ok(()),
        });
        checked.in_file(self.origin.role, self.url())
    }

    /// The least and greatest value of the first of `columns`, if statistics give them.
    pub fn bounds(&self, columns: &Columns) -> Result<scanfleet_predicate::Bounds> {
        match &self.source {
            Source::Parquet(slice) => slice.bounds(columns, self.rows.range()),
            Source::Unopened | Source::Decoded(_) => Ok(scanfleet_predicate::Bounds::default()),
        }
    }

    fn projection(&self, columns: &Columns) -> Result<Arc<Projection>> {
        match &self.source {
            Source::Unopened => columns.projection(&Default::default()),
            Source::Parquet(slice) => slice.projection(columns),
            Source::Decoded(batch) => columns.projection(batch.schema_ref().fields()),
        }
    }

    pub async fn prefetch(&mut self, columns: &Columns) -> Result<()> {
        let Source::Parquet(slice) = &mut self.source else { return Ok(()) };
        let projection = slice.projection(columns)?;
        catching_panics(slice.fetch(&self.origin, &projection, &self.rows)).await
    }

    /// Batches of `columns` at `rows`, each with the rows that it holds.
    pub async fn read<'a>(&mut self, columns: &'a Columns, rows: Rows, known: Known<'a>) -> Result<Batches<'a>> {
        let (origin, batch_rows) = (self.origin.clone(), self.batch_rows());
        let start = async {
            let projection = self.projection(columns)?;
            let raw = match &mut self.source {
                _ if projection.roots.is_empty() || rows.count() == 0 => None,
                Source::Unopened => None,
                Source::Parquet(slice) => {
                    slice.fetch(&origin, &projection, &rows).await?;
                    Some(slice.read(projection.clone(), &rows, batch_rows)?)
                }
                Source::Decoded(batch) => Some(avro::read(batch, &projection, &rows, batch_rows)?),
            };
            Ok((projection, raw))
        };
        let (projection, raw) = origin.guard(start).await?;
        Ok(Batches { left: rows.count(), rows, raw, projection, columns, known, origin, batch_rows })
    }
}

pub struct Batches<'a> {
    rows: Rows,
    left: usize,
    /// Absent when the file has none of the columns.
    raw: Option<RawBatches>,
    projection: Arc<Projection>,
    columns: &'a Columns,
    known: Known<'a>,
    origin: Arc<Origin>,
    batch_rows: usize,
}

impl Batches<'_> {
    fn decode(&mut self) -> Result<(Rows, Vec<ArrayRef>)> {
        let raw = self.raw.as_mut().map(|raw| raw.next().unwrap_or_else(|| Err(wrong_length()))).transpose()?;
        let stored = raw.unwrap_or_default();
        let count = stored.first().map_or(self.left.min(self.batch_rows), |column| column.len());
        self.left = self.left.checked_sub(count).ok_or_else(wrong_length)?;
        let rows = self.rows.split_front(count);
        let columns = self.projection.apply(self.columns, &stored, &rows, self.known)?;
        Ok((rows, columns))
    }
}

impl Iterator for Batches<'_> {
    type Item = Result<(Rows, Vec<ArrayRef>)>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.left > 0).then(|| {
            let decoded = std::panic::catch_unwind(AssertUnwindSafe(|| self.decode()));
            decoded
                .unwrap_or_else(|panic| Err(Error::from_panic(panic)))
                .in_file(self.origin.role, &self.origin.file.url)
        })
    }
}
