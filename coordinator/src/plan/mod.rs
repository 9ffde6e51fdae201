//! A plan: the tasks of a scan, in order. It is a pure function of the request and the snapshot.

mod assignment;
mod budget;
mod explain;
mod groups;
mod streams;

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use arrow::datatypes::SchemaRef;
use hashbrown::HashMap;
use prost::Message;
use scanfleet_protocol::{
    Result, Tuning,
    api::PruningStage,
    column::{Column, encode_columns},
    digest, metadata_columns,
    wire::{DeleteFile, EqualityList, FileFormat, ScanSpec, Task, Vector, scan_spec::Mode, task::Matches},
};

use scanfleet_storage::Location;

pub use self::budget::{Budget, Charge};
use crate::{
    catalog::Rights,
    placement::{Layout, TaskShape},
    table::{DataFile, Listing, Partition, Pinned, Selection},
};

/// Vectors this close in a file share a request, up to a span of this size.
const VECTOR_GAP: u64 = 256 << 10;
const VECTOR_SPAN: u64 = 4 << 20;

pub struct Plan {
    pub table: Pinned,
    pub spec: ScanSpec,
    pub schema: SchemaRef,
    pub digest: u64,
    pub tasks: Vec<Task>,
    pub layout: Layout,
    /// Of a count, the rows of files that need no task.
    pub rows_from_metadata: u64,
    pub rights: Arc<Rights>,
    /// One for each task, as are the partitions.
    shapes: Vec<TaskShape>,
    partitions: Vec<Arc<Partition>>,
    delete_files: Vec<DeleteFile>,
    equality_lists: Vec<EqualityList>,
    pruning: Vec<PruningStage>,
    charge: Arc<Charge>,
}

impl Plan {
    pub fn new(
        table: Pinned,
        selection: &Selection,
        filter: Option<String>,
        mut listing: Listing,
        rights: Arc<Rights>,
        charge: Arc<Charge>,
        tuning: &Tuning,
    ) -> Result<Self> {
        let rows_from_metadata = drop_needless_files(&mut listing.files, selection);
        let files = in_order(std::mem::take(&mut listing.files), &listing.delete_files);
        let groups = groups::of_files(&files, &listing);
        let (mut tasks, mut shapes, mut partitions) = (Vec::with_capacity(files.len()), Vec::new(), Vec::new());
        for (file, shape) in files.into_iter().zip(groups) {
            let (first, bytes) = (tasks.len(), file.bytes());
            // A mask is of a whole file, and only Parquet says where its row groups start.
            let may_split = selection.mode != Mode::Masks && file.task.file().format() == FileFormat::Parquet;
            let size = file.task.file().size;
            let count = if may_split { size.div_ceil(tuning.task_bytes()).max(1) } else { 1 };
            charge.add(bytes.saturating_mul(count as usize - 1))?;
            let starts = (0..count).map(|index| index * size.div_ceil(count));
            let ends = starts.clone().skip(1).map(Some).chain([None]);
            tasks.extend(
                std::iter::repeat_n(file.task, count as usize).zip(starts.zip(ends)).map(|(task, (start, end))| Task {
                    start,
                    end,
                    ..task
                }),
            );
            shapes.extend(tasks[first..].iter().map(|task| TaskShape { bytes: task.bytes(), ..shape }));
            partitions.resize(tasks.len(), file.partition);
        }
        share_vector_requests(&mut tasks);

        let spec = spec(selection, filter, &listing.key_columns);
        charge.add(spec.encoded_len() + (table.columns.len() << 9) + size_of::<Self>())?;
        Ok(Self {
            digest: plan_digest(&spec, &selection.outputs, &table, &tasks, rows_from_metadata),
            schema: selection.schema(),
            layout: Layout::new(&shapes, tuning),
            delete_files: listing.delete_files,
            equality_lists: listing.equality_lists,
            pruning: listing.pruning,
            table,
            spec,
            tasks,
            rows_from_metadata,
            rights,
            shapes,
            partitions,
            charge,
        })
    }

    /// Whether the data is in an object store.
    pub fn is_remote(&self) -> bool {
        self.tasks.first().is_some_and(|task| Location::is_remote(&task.file().url))
    }

    pub fn bytes(&self) -> u64 {
        self.charge.bytes()
    }
}

/// Returns the rows of the files that a count takes from metadata.
fn drop_needless_files(files: &mut Vec<DataFile>, selection: &Selection) -> u64 {
    let (mut counted, counts_deleted_rows) = (0u64, selection.uses(metadata_columns::DELETED));
    files.retain(|DataFile { task, .. }| match selection.mode {
        Mode::Rows => true,
        Mode::Masks => !task.deletes().is_empty() || (selection.filter.is_some() && task.matches() != Matches::None),
        Mode::Count => {
            // Position files may repeat or dangle, and keys say nothing about how many rows they match.
            let deletes = task.deletes();
            let is_exact =
                task.matches() == Matches::All && deletes.position_files.is_empty() && deletes.equality.is_empty();
            let deleted =
                deletes.vector.as_ref().filter(|_| !counts_deleted_rows).map_or(0, |vector| vector.cardinality);
            let live = task
                .file()
                .rows
                .filter(|_| is_exact && task.removed_by.is_none())
                .and_then(|rows| rows.checked_sub(deleted));
            counted = counted.saturating_add(live.unwrap_or(0));
            live.is_none()
        }
    });
    counted
}

/// Sorts on keys that no filter changes. The newest data needs the fewest deletes, so it comes first.
fn in_order(files: Vec<DataFile>, delete_files: &[DeleteFile]) -> Vec<DataFile> {
    let key = |index: usize| {
        let file: &DataFile = &files[index];
        let shared = file.shared_file.map(|index| &delete_files[index as usize].file().url);
        (file.phase, file.partition.as_ref(), shared, Reverse(file.sequence), file.task.path())
    };
    let mut order: Vec<usize> = (0..files.len()).collect();
    order.sort_by(|a, b| key(*a).cmp(&key(*b)));
    let mut files: Vec<_> = files.into_iter().map(Some).collect();
    order.into_iter().filter_map(|index| files[index].take()).collect()
}

fn share_vector_requests(tasks: &mut [Task]) {
    let mut by_file: HashMap<u32, Vec<&mut Vector>> = HashMap::new();
    for task in tasks {
        for vector in task.deletes.iter_mut().chain(&mut task.removed_by).filter_map(|deletes| deletes.vector.as_mut())
        {
            if let Some(file) = vector.file {
                by_file.entry(file).or_default().push(vector);
            }
        }
    }
    for mut vectors in by_file.into_values() {
        vectors.sort_by_key(|vector| vector.offset);
        let mut rest = vectors.as_mut_slice();
        while let Some(start) = rest.first().map(|vector| vector.offset) {
            let mut end = start;
            let joins = |vector: &&&mut Vector| {
                let own_end = vector.offset.saturating_add(vector.length);
                let joins = vector.offset == start
                    || (vector.offset <= end.saturating_add(VECTOR_GAP) && own_end - start <= VECTOR_SPAN);
                end = if joins { end.max(own_end) } else { end };
                joins
            };
            let count = rest.iter().take_while(joins).count();
            let (span, later) = rest.split_at_mut(count);
            span.iter_mut().for_each(|vector| (vector.span_start, vector.span_end) = (start, end));
            rest = later;
        }
    }
}

fn spec(selection: &Selection, filter: Option<String>, keys: &[Column]) -> ScanSpec {
    let mut seen = BTreeSet::new();
    let roots = selection.filter_columns().iter().map(|column| Column::top_level(&column.path()[0]));
    ScanSpec {
        mode: selection.mode.into(),
        output_columns: encode_columns(&selection.outputs),
        filter: filter.unwrap_or_default(),
        filter_columns: encode_columns(&roots.filter(|root| seen.insert(root.id())).collect::<Vec<_>>()),
        key_columns: encode_columns(keys),
    }
}

/// Cursors store this, so it covers what gives a position its meaning and nothing that a release may change.
fn plan_digest(spec: &ScanSpec, columns: &[Column], table: &Pinned, tasks: &[Task], rows_from_metadata: u64) -> u64 {
    let names: Vec<_> = columns.iter().map(Column::name).collect();
    let head =
        serde_json::json!([spec.mode, spec.filter, names, table.pin.snapshot, table.pin.schema, rows_from_metadata]);
    let add = |so_far: u64, task: &Task| {
        digest(
            [so_far, digest(&task.file().url), digest(&task.file().etag), task.start, task.end.unwrap_or(u64::MAX)]
                .map(u64::to_le_bytes)
                .as_flattened(),
        )
    };
    tasks.iter().fold(digest(head.to_string()), add)
}
