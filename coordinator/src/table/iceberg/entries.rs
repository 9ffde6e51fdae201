//! A manifest's live entries, with what they inherit, and pruned by the selection.

use std::{collections::BTreeMap, sync::Arc};

use arrow::datatypes::DataType;
use scanfleet_predicate::Bounds;
use scanfleet_protocol::{
    Error, Result, Value,
    column::{Column, FieldExt},
    metadata_columns::{DELETE_FILE_PATH, FILE, LAST_UPDATED_SEQUENCE_NUMBER, PARTITION, ROW_ID, SPEC_ID},
    wire::{ColumnBounds, Constant, File, FileFormat, Task, task::Matches},
};
use scanfleet_storage::PathParts;

use super::{
    Iceberg,
    manifest::Manifest,
    partition::{Spec, Transform},
    records::{Binaries, ByField, Numbers, Records, Texts},
    schema::bound,
};
use crate::{
    plan::Charge,
    table::{DataFile, Partition, Selection, listing::constant},
};

const ADDED: i64 = 1;
const DELETED: i64 = 2;
const UNUSED: [&str; 4] = ["column_sizes", "split_offsets", "sort_order_id", "block_size_in_bytes"];
const STATISTICS: [&str; 5] = ["value_counts", "null_value_counts", "nan_value_counts", "lower_bounds", "upper_bounds"];

pub struct DataEntries {
    pub files: Vec<DataFile>,
    pub live: usize,
    pub in_partitions: usize,
}

pub struct DeleteEntry {
    /// An error if it cannot be read, which matters only if it applies.
    pub file: Result<File>,
    pub path: String,
    pub partition: Arc<Partition>,
    pub sequence: i64,
    pub kind: Kind,
}

pub enum Kind {
    Positions(Targets),
    Vector { data_file: String, offset: u64, length: u64, cardinality: u64 },
    Equality { key_ids: Vec<i32>, bounds: Vec<ColumnBounds>, is_global: bool },
}

/// The data files that a position file may name.
pub enum Targets {
    One(String),
    /// Paths without their file system.
    Between(String, String),
    Any,
}

#[derive(Clone)]
pub struct EntryReader {
    table: Iceberg,
    selection: Arc<Selection>,
    charge: Arc<Charge>,
    keys: Vec<Column>,
}

/// The columns that data and delete manifests share.
struct Entries<'a> {
    manifest: &'a Manifest,
    spec_id: i32,
    spec: &'a Spec,
    files: Records,
    live: Vec<usize>,
    statuses: Numbers,
    sequences: Numbers,
    contents: Numbers,
    paths: Texts,
    formats: Texts,
    sizes: Numbers,
    rows: Numbers,
    encryption: Binaries,
    partitions: Records,
    counts: [ByField<Numbers>; 3],
    bounds: [ByField<Binaries>; 2],
}

/// The partitions seen so far. Those that the filter rules out are `None`.
type Partitions = BTreeMap<Vec<Option<Value>>, Option<Arc<Partition>>>;

impl EntryReader {
    pub fn new(table: &Iceberg, selection: &Arc<Selection>, charge: &Arc<Charge>) -> Self {
        Self { table: table.clone(), selection: selection.clone(), charge: charge.clone(), keys: Vec::new() }
    }

    /// Data files will carry the bounds of these columns.
    pub fn with_keys(self, keys: &[Column]) -> Self {
        Self { keys: keys.to_vec(), ..self }
    }

    fn open<'a>(&'a self, manifest: &'a Manifest, bytes: &[u8], statistics: bool) -> Result<Entries<'a>> {
        let skipped = if statistics { UNUSED.to_vec() } else { [&UNUSED[..], &STATISTICS].concat() };
        let (header, records) = Records::read(bytes, &skipped)?;
        let own_spec_id = || str::from_utf8(header.get("partition-spec-id")?).ok()?.parse().ok();
        let spec_id = manifest.spec_id.or_else(own_spec_id).unwrap_or(0);
        let (files, statuses) = (records.record("data_file"), records.numbers("status")?);
        let live: Vec<_> = (0..records.len()).filter(|row| statuses.get(*row) != Some(DELETED)).collect();
        if let Some(stated) = manifest.live_entries.filter(|stated| *stated > live.len() as u64) {
            return Err(Error::data(format!(
                "it has {} live entries, but the manifest list counts {stated}",
                live.len()
            )));
        }
        let (spec, partitions) = (self.table.0.specs.get(spec_id)?, files.record("partition"));
        if partitions.columns().len() != spec.fields.len() && !live.is_empty() && !spec.is_unpartitioned() {
            return Err(Error::data(format!("its partition tuples do not fit spec {spec_id}")));
        }
        let [values, nulls, nans, lower, upper] = STATISTICS;
        let count = |name| ByField::new(&files, name, Records::numbers);
        Ok(Entries {
            sequences: records.numbers("sequence_number")?,
            contents: files.numbers("content")?,
            paths: files.texts("file_path")?,
            formats: files.texts("file_format")?,
            sizes: files.numbers("file_size_in_bytes")?,
            rows: files.numbers("record_count")?,
            encryption: files.binaries("key_metadata")?,
            counts: [count(values)?, count(nulls)?, count(nans)?],
            bounds: [ByField::new(&files, lower, Records::binaries)?, ByField::new(&files, upper, Records::binaries)?],
            manifest,
            spec_id,
            spec,
            files,
            live,
            statuses,
            partitions,
        })
    }

    /// `None` if the filter rules the partition out.
    fn partition(&self, entries: &Entries, row: usize, known: &mut Partitions) -> Option<Arc<Partition>> {
        let values =
            (0..entries.spec.fields.len()).map(|index| Value::at(entries.partitions.columns().get(index)?, row));
        let describe = |values: &Vec<Option<Value>>| {
            let matches = self
                .selection
                .matches(|column| entries.spec.bounds(column, |index, _| Bounds::constant(values[index].clone())));
            let partition = || {
                Arc::new(Partition { spec: entries.spec_id, values: values.clone(), label: entries.spec.label(values) })
            };
            (!self.selection.prunes(matches)).then(partition)
        };
        known.entry(values.collect()).or_insert_with_key(describe).clone()
    }

    pub fn data(&self, manifest: &Manifest, bytes: &[u8]) -> Result<DataEntries> {
        let selection = &self.selection;
        let entries = self.open(manifest, bytes, selection.filter.is_some() || !self.keys.is_empty())?;
        let constants = Constants::new(self, entries.spec);
        let (first_row_ids, mut next_row_id) = (entries.files.numbers("first_row_id")?, manifest.first_row_id);
        let floats = selection.filter_columns().iter().filter(|column| column.data_type().is_floating());
        let bounded: Vec<_> = self.keys.iter().chain(floats).collect();
        let (mut partitions, mut found) =
            (Partitions::new(), DataEntries { files: Vec::new(), live: entries.live.len(), in_partitions: 0 });

        for row in entries.live.iter().copied() {
            if entries.contents.get(row).is_some_and(|content| content != 0) {
                return Err(Error::data("it is listed as a manifest of data files, but has a delete file"));
            }
            // Row ids are inherited before anything is pruned.
            let first_row_id = first_row_ids.get(row).or_else(|| {
                let following = next_row_id.map(|next| next.wrapping_add(entries.rows.get(row).unwrap_or(0)));
                std::mem::replace(&mut next_row_id, following)
            });
            let Some(partition) = self.partition(&entries, row, &mut partitions) else { continue };
            found.in_partitions += 1;
            let (path, sequence) = (entries.path(row)?, entries.sequence(row)?);
            let mut task = Task { constants: constants.of(&partition, first_row_id, sequence), ..Task::default() };
            let matches = selection.matches(|column| match column.id() {
                FILE => Bounds::constant(Some(Value::text(path))),
                id if id == SPEC_ID || id < 0 => task.constant(id).map_or_else(Bounds::default, Bounds::constant),
                ROW_ID | LAST_UPDATED_SEQUENCE_NUMBER => Bounds::default(),
                _ => entries
                    .spec
                    .bounds(column, |index, _| Bounds::constant(partition.values[index].clone()))
                    .and(entries.bounds(row, column)),
            });
            if selection.prunes(matches) {
                continue;
            }
            let file =
                entries.file(row, &self.table).map_err(|error| error.context(format_args!("data file {path}")))?;
            task.recorded_path = if file.url == path { String::new() } else { path.into() };
            task.bounds = bounded.iter().map(|column| entries.wire_bounds(row, column)).collect();
            (task.file, task.matches) = (Some(file), Matches::into(matches));
            let file = DataFile::new(task, partition, sequence);
            self.charge.add(file.bytes())?;
            found.files.push(file);
        }
        Ok(found)
    }

    /// Deletes are pruned by partition alone: a writer may have stored the new row's other columns in them.
    pub fn deletes(&self, manifest: &Manifest, bytes: &[u8]) -> Result<Vec<DeleteEntry>> {
        let entries = self.open(manifest, bytes, true)?;
        let (referenced, keys) = (entries.files.texts("referenced_data_file")?, entries.files.lists("equality_ids")?);
        let (offsets, lengths) =
            (entries.files.numbers("content_offset")?, entries.files.numbers("content_size_in_bytes")?);
        let (key_ids, mut key_columns) = (keys.items.numbers("value")?, BTreeMap::new());
        let (mut partitions, mut found) = (Partitions::new(), Vec::new());

        for row in entries.live.iter().copied() {
            let Some(partition) = self.partition(&entries, row, &mut partitions) else { continue };
            let (path, file) = (entries.path(row)?, entries.file(row, &self.table));
            let lacks = |what: &str| Error::data(format!("the entry of {path} has no {what}"));
            let kind = match entries.contents.get(row) {
                Some(1) if file.as_ref().is_ok_and(|file| file.format() == FileFormat::Puffin) => Kind::Vector {
                    data_file: referenced.get(row).ok_or_else(|| lacks("referenced_data_file"))?.into(),
                    offset: offsets.unsigned(row).ok_or_else(|| lacks("content_offset"))?,
                    length: lengths.unsigned(row).ok_or_else(|| lacks("content_size_in_bytes"))?,
                    cardinality: entries.rows.unsigned(row).ok_or_else(|| lacks("record_count"))?,
                },
                Some(1) => Kind::Positions(
                    referenced.get(row).map_or_else(|| entries.targets(row), |path| Targets::One(path.into())),
                ),
                Some(2) => {
                    let mut key_ids: Vec<_> =
                        keys.get(row).filter_map(|item| Some(key_ids.get(item)? as i32)).collect();
                    key_ids.sort_unstable();
                    key_ids.dedup();
                    let mut bounds = Vec::new();
                    for id in &key_ids {
                        let column = key_columns.entry(*id).or_insert_with(|| self.table.key_column(*id));
                        bounds.push(entries.wire_bounds(row, column.as_ref().map_err(Clone::clone)?));
                    }
                    key_ids.first().ok_or_else(|| lacks("equality_ids"))?;
                    Kind::Equality { key_ids, bounds, is_global: entries.spec.is_unpartitioned() }
                }
                _ => {
                    return Err(Error::data(format!("it is listed as a manifest of delete files, but {path} is none")));
                }
            };
            self.charge.add(2 * (size_of::<DeleteEntry>() + path.len()))?;
            let file = file.map_err(|error| error.context(format_args!("delete file {path}")));
            found.push(DeleteEntry { file, path: path.into(), partition, sequence: entries.sequence(row)?, kind });
        }
        Ok(found)
    }
}

impl Entries<'_> {
    fn path(&self, row: usize) -> Result<&str> {
        self.paths.get(row).ok_or_else(|| Error::data("an entry has no file_path"))
    }

    /// The data sequence number.
    fn sequence(&self, row: usize) -> Result<i64> {
        let inherits = self.statuses.get(row) == Some(ADDED) || self.manifest.sequence == 0;
        let inherited = inherits.then_some(self.manifest.sequence);
        self.sequences.get(row).or(inherited).ok_or_else(|| Error::data("an existing entry has no sequence number"))
    }

    fn file(&self, row: usize, table: &Iceberg) -> Result<File> {
        let name = self.formats.get(row).unwrap_or_default();
        let formats = [("parquet", FileFormat::Parquet), ("avro", FileFormat::Avro), ("puffin", FileFormat::Puffin)];
        let unsupported = || Error::unsupported(format!("{} files are not supported", name.to_uppercase()));
        let (_, format) =
            formats.into_iter().find(|(known, _)| name.eq_ignore_ascii_case(known)).ok_or_else(unsupported)?;
        if self.encryption.get(row).is_some_and(|key| !key.is_empty()) {
            return Err(Error::unsupported("encrypted files are not supported"));
        }
        Ok(File {
            url: table.0.relocation.resolve(self.path(row)?),
            format: format.into(),
            size: self.sizes.unsigned(row).unwrap_or(0),
            rows: self.rows.unsigned(row).filter(|_| format != FileFormat::Puffin),
            etag: String::new(),
        })
    }

    fn raw_bounds(&self, row: usize, id: i32) -> [Option<&[u8]>; 2] {
        self.bounds.each_ref().map(|bounds| bounds.values.get(bounds.find(row, id)?))
    }

    fn bounds(&self, row: usize, column: &Column) -> Bounds {
        // The bounds of a geometry are corners, and Java orders UUIDs by signed halves.
        let is_ordered = !column.field().is_geometry() && !column.field().is_uuid();
        let [lower, upper] =
            self.raw_bounds(row, column.id()).map(|bytes| bound(bytes.filter(|_| is_ordered)?, column.data_type()));
        let [values, nulls, nans] =
            self.counts.each_ref().map(|counts| counts.values.unsigned(counts.find(row, column.id())?));
        let bounds = Bounds {
            may_have_nan: column.data_type().is_floating() && nans != Some(0),
            ..Bounds::between(lower, upper)
        };
        // Writers disagree on whether a null parent counts.
        let is_counted =
            column.path().len() == 1 && !column.data_type().is_nested() && *column.data_type() != DataType::Null;
        if is_counted { bounds.with_null_count(nulls, values) } else { bounds }
    }

    fn wire_bounds(&self, row: usize, column: &Column) -> ColumnBounds {
        let Bounds { lower, upper, may_have_null, may_have_nan, .. } = self.bounds(row, column);
        ColumnBounds {
            field_id: column.id(),
            lower: lower.map(Into::into),
            upper: upper.map(Into::into),
            may_have_null,
            may_have_nan,
        }
    }

    fn targets(&self, row: usize) -> Targets {
        let [Some(lower), Some(upper)] = self.raw_bounds(row, DELETE_FILE_PATH) else { return Targets::Any };
        match PathParts::range(lower, upper) {
            Some(_) if lower == upper => Targets::One(String::from_utf8_lossy(lower).into()),
            Some((first, last)) => Targets::Between(first.into(), last.into()),
            None => Targets::Any,
        }
    }
}

/// Which values a task needs from the manifest.
struct Constants {
    /// A field's id, and its index in the partition tuple. Without one it is null.
    from_partition: Vec<(i32, Option<usize>)>,
    spec_id: bool,
    lineage: bool,
}

impl Constants {
    fn new(reader: &EntryReader, spec: &Spec) -> Self {
        let uses = |id| reader.selection.uses(id) || reader.keys.iter().any(|key| key.id() == id);
        let identities = spec.fields.iter().enumerate().filter(|(_, field)| field.transform == Transform::Identity);
        let mut from_partition: Vec<_> = identities
            .filter_map(|(index, field)| Some((field.source_id.filter(|id| uses(*id))?, Some(index))))
            .collect();
        if uses(PARTITION) {
            let index = |id| spec.fields.iter().position(|field| field.id == id && !field.data_type.is_null());
            from_partition.extend(reader.table.0.specs.all_fields().iter().map(|field| (-field.id, index(field.id))));
        }
        Self { from_partition, spec_id: uses(SPEC_ID), lineage: uses(ROW_ID) || uses(LAST_UPDATED_SEQUENCE_NUMBER) }
    }

    fn of(&self, partition: &Partition, first_row_id: Option<i64>, sequence: i64) -> Vec<Constant> {
        let number = |id, number: i64| constant(id, Some(Value::Int(number.into())));
        let values = self
            .from_partition
            .iter()
            .map(|(id, index)| constant(*id, index.and_then(|index| partition.values[index].clone())));
        let lineage = first_row_id
            .filter(|_| self.lineage)
            .map(|first| [number(ROW_ID, first), number(LAST_UPDATED_SEQUENCE_NUMBER, sequence)]);
        values
            .chain(self.spec_id.then(|| number(SPEC_ID, partition.spec.into())))
            .chain(lineage.into_iter().flatten())
            .collect()
    }
}
