//! The table metadata file.

use std::collections::BTreeMap;

use arrow::datatypes::FieldRef;
use scanfleet_protocol::{Error, Result, api, column::Column, limits, wire::Pin};
use serde::Deserialize;
use serde_json::{Value as Json, value::RawValue};

use super::schema;
use crate::table::When;

const NEWEST_VERSION: u32 = 3;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    pub table_uuid: Option<String>,
    pub location: String,
    /// Parsed only when used: a table can have thousands of wide ones.
    schemas: Option<Vec<Box<RawValue>>>,
    schema: Option<Box<RawValue>>,
    current_schema_id: Option<i32>,
    pub partition_specs: Option<Vec<Spec>>,
    pub partition_spec: Option<Vec<SpecField>>,
    #[serde(default)]
    pub properties: BTreeMap<String, Json>,
    current_snapshot_id: Option<i64>,
    snapshots: Option<Vec<Snapshot>>,
    snapshot_log: Option<Vec<LogEntry>>,
    refs: Option<BTreeMap<String, Ref>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Spec {
    pub spec_id: i32,
    pub fields: Vec<SpecField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SpecField {
    pub name: String,
    pub transform: String,
    /// Absent for a transform of several columns.
    pub source_id: Option<i32>,
    pub field_id: Option<i32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    pub snapshot_id: i64,
    pub parent_snapshot_id: Option<i64>,
    timestamp_ms: i64,
    sequence_number: Option<i64>,
    pub manifest_list: Option<String>,
    pub manifests: Option<Vec<String>>,
    summary: Option<Summary>,
    schema_id: Option<i32>,
    key_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Summary {
    operation: Option<String>,
    total_data_files: Option<Json>,
    total_delete_files: Option<Json>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct LogEntry {
    snapshot_id: i64,
    timestamp_ms: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Ref {
    snapshot_id: i64,
    #[serde(rename = "type")]
    kind: String,
}

impl Snapshot {
    pub fn operation(&self) -> &str {
        self.summary.as_ref().and_then(|summary| summary.operation.as_deref()).unwrap_or_default()
    }

    /// Whether the summary counts any data files, and any delete files.
    pub fn has_files(&self) -> [bool; 2] {
        let counts = self
            .summary
            .as_ref()
            .map_or([&None; 2], |summary| [&summary.total_data_files, &summary.total_delete_files]);
        counts.map(|count| {
            count.as_ref().and_then(Json::as_str).is_some_and(|count| count.parse::<u64>().is_ok_and(|count| count > 0))
        })
    }
}

impl Metadata {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Version {
            format_version: u32,
        }

        let mut inflated = Vec::new();
        if bytes.starts_with(GZIP_MAGIC) {
            scanfleet_codec::decompress(
                flate2::bufread::MultiGzDecoder::new(bytes),
                &mut inflated,
                limits::METADATA_BYTES,
            )?;
        }
        let json = if inflated.is_empty() { bytes } else { &inflated };
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let bad = |error| Error::data(format!("it is not Iceberg metadata: {error}"));
        match serde_json::from_slice::<Version>(json).map_err(bad)?.format_version {
            1..=NEWEST_VERSION => serde_json::from_slice(json).map_err(bad),
            version => Err(Error::unsupported(format!(
                "Iceberg format version {version} is not supported; versions 1 to 3 are"
            ))),
        }
    }

    fn snapshots(&self) -> &[Snapshot] {
        self.snapshots.as_deref().unwrap_or_default()
    }

    fn current(&self) -> Option<i64> {
        self.current_snapshot_id.filter(|id| *id != -1)
    }

    pub fn snapshot(&self, id: i64) -> Result<&Snapshot> {
        match self.snapshots().iter().rfind(|snapshot| snapshot.snapshot_id == id) {
            Some(Snapshot { key_id: Some(_), .. }) => Err(Error::unsupported("encrypted tables are not supported")),
            Some(snapshot) => Ok(snapshot),
            None => Err(Error::not_found(format!("the table has no snapshot {id}; it may have expired"))),
        }
    }

    /// The newest snapshot of a branch has the table's current schema, and any other its own.
    pub fn pin(&self, when: &When) -> Result<Pin> {
        let at_head = |snapshot| Pin { snapshot, schema: self.current_schema_id };
        let in_past =
            |id| Ok(Pin { snapshot: Some(id), schema: self.snapshot(id)?.schema_id.or(self.current_schema_id) });
        match when {
            When::Newest => Ok(at_head(self.current())),
            When::Pinned(pin) => Ok(*pin),
            When::Snapshot(id) => in_past(*id),
            When::AsOfMs(time) => {
                let entry = self.snapshot_log.iter().flatten().rfind(|entry| entry.timestamp_ms <= *time);
                in_past(
                    entry
                        .ok_or_else(|| Error::not_found("the table has no snapshot at or before that time"))?
                        .snapshot_id,
                )
            }
            When::Ref(name) => match self.refs.as_ref().and_then(|refs| refs.get(name)) {
                Some(branch) if branch.kind == "branch" => Ok(at_head(Some(branch.snapshot_id))),
                Some(tag) => in_past(tag.snapshot_id),
                None if name == "main" => Ok(at_head(self.current())),
                None => {
                    let names: Vec<_> = self.refs.iter().flatten().map(|(name, _)| name.as_str()).collect();
                    Err(Error::not_found(format!("the table has no branch or tag {name:?}; it has {names:?}")))
                }
            },
        }
    }

    /// Newest first.
    fn schemas(&self) -> impl Iterator<Item = Result<Json>> {
        let schemas = self.schema.iter().chain(self.schemas.iter().flatten()).rev();
        schemas.map(|schema| {
            serde_json::from_str(schema.get()).map_err(|error| Error::data(format!("bad schema: {error}")))
        })
    }

    fn convert(&self, schema: &Json) -> Result<Vec<FieldRef>> {
        let mapping = self.properties.get("schema.name-mapping.default").and_then(Json::as_str);
        let mapping = mapping
            .map(serde_json::from_str)
            .transpose()
            .map_err(|error| Error::data(format!("bad name mapping: {error}")))?;
        schema::columns(schema, mapping.as_ref())
    }

    pub fn columns(&self, schema_id: Option<i32>) -> Result<Vec<FieldRef>> {
        for schema in self.schemas() {
            let schema = schema?;
            if schema_id.is_none_or(|id| schema["schema-id"].as_i64().unwrap_or(0) == i64::from(id)) {
                return self.convert(&schema);
            }
        }
        Err(Error::data(format!("it has no schema {}", schema_id.unwrap_or_default())))
    }

    /// A column as the newest schema that has it describes it.
    pub fn former_column(&self, id: i32) -> Result<Option<Column>> {
        for schema in self.schemas() {
            if let Some(column) = Column::find(&self.convert(&schema?)?, id) {
                // Files written since it was dropped lack it, even if it was required.
                return Ok(Some(column.nullable()));
            }
        }
        Ok(None)
    }

    pub fn history(&self) -> Vec<api::Snapshot> {
        let mut snapshots: Vec<_> = self.snapshots().iter().collect();
        snapshots.sort_by_key(|snapshot| (snapshot.sequence_number, snapshot.timestamp_ms));
        let describe = |snapshot: &Snapshot| api::Snapshot {
            id: snapshot.snapshot_id,
            parent: snapshot.parent_snapshot_id.filter(|id| *id != -1),
            timestamp_ms: snapshot.timestamp_ms,
            operation: snapshot.operation().into(),
            refs: self
                .refs
                .iter()
                .flatten()
                .filter(|(_, at)| at.snapshot_id == snapshot.snapshot_id)
                .map(|(name, _)| name.clone())
                .collect(),
            current: self.current() == Some(snapshot.snapshot_id),
        };
        snapshots.into_iter().map(describe).collect()
    }
}
