//! Where results go: standard output, or a file that is replaced only on success.

mod table;
mod text;
mod writer;

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    os::{fd::AsFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use arrow::{
    array::RecordBatch,
    datatypes::{DataType, Field, Schema, SchemaRef},
    json::{ReaderBuilder, reader::infer_json_schema_from_iterator},
};
use futures::{Stream, StreamExt, stream};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use scanfleet_client::Reader;
use scanfleet_protocol::{Error, ErrorKind, Result, Stats};
use serde_json::Value as Json;
use tempfile::TempPath;

pub use self::table::grid;
use self::writer::{Encoded, Writer};
use crate::{Stop, arguments::Output, terminal};

/// A scan that ends sooner shows no progress bar.
const PROGRESS_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    /// The IPC stream format
    Arrow,
    Parquet,
    Csv,
    Jsonl,
}

struct Destination {
    file: File,
    /// A temporary file, and the path that it takes on success.
    replaces: Option<(TempPath, PathBuf)>,
}

impl Destination {
    fn open(path: Option<&Path>) -> io::Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            return Ok(Self { file: io::stdout().as_fd().try_clone_to_owned()?.into(), replaces: None });
        };
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return Ok(Self { file: File::options().write(true).open(path)?, replaces: None });
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let permissions = existing.map_or(PermissionsExt::from_mode(0o666), |existing| existing.permissions());
        let (file, temporary) =
            tempfile::Builder::new().permissions(permissions).tempfile_in(path.parent().unwrap_or(&path))?.into_parts();
        Ok(Self { file, replaces: Some((temporary, path)) })
    }
}

fn write_failed(error: io::Error, path: Option<&Path>) -> Stop {
    let place = path.map_or("standard output".into(), |path| path.display().to_string());
    match error.kind() {
        io::ErrorKind::BrokenPipe => Stop::PipeClosed,
        _ => Error::new(ErrorKind::Storage, format!("cannot write to {place}: {error}")).into(),
    }
}

pub fn print(text: &str) -> Result<(), Stop> {
    let text = if io::stdout().is_terminal() { terminal::escape_lines(text) } else { text.into() };
    io::stdout().write_all(text.as_bytes()).map_err(|error| write_failed(error, None))
}

pub fn write_stats(path: Option<&Path>, stats: Stats) -> Result<(), Stop> {
    path.map_or(Ok(()), |path| std::fs::write(path, format!("{}\n", serde_json::json!(stats))))
        .map_err(|error| write_failed(error, path))
}

pub fn timestamp(ms: i64) -> String {
    chrono::DateTime::from_timestamp_millis(ms).unwrap_or_default().to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}

impl Output {
    fn format(&self) -> Format {
        self.format.unwrap_or(match self.output.as_ref().and_then(|path| path.extension()?.to_str()) {
            Some("arrow" | "arrows") => Format::Arrow,
            Some("parquet") => Format::Parquet,
            Some("csv") => Format::Csv,
            Some("jsonl" | "ndjson" | "json") => Format::Jsonl,
            _ => Format::Table,
        })
    }

    pub async fn write_scan(&self, mut reader: Reader, tasks: u64) -> Result<(), Stop> {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} tasks, {msg} rows, {elapsed}")
            .map_err(Error::internal)?;
        let bar = ProgressBar::with_draw_target(Some(tasks), ProgressDrawTarget::hidden()).with_style(style);
        let bar = bar.with_finish(indicatif::ProgressFinish::AndClear);
        // Rows on a terminal show their own progress, and a bar would run into them.
        let has_room = self.output.is_some() || !io::stdout().is_terminal();
        let reveal = async {
            tokio::time::sleep(PROGRESS_DELAY).await;
            if has_room {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                bar.enable_steady_tick(PROGRESS_DELAY);
            }
            std::future::pending().await
        };
        let schema = reader.schema().clone();
        let batches = stream::unfold(&mut reader, |reader| {
            bar.set_position(reader.tasks_done());
            bar.set_message(reader.stats().rows.to_string());
            async { Some((reader.next().await.transpose()?, reader)) }
        });
        tokio::select! { written = self.write(schema, batches) => written?, never = reveal => never };
        write_stats(self.stats.as_deref(), reader.stats())
    }

    pub async fn write_batch(&self, batch: RecordBatch) -> Result<(), Stop> {
        self.write(batch.schema(), stream::iter([Ok(batch)])).await
    }

    /// JSON lines have all of each record, and other formats only `columns`, which are paths with dots.
    pub async fn write_records(&self, columns: &[&str], mut records: Vec<Json>) -> Result<(), Stop> {
        let mut names: Vec<String> =
            columns.iter().filter_map(|path| path.rsplit('.').next()).map(Into::into).collect();
        if self.format() == Format::Jsonl {
            let keys = records.iter().filter_map(Json::as_object).flat_map(|record| record.keys().cloned());
            names = keys.collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        } else {
            let at = |record: &Json, path: &str| path.split('.').fold(record, |json, key| &json[key]).clone();
            records = records
                .iter()
                .map(|record| names.iter().zip(columns).map(|(name, path)| (name.clone(), at(record, path))).collect())
                .collect();
        }
        let inferred = infer_json_schema_from_iterator(records.iter().map(Ok))?;
        let field = |name: &String| {
            inferred.field_with_name(name).cloned().unwrap_or_else(|_| Field::new(name, DataType::Utf8, true))
        };
        let schema = Arc::new(Schema::new(names.iter().map(field).collect::<Vec<_>>()));
        let mut decoder = ReaderBuilder::new(schema.clone()).with_batch_size(records.len().max(1)).build_decoder()?;
        decoder.serialize(&records)?;
        self.write(schema, stream::iter(decoder.flush()?.map(Ok))).await
    }

    async fn write(&self, schema: SchemaRef, batches: impl Stream<Item = Result<RecordBatch>>) -> Result<(), Stop> {
        let (format, path) = (self.format(), self.output.clone());
        let failed = move |error| write_failed(error, path.as_deref());
        let Destination { file, replaces } = Destination::open(self.output.as_deref()).map_err(&failed)?;
        if matches!(format, Format::Arrow | Format::Parquet) && file.is_terminal() {
            return Err(Error::invalid("this format is binary; use --output, or a pipe").into());
        }
        // Text is encoded on all cores, and one thread writes.
        let encode = async |batch: Result<RecordBatch>| {
            tokio::task::spawn_blocking(move || Encoded::new(batch?, format)).await.map_err(Error::internal)?
        };
        let mut encoded =
            std::pin::pin!(batches.map(encode).buffered(std::thread::available_parallelism().map_or(1, usize::from)));
        let (sender, receiver) = tokio::sync::mpsc::channel(1);
        let writing = tokio::task::spawn_blocking(move || Writer::new(file, format, &schema)?.write_all(receiver));
        let feed = async {
            while let Some(next) = encoded.next().await {
                let _ = sender.send(Some(next?)).await;
            }
            let _ = sender.send(None).await;
            Ok::<_, Error>(())
        };
        let read = tokio::select! {
            read = feed => read,
            () = sender.closed() => Ok(()),
        };
        drop(sender);
        let written = writing.await.map_err(Error::internal)?;
        read?;
        written.map_err(&failed)?;
        replaces.map_or(Ok(()), |(temporary, path)| temporary.persist(path).map_err(|error| failed(error.error)))
    }
}
