//! Joins small batches and splits large ones, and says where each output's rows came from.

use std::{collections::VecDeque, time::Instant};

use arrow::{array::RecordBatch, compute::concat_batches};
use scanfleet_protocol::{
    FrameEncoder, Output, Payload, Result,
    limits::FRAME_BYTES,
    wire::{Progress, TaskRows},
};

use crate::{
    pipeline::{Context, Position},
    rows::Rows,
};

/// A batch this large is worth a message of its own, and is not copied.
const LARGE_BYTES: usize = 256 << 10;
const JOINED_BYTES: usize = 1 << 20;
/// Keeps a batch's list of runs well inside the room that a message has for metadata.
const JOINED_PIECES: usize = 1024;

/// Rows of one task, with their deletes already applied.
pub struct Piece {
    pub task: u32,
    pub rows: Rows,
    /// Absent for a count.
    pub batch: Option<RecordBatch>,
    /// The piece is the task's whole result, so no position inside the task follows it.
    pub ends_task: bool,
}

pub struct Coalescer {
    encoder: Option<FrameEncoder>,
    batch_rows: usize,
    end_task: u32,
    rows_wanted: u64,
    position: Position,
    pending: Pending,
    ready: VecDeque<Output>,
}

#[derive(Default)]
struct Pending {
    since: Option<Instant>,
    batches: Vec<RecordBatch>,
    runs: Vec<TaskRows>,
    rows: usize,
    bytes: usize,
}

impl Coalescer {
    pub fn new(context: &Context, position: Position) -> Result<Self> {
        let assignment = &context.work.assignment;
        Ok(Self {
            encoder: assignment.encode.then(|| FrameEncoder::new(&context.scan.schema)).transpose()?,
            batch_rows: context.work.worker.options.tuning.batch_rows(),
            end_task: assignment.end_task(),
            rows_wanted: assignment.limit.unwrap_or(u64::MAX),
            position,
            pending: Pending::default(),
            ready: VecDeque::new(),
        })
    }

    pub fn is_complete(&self) -> bool {
        self.position.task >= self.end_task || self.rows_wanted == 0
    }

    pub fn pending_since(&self) -> Option<Instant> {
        self.pending.since
    }

    pub fn pop(&mut self) -> Option<Output> {
        self.ready.pop_front()
    }

    pub fn end_task(&mut self, task: u32) {
        self.advance(Position { task: task + 1, row: 0 });
    }

    pub fn push(&mut self, mut piece: Piece) -> Result<()> {
        let rows = piece.rows.count();
        let bytes = piece.batch.as_ref().map_or(Ok(0), slice_bytes)?;
        let is_large = bytes >= LARGE_BYTES;
        if is_large || (piece.batch.is_some() && self.pending.rows + rows > self.batch_rows) {
            self.flush_rows()?;
        }
        if is_large
            && rows > 1
            && let (Some(encoder), Some(batch)) = (&mut self.encoder, &piece.batch)
            && encoder.encode(batch)?.encoded_len() > FRAME_BYTES
        {
            let (front, back) = (batch.slice(0, rows / 2), batch.slice(rows / 2, rows - rows / 2));
            self.push(Piece { rows: piece.rows.split_front(rows / 2), batch: Some(front), ..piece })?;
            return self.push(Piece { batch: Some(back), ..piece });
        }
        self.add(piece, rows, bytes);
        if is_large || self.pending.bytes >= JOINED_BYTES || self.pending.runs.len() >= JOINED_PIECES {
            self.flush()?;
        }
        Ok(())
    }

    fn add(&mut self, piece: Piece, rows: usize, bytes: usize) {
        match piece.ends_task {
            true => self.end_task(piece.task),
            false => self.advance(Position { task: piece.task, row: piece.rows.end() }),
        }
        match self.pending.runs.last_mut() {
            Some(run) if run.task == piece.task => run.rows += rows as u64,
            _ => self.pending.runs.push(TaskRows { task: piece.task, rows: rows as u64 }),
        }
        self.pending.batches.extend(piece.batch);
        self.pending.rows += rows;
        self.pending.bytes += bytes;
        self.rows_wanted = self.rows_wanted.saturating_sub(rows as u64);
    }

    fn advance(&mut self, position: Position) {
        if position != self.position {
            self.position = position;
            self.pending.since.get_or_insert_with(Instant::now);
        }
    }

    fn flush_rows(&mut self) -> Result<()> {
        if self.pending.rows > 0 { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        let Pending { since: Some(_), batches, runs, .. } = std::mem::take(&mut self.pending) else { return Ok(()) };
        let batch = match batches.as_slice() {
            [] => None,
            [only] => Some(only.clone()),
            [first, ..] => Some(concat_batches(first.schema_ref(), &batches)?),
        };
        let payload = match (batch, &mut self.encoder) {
            (Some(batch), Some(encoder)) => Some(Payload::Frame(encoder.encode(&batch)?)),
            (batch, _) => batch.map(Payload::Batch),
        };
        let progress = Progress { runs, task: self.position.task, position: self.position.row, usage: None };
        self.ready.push_back(Output { payload, progress });
        Ok(())
    }
}

/// With a bit a row for each column's validity, which IPC always sends.
fn slice_bytes(batch: &RecordBatch) -> Result<usize> {
    let column_bytes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size());
    Ok(column_bytes.sum::<Result<usize, _>>()? + batch.num_columns() * batch.num_rows() / 8)
}
