//! The manifest list.

use scanfleet_predicate::Bounds;
use scanfleet_protocol::{Error, Result};

use super::{partition::Specs, records::Records, schema::bound};
use crate::table::Selection;

#[derive(Clone, Default)]
pub struct Manifest {
    pub path: String,
    /// Absent for a manifest that no list describes.
    pub spec_id: Option<i32>,
    pub has_deletes: bool,
    pub sequence: i64,
    pub first_row_id: Option<i64>,
    /// How many added and existing entries the list counts.
    pub live_entries: Option<u64>,
    summaries: Vec<Summary>,
}

/// Of one partition field.
#[derive(Clone)]
struct Summary {
    may_have_null: bool,
    may_have_nan: bool,
    lower: Option<Vec<u8>>,
    upper: Option<Vec<u8>>,
}

impl Manifest {
    /// Version 1 may name a snapshot's manifests in the table metadata.
    pub fn unlisted(path: impl Into<String>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// Uses the manifest's own spec and nothing else, so global deletes are never dropped.
    pub fn may_match(&self, specs: &Specs, selection: &Selection) -> bool {
        let Some(spec) = self.spec_id.and_then(|id| specs.get(id).ok()) else { return true };
        if spec.fields.len() != self.summaries.len() {
            return true;
        }
        let matches = selection.matches(|column| {
            spec.bounds(column, |index, field| {
                let Summary { may_have_null, may_have_nan, lower, upper } = &self.summaries[index];
                // Java orders UUIDs by signed halves.

                let value =
                    |bytes: &Option<Vec<u8>>| bound(bytes.as_ref().filter(|_| !field.is_uuid)?, &field.data_type);
                Bounds {
                    may_have_null: *may_have_null,
                    may_have_nan: *may_have_nan,
                    ..Bounds::between(value(lower), value(upper))
                }
            })
        });
        !selection.prunes(matches)
    }
}

/// `has_files` is what the snapshot's summary says of data files and delete files.
pub fn parse_list(bytes: &[u8], has_files: [bool; 2]) -> Result<Vec<Manifest>> {
    let (_, list) = Records::read(bytes, &[])?;
    let (paths, specs, contents) =
        (list.texts("manifest_path")?, list.numbers("partition_spec_id")?, list.numbers("content")?);
    let (sequences, first_row_ids, keys) =
        (list.numbers("sequence_number")?, list.numbers("first_row_id")?, list.binaries("key_metadata")?);
    let counts = |status| {
        Ok::<_, Error>([
            list.numbers(&format!("{status}_files_count"))?,
            list.numbers(&format!("{status}_data_files_count"))?,
        ])
    };
    let (added, existing, partitions) = (counts("added")?, counts("existing")?, list.lists("partitions")?);
    let (nulls, nans) = (partitions.items.numbers("contains_null")?, partitions.items.numbers("contains_nan")?);
    let (lowers, uppers) = (partitions.items.binaries("lower_bound")?, partitions.items.binaries("upper_bound")?);

    let mut manifests = Vec::new();
    for row in 0..list.len() {
        if keys.get(row).is_some_and(|key| !key.is_empty()) {
            return Err(Error::unsupported("encrypted manifests are not supported"));
        }
        let [added, existing] =
            [&added, &existing].map(|spellings| spellings.iter().find_map(|counts| counts.unsigned(row)));
        let summary = |item| Summary {
            may_have_null: nulls.get(item) != Some(0),
            may_have_nan: nans.get(item) != Some(0),
            lower: lowers.get(item).map(Into::into),
            upper: uppers.get(item).map(Into::into),
        };
        manifests.push(Manifest {
            path: paths.get(row).ok_or_else(|| Error::data("an entry has no manifest_path"))?.into(),
            spec_id: specs.get(row).map(|id| id as i32),
            has_deletes: contents.get(row).is_some_and(|content| content != 0),
            sequence: sequences.get(row).unwrap_or(0),
            first_row_id: first_row_ids.get(row),
            live_entries: added.zip(existing).map(|(added, existing)| added.saturating_add(existing)),
            summaries: partitions.get(row).map(summary).collect(),
        });
    }
    // A file that is cut after its header is valid Avro.
    if manifests.is_empty() && has_files.contains(&true) {
        return Err(Error::data("it lists no manifest, but its snapshot's summary counts files"));
    }
    Ok(manifests)
}
