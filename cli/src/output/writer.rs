//! Writes batches in each format.

use std::{
    fs::File,
    io::{self, BufWriter, IsTerminal, Write},
};

use arrow::{array::RecordBatch, datatypes::SchemaRef, error::ArrowError, ipc::writer::StreamWriter};
use parquet::{arrow::ArrowWriter, basic::Compression, errors::ParquetError, file::properties::WriterProperties};
use scanfleet_protocol::Result;
use tokio::sync::mpsc::Receiver;

use super::{Format, table::Table, text};
use crate::terminal;

/// The start of an IPC message that never comes. A stream that simply stops would look complete.
const CUT_SHORT: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 8, 0, 0, 0];
const ROW_GROUP_BYTES: usize = 128 << 20;

pub enum Encoded {
    Batch(RecordBatch),
    Text(Vec<u8>),
}

impl Encoded {
    pub fn new(batch: RecordBatch, format: Format) -> Result<Self> {
        Ok(match format {
            Format::Csv => Self::Text(text::csv(&batch, false)?),
            Format::Jsonl => Self::Text(text::json_lines(&batch)?),
            Format::Table | Format::Arrow | Format::Parquet => Self::Batch(batch),
        })
    }
}

pub enum Writer {
    Table(Table, File),
    Arrow(StreamWriter<BufWriter<File>>),
    Parquet(ArrowWriter<File>),
    Text(File),
}

impl Writer {
    pub fn new(file: File, format: Format, schema: &SchemaRef) -> io::Result<Self> {
        // Fewer and larger writes double what a pipe carries. On anything else this fails, and no matter.
        #[cfg(target_os = "linux")]
        let _ = rustix::pipe::fcntl_setpipe_size(&file, 1 << 20);
        let mut writer = match format {
            Format::Table => Self::Table(Table::new(schema), file),
            Format::Arrow => Self::Arrow(StreamWriter::try_new_buffered(file, schema).map_err(from_arrow)?),
            Format::Parquet => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::SNAPPY)
                    .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
                Self::Parquet(
                    ArrowWriter::try_new(file, schema.clone(), Some(properties.build())).map_err(from_parquet)?,
                )
            }
            Format::Csv | Format::Jsonl => Self::Text(file),
        };
        if format == Format::Csv {
            writer.write(Encoded::Text(
                text::csv(&RecordBatch::new_empty(schema.clone()), true).map_err(io::Error::other)?,
            ))?;
        }
        Ok(writer)
    }

    /// `None` completes the output. If the channel closes before it, the scan has failed.
    pub fn write_all(mut self, mut batches: Receiver<Option<Encoded>>) -> io::Result<()> {
        loop {
            match batches.blocking_recv() {
                Some(Some(encoded)) => self.write(encoded)?,
                end => return self.end(end.is_some()),
            }
        }
    }

    fn write(&mut self, encoded: Encoded) -> io::Result<()> {
        match (self, encoded) {
            (Self::Table(table, file), Encoded::Batch(batch)) => {
                file.write_all(table.push(&batch).map_err(from_arrow)?.as_bytes())
            }
            (Self::Arrow(writer), Encoded::Batch(batch)) => {
                writer.write(&batch).and_then(|()| writer.flush()).map_err(from_arrow)
            }
            (Self::Parquet(writer), Encoded::Batch(batch)) => writer.write(&batch).map_err(from_parquet),
            (Self::Text(file), Encoded::Text(text)) if file.is_terminal() => {
                file.write_all(terminal::escape_lines(&String::from_utf8_lossy(&text)).as_bytes())
            }
            (Self::Text(file), Encoded::Text(text)) => file.write_all(&text),
            _ => Err(io::Error::other("a batch was encoded for another format")),
        }
    }

    fn end(self, is_complete: bool) -> io::Result<()> {
        match self {
            Self::Table(table, mut file) => file.write_all(table.end(is_complete).as_bytes()),
            Self::Arrow(mut writer) if is_complete => writer.finish().map_err(from_arrow),
            Self::Arrow(mut writer) => writer.get_mut().write_all(&CUT_SHORT),
            Self::Parquet(writer) if is_complete => writer.close().map(drop).map_err(from_parquet),
            Self::Parquet(_) | Self::Text(_) => Ok(()),
        }
    }
}

fn from_arrow(error: ArrowError) -> io::Error {
    if let ArrowError::IoError(_, cause) = error { cause } else { io::Error::other(error) }
}

fn from_parquet(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |cause| *cause),
        other => io::Error::other(other),
    }
}
