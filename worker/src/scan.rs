//! What every task of a scan computes, decoded and bound.

use std::{collections::HashMap, sync::Arc};

use arrow::datatypes::{FieldRef, SchemaRef};
use prost::Message;
use quick_cache::sync::Cache;
use scanfleet_predicate::Predicate;
use scanfleet_protocol::{
    Error, Result,
    column::{Column, decode_columns, output_schema},
    digest,
    lock::Mutex,
    metadata_columns,
    wire::{Assignment, scan_spec::Mode},
};

use crate::read::Columns;

/// Whether a task evaluates the filter, and the ids of the keys that it probes.
type Needs = (bool, Vec<i32>);

pub struct Scan {
    pub mode: Mode,
    pub schema: SchemaRef,
    pub filter: Option<Predicate>,
    /// Selecting `_deleted`, or filtering on it, keeps deleted rows and flags them.
    pub flags_deleted: bool,
    outputs: Vec<Column>,
    keys: Vec<Column>,
    stages: Mutex<HashMap<Needs, Arc<Stages>>>,
}

/// A slice is read in two stages, so that most columns are decoded only where rows survive.
pub struct Stages {
    /// The filter's columns, and then keys of equality deletes.
    pub early: Arc<Columns>,
    /// The outputs that `early` lacks.
    pub late: Arc<Columns>,
    /// For each output, its index in `early`. The others are `late`, in order.
    pub early_outputs: Vec<Option<usize>>,
    /// The late stage when the early columns are too large to keep.
    pub outputs: Arc<Columns>,
}

impl Scan {
    pub fn of(assignment: &Assignment, cache: &Cache<u64, Arc<Self>>) -> Result<Arc<Self>> {
        let spec = assignment.spec.as_ref().ok_or_else(|| Error::invalid("the assignment says nothing to compute"))?;
        cache.get_or_insert_with(&digest(spec.encode_to_vec()), || {
            let fields: Vec<FieldRef> =
                decode_columns(&spec.filter_columns)?.iter().map(|column| column.field().clone()).collect();
            let filter = (!spec.filter.is_empty()).then(|| Predicate::bind(&spec.filter, &fields)).transpose()?;
            let outputs = decode_columns(&spec.output_columns)?;
            let mut used = outputs.iter().chain(filter.iter().flat_map(Predicate::columns));
            Ok(Arc::new(Self {
                mode: spec.mode(),
                schema: match spec.mode() {
                    Mode::Masks => metadata_columns::masks_schema(),
                    Mode::Rows | Mode::Count => output_schema(&outputs),
                },
                flags_deleted: used.any(|column| column.id() == metadata_columns::DELETED),
                keys: decode_columns(&spec.key_columns)?,
                stages: Mutex::default(),
                filter,
                outputs,
            }))
        })
    }

    pub fn key_columns(&self, ids: &[i32]) -> Result<Vec<Column>> {
        let find = |id: &i32| self.keys.iter().find(|key| key.id() == *id).cloned();
        ids.iter().map(|id| find(id).ok_or_else(|| Error::internal(format!("key field {id} is unknown")))).collect()
    }

    pub fn stages(&self, filtered: bool, mut key_ids: Vec<i32>) -> Result<Arc<Stages>> {
        key_ids.sort_unstable();
        key_ids.dedup();
        let (mut known, key) = (self.stages.lock(), (filtered, key_ids));
        if let Some(stages) = known.get(&key) {
            return Ok(stages.clone());
        }
        let filter = self.filter.as_ref().filter(|_| filtered);
        let mut early = filter.map_or(Vec::new(), |filter| filter.columns().to_vec());
        for column in self.key_columns(&key.1)? {
            if !early.iter().any(|other| column.is_same(other)) {
                early.push(column);
            }
        }
        let early = Columns::new(early);
        let early_outputs: Vec<_> = self.outputs.iter().map(|output| early.position(output)).collect();
        let late = self.outputs.iter().zip(&early_outputs).filter(|(_, early)| early.is_none());
        let late = Columns::new(late.map(|(output, _)| output.clone()).collect());
        let stages = Arc::new(Stages { early, late, early_outputs, outputs: Columns::new(self.outputs.clone()) });
        known.insert(key, stages.clone());
        Ok(stages)
    }
}
