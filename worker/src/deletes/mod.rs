//! Turns a task's deletes of every kind into a mask.

mod cache;
mod equality;
mod keys;
mod passes;
mod positions;
mod resolved;
mod slot;
mod vectors;

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, BooleanArray},
    buffer::BooleanBuffer,
    compute::filter,
};
use futures::future::{join, join_all};
use roaring::RoaringBitmap;
use scanfleet_protocol::{
    Error, Result,
    wire::{Assignment, Deletes, File, scan_spec::Mode},
};

pub use self::{cache::DeleteCache, resolved::ResolvedMasks};
use self::{
    equality::{Lists, Probe, Use},
    positions::PositionFile,
    resolved::{Filling, Resolved},
    vectors::VectorSource,
};
use crate::{pipeline::Context, read::Columns, rows::Rows};

type Mask = Arc<RoaringBitmap>;

/// A task's references to its deletes. Taking them does no I/O, and dropping them releases them.
pub struct TaskDeletes {
    context: Arc<Context>,
    index: u32,
    deletes: Applicable,
    removed_by: Option<Applicable>,
    resolved: Resolved,
}

struct Applicable {
    positions: Vec<PositionFile>,
    vector: Option<VectorSource>,
    /// The equality files that the cached mask does not reflect.
    equality: Vec<Probe>,
}

/// References the deletes of the assignment's tasks from the plan's index `first` on.
pub fn reference(context: &Arc<Context>, first: u32) -> Result<Vec<TaskDeletes>> {
    let mut lists = Lists::new(context)?;
    let mut needs = Vec::new();
    for index in first..context.work.assignment.end_task() {
        let task = context.task(index);
        let mut uses = lists.uses(index, task.deletes())?;
        let resolved = context.work.worker.masks.look_up(&context.reader.files, task, &mut uses);
        let removed_by = task.removed_by.as_ref().map(|deletes| lists.uses(index, deletes)).transpose()?;
        needs.push((index, resolved, lists.enlist(uses), removed_by.map(|uses| lists.enlist(uses))));
    }
    // Whether a list's keys fit in memory depends on what all of these tasks need of it.
    let sources = lists.into_sources();
    let applicable = |deletes: &Deletes, uses: Vec<Use>| -> Result<Applicable> {
        let mut listed = deletes.position_files.clone();
        listed.sort_unstable();
        listed.dedup();
        Ok(Applicable {
            positions: listed.into_iter().map(|file| PositionFile::reference(context, file)).collect::<Result<_>>()?,
            vector: deletes.vector.as_ref().map(|vector| VectorSource::reference(context, vector)).transpose()?,
            equality: uses.into_iter().map(|used| sources.probe(used)).collect(),
        })
    };
    let task_deletes = |(index, resolved, uses, removed_by): (u32, _, _, Option<_>)| {
        let task = context.task(index);
        let removed_by = task.removed_by.as_ref().zip(removed_by).map(|(deletes, uses)| applicable(deletes, uses));
        let (deletes, removed_by) = (applicable(task.deletes(), uses)?, removed_by.transpose()?);
        Ok(TaskDeletes { context: context.clone(), index, deletes, removed_by, resolved })
    };
    needs.into_iter().map(task_deletes).collect()
}

fn delete_file(assignment: &Assignment, index: u32) -> Result<&File> {
    let file = assignment.delete_files.get(index as usize).map(|listed| listed.file());
    file.ok_or_else(|| Error::invalid("a task names a delete file that its assignment lacks"))
}

impl TaskDeletes {
    /// Keys are best probed as slices decode them. Otherwise the whole mask is needed first.
    fn probes_in_slices(&self) -> bool {
        let scan = &self.context.scan;
        let needs_mask = scan.mode == Mode::Masks || scan.flags_deleted || self.removed_by.is_some();
        !needs_mask && self.deletes.equality.iter().all(Probe::is_indexed)
    }

    /// The key columns that slices must read.
    pub fn key_ids(&self) -> Vec<i32> {
        let probes = self.deletes.equality.iter().filter(|_| self.probes_in_slices());
        probes.flat_map(|probe| probe.columns().as_slice()).map(|column| column.id()).collect()
    }

    /// With `sees_every_row`, the slices will probe the whole task, so their result can be cached.
    pub async fn load(self, sees_every_row: bool) -> Result<Arc<Loaded>> {
        let (context, in_slices) = (&self.context, self.probes_in_slices());
        let mut only = None;
        if let Some(removed_by) = &self.removed_by {
            let positional = removed_by.load(context, self.index).await?;
            only = Some(union([positional, removed_by.resolve(context).await?]));
        }
        let (mut mask, mut filling) = (Mask::default(), None);
        if only.as_ref().is_none_or(|only| !only.is_empty()) {
            let positional = self.deletes.load(context, self.index).await?;
            let mut equality = self.resolved.mask.clone();
            if !in_slices && !self.deletes.equality.is_empty() {
                equality = union([equality, self.deletes.resolve(context).await?]);
                context.work.worker.masks.store(&self.resolved, equality.clone());
            } else if sees_every_row && !self.deletes.equality.is_empty() {
                filling = Some(Filling::new(&self.resolved));
            }
            mask = union([positional, equality]);
        }
        Ok(Arc::new(Loaded { mask, only, filling, in_slices, references: self }))
    }
}

impl Applicable {
    /// Loads all kinds side by side, and returns the positions that position files and the vector delete.
    async fn load(&self, context: &Arc<Context>, index: u32) -> Result<Mask> {
        let task = context.task(index);
        let positions = join_all(self.positions.iter().map(|file| file.mask(context, task)));
        let vector = join_all(self.vector.iter().map(|vector| vector.mask(context, task)));
        let equality = join_all(self.equality.iter().map(|probe| probe.load(context)));
        // Waiting for all makes the error that is reported the same every time.
        let ((positions, vector), equality) = join(join(positions, vector), equality).await;
        let masks: Vec<_> = positions.into_iter().chain(vector).collect::<Result<_>>()?;
        equality.into_iter().collect::<Result<()>>()?;
        Ok(union(masks))
    }

    /// The positions that the equality files delete.
    async fn resolve(&self, context: &Arc<Context>) -> Result<Mask> {
        let mut masks = Vec::new();
        for probe in &self.equality {
            masks.push(probe.resolve(context).await?);
        }
        Ok(union(masks))
    }
}

fn union(masks: impl IntoIterator<Item = Mask>) -> Mask {
    let merged = masks.into_iter().filter(|mask| !mask.is_empty()).reduce(|mut all, mask| {
        *Arc::make_mut(&mut all) |= mask.as_ref();
        all
    });
    merged.unwrap_or_default()
}

/// A task's deletes, ready to apply. They stay referenced until the task ends.
pub struct Loaded {
    /// Every deleted position, but for those that slices find by probing.
    pub mask: Mask,
    /// For a change scan, the only positions that are wanted.
    pub only: Option<Mask>,
    filling: Option<Filling>,
    in_slices: bool,
    references: TaskDeletes,
}

impl Loaded {
    /// Clears the flags in `keep` of the rows whose keys are deleted. `arrays` holds `columns` at `rows`.
    pub fn without_deleted_keys(
        &self,
        columns: &Columns,
        arrays: &[ArrayRef],
        rows: &Rows,
        mut keep: BooleanBuffer,
    ) -> Result<BooleanBuffer> {
        for probe in self.references.deletes.equality.iter().filter(|_| self.in_slices) {
            let keys = probe.columns().as_slice().iter().filter_map(|key| Some(&arrays[columns.position(key)?]));
            keep = if self.filling.is_none() && keep.count_set_bits() < keep.len() / 2 {
                let flags = BooleanArray::new(keep.clone(), None);
                let keys = keys.map(|key| filter(key, &flags)).collect::<Result<Vec<_>, _>>()?;
                Rows { start: 0, bits: keep }.narrowed(&!&probe.deleted(&keys)?).bits
            } else {
                let deleted = probe.deleted(&keys.cloned().collect::<Vec<_>>())?;
                self.filling.iter().for_each(|filling| filling.add(rows.narrowed(&deleted).to_mask()));
                &keep & &!&deleted
            };
        }
        Ok(keep)
    }

    /// Call this when a slice has probed all of its rows. The last one caches the task's mask.
    pub fn probed(&self, rows: &Rows, task_rows: Option<u64>) {
        if let Some(mask) = self.filling.as_ref().and_then(|filling| filling.finish(rows.count() as u64, task_rows)) {
            self.references.context.work.worker.masks.store(&self.references.resolved, Arc::new(mask));
        }
    }
}
