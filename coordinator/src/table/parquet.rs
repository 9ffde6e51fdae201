//! A Parquet file, or a directory of them with Hive-style partitions.

use std::{collections::BTreeMap, sync::Arc};

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use async_trait::async_trait;
use parquet::{
    arrow::{ARROW_SCHEMA_META_KEY, parquet_to_arrow_schema},
    basic::Type as PhysicalType,
    file::metadata::FileMetaData,
};
use percent_encoding::percent_decode_str;
use scanfleet_codec::footer::Footer;
use scanfleet_predicate::{Bounds, parse_value};
use scanfleet_protocol::{
    Error, FileRole, Result, ResultExt, Value,
    api::Snapshot,
    column::{FieldExt, children, leaf_types, map_children},
    limits, metadata_columns,
    wire::{File, Pin, Task},
};
use scanfleet_storage::{Files, ObjectInfo};

use super::{DataFile, Listing, Partition, Pinned, Selection, Table, When, listing::constant, too_deep};
use crate::plan::Charge;

const FILES_ASKED_FOR_TYPES: usize = 32;
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
/// Names that show a table whose data files do not tell which rows are live.
const OTHER_FORMATS: [(&str, &str); 6] = [
    ("_delta_log/", "a Delta table"),
    (".metadata.json", "an Iceberg table"),
    (".hoodie/", "a Hudi table"),
    ("snapshot/snapshot-", "a Paimon table"),
    ("delete_delta_", "a Hive ACID table"),
    ("_spark_metadata/", "the output of a Spark stream"),
];

struct ParquetTable {
    pinned: Pinned,
    files: Vec<(File, BTreeMap<String, Option<String>>)>,
    /// Each with whether files store it too. A stored value comes before the directory's.
    partition_columns: Vec<(FieldRef, bool)>,
}

/// `single` is set when `url` is a file.
pub async fn open(storage: Files, url: String, single: Option<ObjectInfo>, when: &When) -> Result<Box<dyn Table>> {
    let mut found = match single {
        Some(file) => vec![file],
        None => storage.list(&url).await.map_err(|error| error.context(&url))?,
    };
    for file in &found {
        if let Some((_, what)) = OTHER_FORMATS.iter().find(|(marker, _)| file.name.contains(marker)) {
            let name = &file.name;
            return Err(Error::unsupported(format!(
                "{url} holds {what} ({name}); read as plain Parquet it would give wrong rows"
            )));
        }
    }
    let is_hidden = |part: &str| {
        (part.starts_with(['_', '.']) && !part.contains('=')) || part.starts_with('.') || part.ends_with("$folder$")
    };
    found.retain(|file| !file.name.split('/').any(is_hidden));
    found.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    // Stores show a directory's marker as an empty file with the directory's name.
    let directories: hashbrown::HashSet<String> =
        found.iter().flat_map(|file| file.name.match_indices('/').map(|(at, _)| file.name[..at].to_owned())).collect();
    let is_alone = found.len() == 1;
    found.retain(|file| file.size > 0 || is_alone || !(file.name.is_empty() || directories.contains(&file.name)));
    let mut keys: Vec<String> = Vec::new();
    let describe = |file: ObjectInfo| {
        let values = partition_values(&file.name);
        keys.extend(values.iter().map(|(key, _)| key.clone()).filter(|key| !keys.contains(key)).collect::<Vec<_>>());
        let url = if file.name.is_empty() { url.clone() } else { format!("{url}/{}", file.name) };
        (
            File { url, size: file.size, etag: file.etag, ..File::default() },
            values.into_iter().collect::<BTreeMap<_, _>>(),
        )
    };
    let files: Vec<_> = found.into_iter().map(describe).collect();
    let (first, _) = files.first().ok_or_else(|| Error::not_found(format!("there is no table at {url}")))?;
    if !matches!(when, When::Newest | When::Pinned(_)) {
        return Err(no_history(&url));
    }

    let mut next_id = 0;
    let mut columns = read_columns(&storage, first, &mut next_id).await?;
    // A column that is all null in the first file has no type there.
    for (file, _) in files.iter().skip(1).take(FILES_ASKED_FOR_TYPES) {
        if !columns.iter().any(|column| is_untyped(column)) {
            break;
        }
        for typed in read_columns(&storage, file, &mut next_id).await? {
            columns
                .iter_mut()
                .filter(|column| column.name() == typed.name() && is_untyped(column))
                .for_each(|column| *column = typed.clone());
        }
    }
    let mut partition_columns = Vec::new();
    for (key, id) in keys.into_iter().zip(next_id + 1..) {
        let stored = columns.iter().find(|column| *column.name() == key).cloned();
        let data_type = infer_type(files.iter().filter_map(|(_, values)| values.get(&key)?.as_deref()));
        let column = stored
            .clone()
            .unwrap_or_else(|| Field::new(&key, data_type, true).with_id(id).with_file_names(&[&key]).into());
        columns.extend(stored.is_none().then(|| column.clone()));
        partition_columns.push((column, stored.is_some()));
    }
    let pinned = Pinned {
        format: "parquet",
        source: url,
        identity: String::new(),
        pin: Pin::default(),
        columns,
        metadata_columns: Vec::new(),
    };
    Ok(Box::new(ParquetTable { pinned, files, partition_columns }))
}

async fn read_columns(storage: &Files, file: &File, next_id: &mut i32) -> Result<Vec<FieldRef>> {
    let footer = Footer::read(storage, file, 64 << 10, false).await;
    footer
        .and_then(|(footer, _)| stored_columns(footer.metadata.file_metadata(), next_id))
        .in_file(FileRole::Data, &file.url)
}

fn is_untyped(field: &Field) -> bool {
    field.data_type().is_null() || children(field.data_type()).iter().any(|child| is_untyped(child))
}

fn no_history(url: &str) -> Error {
    Error::invalid(format!("{url} is plain Parquet, which has no snapshots"))
}

fn partition_values(name: &str) -> Vec<(String, Option<String>)> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let directories = name.rsplit_once('/').map_or("", |(directories, _)| directories).split('/');
    let pairs = directories.filter_map(|directory| directory.split_once('='));
    pairs.map(|(key, value)| (decoded(key), (value != NULL_PARTITION).then(|| decoded(value)))).collect()
}

/// A type is taken only if it prints every value as it is spelled, so `007` stays text.
fn infer_type<'a>(mut values: impl Iterator<Item = &'a str> + Clone) -> DataType {
    fn prints_as<T: std::str::FromStr + ToString>(text: &str) -> bool {
        text.parse::<T>().is_ok_and(|value| value.to_string() == text)
    }
    match () {
        () if values.clone().next().is_none() => DataType::Utf8,
        () if values.clone().all(prints_as::<i64>) => DataType::Int64,
        () if values.all(prints_as::<chrono::NaiveDate>) => DataType::Date32,
        () => DataType::Utf8,
    }
}

fn stored_columns(metadata: &FileMetaData, next_id: &mut i32) -> Result<Vec<FieldRef>> {
    let leaves = metadata.schema_descr().columns();
    if leaves.iter().any(|leaf| leaf.path().parts().len() > 2 * limits::SCHEMA_DEPTH) {
        return Err(too_deep());
    }
    // INT96 reaches the year 9999, and nanoseconds do not, unless the writer says that it had nanoseconds.
    let mut declared = Vec::new();
    if metadata.key_value_metadata().is_some_and(|pairs| pairs.iter().any(|pair| pair.key == ARROW_SCHEMA_META_KEY)) {
        let own = parquet_to_arrow_schema(metadata.schema_descr(), metadata.key_value_metadata());
        declared.extend(own.iter().flat_map(|schema| schema.fields()).flat_map(|field| leaf_types(field)).cloned());
    }
    let had_nanos = |leaf: usize| matches!(declared.get(leaf), Some(DataType::Timestamp(TimeUnit::Nanosecond, _)));
    let mut needs_micros =
        leaves.iter().enumerate().map(|(index, leaf)| leaf.physical_type() == PhysicalType::INT96 && !had_nanos(index));
    let schema = parquet_to_arrow_schema(metadata.schema_descr(), None).map_err(Error::data)?;
    Ok(schema
        .fields()
        .iter()
        .map(|field| by_name(field, false, next_id, &mut needs_micros).with_nullable(true).into())
        .collect())
}

fn by_name(
    stored: &Field,
    is_map_entry: bool,
    next_id: &mut i32,
    needs_micros: &mut dyn Iterator<Item = bool>,
) -> Field {
    *next_id += 1;
    let id = *next_id;
    let is_map = matches!(stored.data_type(), DataType::Map(..));
    // Another file may lack any field of a struct.
    let may_lack_fields = matches!(stored.data_type(), DataType::Struct(_)) && !is_map_entry;
    let data_type = match children(stored.data_type()) {
        [] if needs_micros.next() == Some(true) => DataType::Timestamp(TimeUnit::Microsecond, None),
        _ => map_children(stored, |child| {
            by_name(child, is_map, next_id, needs_micros).with_nullable(child.is_nullable() || may_lack_fields)
        })
        .data_type()
        .clone(),
    };
    Field::new(stored.name(), data_type, stored.is_nullable())
        .with_id(id)
        .with_file_names(&[stored.name()])
        .ignoring_case()
}

#[async_trait]
impl Table for ParquetTable {
    fn pinned(&self) -> &Pinned {
        &self.pinned
    }

    async fn list(&self, selection: &Arc<Selection>, charge: &Arc<Charge>) -> Result<Listing> {
        let mut listing = Listing::default();
        for (file, texts) in &self.files {
            let (mut task, mut partition) =
                (Task { file: Some(file.clone()), ..Task::default() }, Partition::default());
            for (column, is_stored) in &self.partition_columns {
                let Some(text) = texts.get(column.name()) else { continue };
                let value = match text.as_ref().map(|text| parse_value(text, column)).transpose() {
                    Err(_) if *is_stored => continue,
                    value => value.in_file(FileRole::Data, &file.url)?,
                };
                task.constants.push(constant(column.id(), value.clone()));
                partition.values.push(value);
                let separator = if partition.label.is_empty() { "" } else { "/" };
                partition.label += &format!("{separator}{}={}", column.name(), text.as_deref().unwrap_or("null"));
            }
            let is_stored =
                |id| self.partition_columns.iter().any(|(column, is_stored)| *is_stored && column.id() == id);
            let matches = selection.matches(|column| match column.id() {
                metadata_columns::FILE => Bounds::constant(Some(Value::text(&file.url))),
                id => task.constant(id).filter(|_| !is_stored(id)).map_or_else(Bounds::default, Bounds::constant),
            });
            if selection.prunes(matches) {
                continue;
            }
            task.set_matches(matches);
            let file = DataFile::new(task, Arc::new(partition), 0);
            charge.add(file.bytes())?;
            listing.files.push(file);
        }
        listing.pruned("data files", self.files.len(), listing.files.len());
        Ok(listing)
    }

    async fn list_changes(&self, _: i64, _: &Arc<Selection>, _: &Arc<Charge>) -> Result<Listing> {
        Err(no_history(&self.pinned.source))
    }

    async fn snapshots(&self) -> Result<Vec<Snapshot>> {
        Err(no_history(&self.pinned.source))
    }
}
