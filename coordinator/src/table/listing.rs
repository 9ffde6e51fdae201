//! What a table format hands to the planner.

use std::sync::Arc;

use hashbrown::HashMap;
use scanfleet_protocol::{
    Value,
    api::PruningStage,
    column::Column,
    metadata_columns::{CHANGE_TYPE, COMMIT_SNAPSHOT_ID},
    wire::{Constant, DeleteFile, Deletes, EqualityList, File, Task},
};

#[derive(Default)]
pub struct Listing {
    /// Their deletes are indexes into this listing's files and lists.
    pub files: Vec<DataFile>,
    pub delete_files: Vec<DeleteFile>,
    pub equality_lists: Vec<EqualityList>,
    pub key_columns: Vec<Column>,
    pub pruning: Vec<PruningStage>,
    by_url: HashMap<String, u32>,
}

#[derive(Clone)]
pub struct DataFile {
    /// For the whole file.
    pub task: Task,
    pub partition: Arc<Partition>,
    /// Higher is newer.
    pub sequence: i64,
    /// A position file or file of vectors that other data files may use too.
    pub shared_file: Option<u32>,
    /// The lists of equality files that apply to this partition alone.
    pub own_lists: Vec<u32>,
    /// A change scan's commits in order, each with its deletes before its inserts.
    pub phase: (u32, Change),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Delete,
    Insert,
}

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub spec: i32,
    pub values: Vec<Option<Value>>,
    /// For people, such as `day=2025-01-31`.
    pub label: String,
}

impl Listing {
    /// Lists the file once, and returns its index.
    pub fn delete_file(&mut self, file: &File) -> u32 {
        *self.by_url.entry_ref(&file.url).or_insert_with(|| {
            self.delete_files.push(DeleteFile { file: Some(file.clone()), bounds: Vec::new() });
            self.delete_files.len() as u32 - 1
        })
    }

    pub fn pruned(&mut self, stage: &str, before: usize, after: usize) {
        self.pruning.push(PruningStage { stage: stage.into(), before: before as u64, after: after as u64 });
    }
}

impl DataFile {
    pub fn new(task: Task, partition: Arc<Partition>, sequence: i64) -> Self {
        Self { task, partition, sequence, shared_file: None, own_lists: Vec::new(), phase: (0, Change::Insert) }
    }

    /// As a change made by the `ordinal`th commit: its live rows, or only those of them that `removed_by` hits.
    pub fn changed(mut self, change: Change, ordinal: usize, commit: i64, removed_by: Option<Deletes>) -> Self {
        let name = if change == Change::Insert { "insert" } else { "delete" };
        self.task.constants.push(constant(CHANGE_TYPE, Some(Value::text(name))));
        self.task.constants.push(constant(COMMIT_SNAPSHOT_ID, Some(Value::Int(commit.into()))));
        self.task.removed_by = removed_by;
        Self { phase: (ordinal as u32, change), ..self }
    }

    /// Roughly what it takes in a plan.
    pub fn bytes(&self) -> usize {
        let Task { constants, bounds, recorded_path, .. } = &self.task;
        size_of::<Self>()
            + self.task.file().url.len()
            + recorded_path.len()
            + size_of_val(&constants[..])
            + size_of_val(&bounds[..])
    }
}

pub fn constant(field_id: i32, value: Option<Value>) -> Constant {
    Constant { field_id, value: value.map(Into::into) }
}
