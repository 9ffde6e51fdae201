//! From file actions to tasks.

use std::{collections::BTreeMap, sync::Arc};

use arrow::datatypes::{DataType, FieldRef};
use percent_encoding::percent_decode_str;
use scanfleet_codec::vector::FRAMING_BYTES;
use scanfleet_predicate::{Bounds, parse_value};
use scanfleet_protocol::{
    Error, FileRole, Result, ResultExt, Value,
    column::FieldExt,
    metadata_columns::{DELETED, FILE, LAST_UPDATED_SEQUENCE_NUMBER, ROW_ID},
    wire::{Deletes, File, FileFormat, Task, Vector},
};
use scanfleet_storage::PathParts;

use super::{
    State,
    actions::{FileAction, VectorDescriptor},
    statistics::Statistics,
};
use crate::{
    plan::Charge,
    table::{
        DataFile, Listing, Partition, Selection,
        listing::{Change, constant},
    },
};

/// A UUID in Z85.
const UUID_CHARS: usize = 20;
/// A file of vectors starts with its version.
const FIRST_OFFSET: u64 = 1;

pub struct TaskBuilder<'a> {
    pub listing: Listing,
    table: &'a State,
    selection: &'a Selection,
    charge: &'a Charge,
    partitions: BTreeMap<Vec<Option<String>>, Arc<Partition>>,
    wants_file: bool,
    wants_lineage: bool,
    wants_deleted_rows: bool,
}

impl<'a> TaskBuilder<'a> {
    pub fn new(table: &'a State, selection: &'a Selection, charge: &'a Charge) -> Self {
        Self {
            listing: Listing::default(),
            partitions: BTreeMap::new(),
            wants_file: selection.uses(FILE),
            wants_lineage: selection.uses(ROW_ID) || selection.uses(LAST_UPDATED_SEQUENCE_NUMBER),
            wants_deleted_rows: selection.uses(DELETED),
            table,
            selection,
            charge,
        }
    }

    pub fn add_live(&mut self, action: &FileAction) -> Result<()> {
        let file = self.file(action)?;
        self.listing.files.extend(file);
        Ok(())
    }

    /// The rows that are live in `action`, and with `other` only those that are not live there.
    pub fn add_change(
        &mut self,
        action: &FileAction,
        other: Option<&FileAction>,
        change: Change,
        ordinal: usize,
        version: i64,
    ) -> Result<()> {
        let removed_by = match other.map(|other| &other.deletion_vector) {
            Some(vector) if vector.is_none() || *vector == action.deletion_vector => return Ok(()),
            vector => vector.and_then(Option::as_ref).map(|vector| self.deletes(vector)).transpose()?,
        };
        let file = self.file(action)?;
        self.listing.files.extend(file.map(|file| file.changed(change, ordinal, version, removed_by)));
        Ok(())
    }

    /// `None` if the filter rules the file out.
    fn file(&mut self, action: &FileAction) -> Result<Option<DataFile>> {
        let (url, columns) = (self.resolve(&action.path), &self.table.columns);
        let partition = self.partition(action).in_file(FileRole::Data, &url)?;
        let values =
            columns.partition.iter().zip(&partition.values).map(|(field, value)| constant(field.id(), value.clone()));
        let mut task = Task { constants: values.collect(), recorded_path: action.path.clone(), ..Task::default() };
        task.constants.extend(self.wants_file.then(|| constant(FILE, Some(Value::text(&url)))));

        let statistics = Statistics::parse(action.stats.as_deref());
        // Statistics may leave out the rows that a vector deletes.
        let describe_all_rows = !self.wants_deleted_rows || action.deletion_vector.is_none();
        let matches = self.selection.matches(|column| match task.constant(column.id()) {
            Some(value) => Bounds::constant(value),
            None if describe_all_rows => statistics.bounds(column, columns),
            None => Bounds::default(),
        });
        if self.selection.prunes(matches) {
            return Ok(None);
        }
        let lineage = [(ROW_ID, action.base_row_id), (LAST_UPDATED_SEQUENCE_NUMBER, action.default_row_commit_version)];
        let lineage =
            lineage.into_iter().filter_map(|(id, number)| Some(constant(id, Some(Value::Int(number?.into())))));
        task.constants.extend(lineage.filter(|_| self.wants_lineage));
        task.set_matches(matches);
        task.deletes = action
            .deletion_vector
            .as_ref()
            .map(|vector| self.deletes(vector))
            .transpose()
            .in_file(FileRole::Data, &url)?;
        task.file = Some(File { url, size: action.size.unwrap_or(0), rows: statistics.num_records, ..File::default() });
        let shared_file = task.deletes().vector.as_ref().and_then(|vector| vector.file);
        let file = DataFile { shared_file, ..DataFile::new(task, partition, action.modification_time.unwrap_or(0)) };
        self.charge.add(file.bytes())?;
        Ok(Some(file))
    }

    fn partition(&mut self, action: &FileAction) -> Result<Arc<Partition>> {
        let columns = &self.table.columns;
        let text = |field: &FieldRef| {
            let (values, name) = (action.partition_values.as_ref()?, columns.physical_names.get(&field.id())?);
            let in_any_case = || values.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value);
            values.get(name).or_else(in_any_case)?.clone().filter(|text| !text.is_empty())
        };
        let texts: Vec<_> = columns.partition.iter().map(text).collect();
        if let Some(known) = self.partitions.get(&texts) {
            return Ok(known.clone());
        }
        let (mut values, mut label) = (Vec::new(), Vec::new());
        for (field, text) in columns.partition.iter().zip(&texts) {
            let parse = |text: &String| {
                if *field.data_type() == DataType::Binary { Ok(Value::text(text)) } else { parse_value(text, field) }
            };
            values.push(
                text.as_ref()
                    .map(parse)
                    .transpose()
                    .map_err(|error| Error::data(format!("partition value of {:?}: {error}", field.name())))?,
            );
            label.push(format!("{}={}", field.name(), text.as_deref().unwrap_or("null")));
        }
        Ok(self
            .partitions
            .entry(texts)
            .or_insert(Arc::new(Partition { spec: 0, values, label: label.join("/") }))
            .clone())
    }

    /// The log's paths are URIs, relative to the table or absolute.
    fn resolve(&self, uri: &str) -> String {
        let (root, path) = (&self.table.pinned.source, percent_decode_str(uri).decode_utf8_lossy());
        match PathParts::of(uri) {
            PathParts { file_system: "", path: relative } if !relative.starts_with('/') => format!("{root}/{path}"),
            PathParts { file_system: "", .. } => format!("{}{path}", PathParts::of(root).file_system),
            _ => path.into(),
        }
    }

    fn deletes(&mut self, descriptor: &VectorDescriptor) -> Result<Deletes> {
        let VectorDescriptor { storage_type, path_or_inline_dv: text, offset, size_in_bytes, cardinality } = descriptor;
        let bad = || Error::data(format!("the deletion vector descriptor {storage_type}{text:.100} is not valid"));
        let mut vector = Vector { cardinality: *cardinality, ..Vector::default() };
        let url = match storage_type.as_str() {
            "i" => {
                vector.inline = z85::decode(text)
                    .ok()
                    .and_then(|padded| Some(padded.get(..*size_in_bytes as usize)?.to_vec()))
                    .ok_or_else(bad)?
                    .into();
                return Ok(Deletes { vector: Some(vector), ..Deletes::default() });
            }
            "u" => {
                let (directory, id) = text.split_at_checked(text.len().wrapping_sub(UUID_CHARS)).ok_or_else(bad)?;
                let id = z85::decode(id).ok().and_then(|bytes| uuid::Uuid::from_slice(&bytes).ok()).ok_or_else(bad)?;
                format!(
                    "{}/{directory}{}deletion_vector_{id}.bin",
                    self.table.pinned.source,
                    if directory.is_empty() { "" } else { "/" }
                )
            }
            "p" => self.resolve(text),
            _ => return Err(bad()),
        };
        (vector.offset, vector.length) = (offset.unwrap_or(FIRST_OFFSET), size_in_bytes.saturating_add(FRAMING_BYTES));
        vector.file =
            Some(self.listing.delete_file(&File { url, format: FileFormat::Puffin.into(), ..File::default() }));
        Ok(Deletes { vector: Some(vector), ..Deletes::default() })
    }
}
