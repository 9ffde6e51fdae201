//! One task: finds the rows that survive its deletes and the filter, and decodes those.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, BinaryArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, StringArray},
    buffer::BooleanBuffer,
    compute::{FilterBuilder, concat},
};
use futures::{FutureExt, TryStreamExt, future::Shared};
use roaring::RoaringBitmap;
use scanfleet_codec::vector;
use scanfleet_predicate::Predicate;
use scanfleet_protocol::{
    Error, FileRole, Result, ResultExt,
    wire::{Task, scan_spec::Mode, task::Matches},
};
use tokio::sync::mpsc;

use crate::{
    coalesce::Piece,
    cpu::{Job, yield_now},
    deletes::{Loaded, TaskDeletes},
    pipeline::{Context, Position},
    read::{Known, Request, SMALL_FILE_BYTES, Slice, Slices},
    rows::Rows,
    scan::Stages,
};

/// What opening a larger file holds: its footer, its mask, and at times a slice of its keys.
const LARGE_FILE_OPENING_BYTES: u64 = 4 << 20;

pub enum Opened {
    Slices(Arc<OpenTask>, Slices),
    /// The task needs no more work.
    Whole(Option<Piece>),
}

pub struct OpenTask {
    context: Arc<Context>,
    index: u32,
    stages: Arc<Stages>,
    deletes: Shared<Job<Arc<Loaded>>>,
}

/// The rows of a slice that passed the early stage, and those of its columns that are also outputs.
struct Survivors {
    rows: Rows,
    columns: Option<Vec<Option<ArrayRef>>>,
}

impl Context {
    /// Takes an index into the plan.
    pub fn task(&self, index: u32) -> &Task {
        &self.work.assignment.tasks[(index - self.work.assignment.first_task) as usize]
    }

    fn filter_for(&self, task: &Task) -> Option<&Predicate> {
        self.scan.filter.as_ref().filter(|_| task.matches() != Matches::All)
    }
}

impl OpenTask {
    pub fn bytes_to_open(context: &Context, index: u32) -> u64 {
        let size = context.task(index).file().size;
        if size <= SMALL_FILE_BYTES { size } else { LARGE_FILE_OPENING_BYTES }
    }

    pub async fn open(context: Arc<Context>, from: Position, deletes: TaskDeletes, budget: u64) -> Result<Opened> {
        let (task, work) = (context.task(from.task), &context.work);
        let filter = context.filter_for(task);

        let stages = context.scan.stages(filter.is_some(), deletes.key_ids())?;
        let loading = work.worker.cpu.spawn(&work.demand.rank, deletes.load(filter.is_none() && from.row == 0));
        let open = Arc::new(Self { context: context.clone(), index: from.task, stages, deletes: loading.shared() });
        let request = Request {
            columns: &[&open.stages.early, &open.stages.late],
            filter,
            first_row: from.row,
            limit: work.assignment.limit,
            budget,
            ..Request::data(task)
        };
        if context.scan.mode == Mode::Masks {
            return open.mask(request).await.map(Opened::Whole);
        }
        // A change scan leaves a file unopened unless a delete hits it.
        if task.removed_by.is_some() && open.deletes.clone().await?.only.as_ref().is_some_and(|only| only.is_empty()) {
            return Ok(Opened::Whole(None));
        }
        let slices = context.reader.slices(request).await?;
        Ok(Opened::Slices(open, slices))
    }

    fn task(&self) -> &Task {
        self.context.task(self.index)
    }

    pub fn sized(&self, slice: Slice) -> Slice {
        let columns = [&self.stages.early, &self.stages.late].into_iter().filter(|columns| !columns.is_empty());
        columns.fold(slice, |slice, columns| slice.with_filled(columns, self.task()))
    }

    pub async fn scan(self: Arc<Self>, mut slice: Slice, pieces: mpsc::Sender<Piece>) -> Result<()> {
        let deletes = self.deletes_beside_data(&mut slice).await?;
        let Survivors { rows, columns: kept } = self.survivors(&mut slice, &deletes).await?;
        let send = async |rows, batch| {
            pieces.send(Piece { task: self.index, rows, batch, ends_task: false }).await.map_err(Error::internal)
        };
        if rows.count() == 0 {
            return Ok(());
        }
        if self.context.scan.mode == Mode::Count {
            return send(rows, None).await;
        }
        let late = if kept.is_some() { &self.stages.late } else { &self.stages.outputs };
        let mut offset = 0;
        for batch in slice.read(late, rows, Known { task: self.task(), deleted: Some(&deletes.mask) }).await? {
            let (rows, mut columns) = batch?;
            let count = rows.count();
            if let Some(kept) = &kept {
                let mut late = columns.into_iter();
                let either = |kept: &Option<ArrayRef>| {
                    kept.as_ref().map(|kept| kept.slice(offset, count)).or_else(|| late.next())
                };
                columns = kept.iter().filter_map(either).collect();
            }
            offset += count;
            let options = RecordBatchOptions::new().with_row_count(Some(count));
            let batch = RecordBatch::try_new_with_options(self.context.scan.schema.clone(), columns, &options);
            send(rows, Some(batch.in_file(FileRole::Data, &self.task().file().url)?)).await?;
            yield_now().await;
        }
        Ok(())
    }

    /// Fetches the slice's first stage for as long as the deletes take to load.
    async fn deletes_beside_data(&self, slice: &mut Slice) -> Result<Arc<Loaded>> {
        if self.deletes.peek().is_none() && self.task().removed_by.is_none() {
            // Reading reports the failure, unless the deletes leave nothing to read.
            let _ =
                slice.prefetch(if self.stages.early.is_empty() { &self.stages.late } else { &self.stages.early }).await;
        }
        self.deletes.clone().await
    }

    async fn survivors(&self, slice: &mut Slice, deletes: &Loaded) -> Result<Survivors> {
        let candidates = deletes.only.as_ref().map_or_else(|| slice.rows.clone(), |only| slice.rows.within(only));
        let nothing = RoaringBitmap::new();
        let hidden = if self.context.scan.flags_deleted && deletes.only.is_none() { &nothing } else { &deletes.mask };
        let filter = self.context.filter_for(self.task());
        if filter.is_none() && self.stages.early.is_empty() {
            return Ok(Survivors { rows: candidates.without(hidden), columns: None });
        }

        let early_outputs = &self.stages.early_outputs;
        let keeps = slice.can_keep(&self.stages.early)?;
        let (mut parts, mut kept) = (Vec::new(), vec![Vec::new(); early_outputs.len()]);
        // Deleted rows are decoded too: for a few columns, that costs less than skipping them.
        let known = Known { task: self.task(), deleted: Some(&deletes.mask) };
        for batch in slice.read(&self.stages.early, candidates, known).await? {
            let (rows, columns) = batch?;
            let mut keep = !&rows.flags(hidden);
            if let Some(filter) = filter {
                keep = &keep & &filter.evaluate(&columns, keep.len())?;
            }
            keep = deletes.without_deleted_keys(&self.stages.early, &columns, &rows, keep)?;
            parts.push(rows.narrowed(&keep));
            if keeps {
                keep_outputs(keep, &columns, early_outputs, &mut kept)?;
            }
            yield_now().await;
        }
        deletes.probed(&slice.rows, slice.task_rows);

        let joined = |parts: &Vec<ArrayRef>| {
            let parts: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
            (!parts.is_empty()).then(|| concat(&parts)).transpose()
        };
        let columns = keeps.then(|| kept.iter().map(joined).collect::<Result<_, _>>()).transpose()?;
        Ok(Survivors { rows: Rows::concat(slice.rows.range(), &parts), columns })
    }

    /// The file's deleted positions, and those of the rows that match the filter, as one row.
    async fn mask(&self, request: Request<'_>) -> Result<Option<Piece>> {
        let deletes = self.deletes.clone().await?;
        let mut mask = RoaringBitmap::clone(&deletes.mask);
        if self.context.scan.filter.is_some() && self.task().matches() != Matches::None {
            let mut slices = self.context.reader.slices(request).await?;
            while let Some(mut slice) = slices.try_next().await? {
                mask |= self.survivors(&mut slice, &deletes).await?.rows.to_mask();
            }
        }
        // A position file may name rows that its data file does not have.
        mask.remove_range(self.task().file().rows.map_or(u32::MAX, |rows| rows as u32)..);
        if mask.is_empty() {
            return Ok(None);
        }
        let columns: Vec<ArrayRef> = vec![
            Arc::new(StringArray::from(vec![self.task().path()])),
            Arc::new(Int64Array::from(vec![mask.len() as i64])),
            Arc::new(BinaryArray::from_iter_values([vector::encode(&mask)?])),
        ];
        let batch = RecordBatch::try_new(self.context.scan.schema.clone(), columns)?;
        Ok(Some(Piece { task: self.index, rows: Rows::all(0..1), batch: Some(batch), ends_task: true }))
    }
}

fn keep_outputs(
    keep: BooleanBuffer,
    early: &[ArrayRef],
    outputs: &[Option<usize>],
    kept: &mut [Vec<ArrayRef>],
) -> Result<()> {
    let filter = FilterBuilder::new(&BooleanArray::new(keep, None)).build();
    for (parts, index) in kept.iter_mut().zip(outputs) {
        parts.extend(index.map(|index| filter.filter(&early[index])).transpose()?);
    }
    Ok(())
}
