//! What single commits say: the table's history, and the rows that each changed.

use std::{collections::BTreeSet, sync::Arc};

use arrow::datatypes::FieldRef;

use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::HashMap;
use scanfleet_protocol::{Error, ErrorKind, FileRole, Result, ResultExt, api::Snapshot, column::FieldExt, limits};
use serde::{Deserialize, de::DeserializeOwned};

use super::{Delta, State, actions::FileAction, replay, schema::Columns, snapshot, tasks::TaskBuilder};
use crate::{
    plan::Charge,
    table::{Listing, Selection, blocking, listing::Change},
};

const COMMITS_IN_FLIGHT: usize = 32;

async fn read_commit<T: DeserializeOwned + Send + 'static>(table: &State, version: i64) -> Result<Vec<T>> {
    let url = format!("{}/_delta_log/{version:020}.json", table.pinned.source);
    let read = async {
        let bytes = table.files.read(&url, limits::METADATA_BYTES).await?;
        if bytes.is_empty() {
            return Err(Error::data("the file is empty"));
        }
        blocking(move || {
            serde_json::Deserializer::from_slice(&bytes).into_iter().collect::<Result<_, _>>().map_err(Error::data)
        })
        .await
    };
    read.await.in_file(FileRole::DeltaLog, &url)
}

pub async fn history(table: &Delta) -> Result<Vec<Snapshot>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Line {
        commit_info: Option<Info>,
    }
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Info {
        in_commit_timestamp: Option<i64>,
        operation: Option<String>,
    }

    let (newest, log) = (table.0.snapshot.version() as i64, format!("{}/_delta_log", table.0.pinned.source));
    let listed = table.0.files.list(&log).await.in_file(FileRole::DeltaLog, &log)?;
    let commit = |file: &scanfleet_storage::ObjectInfo| {
        Some((file.name.strip_suffix(".json")?.parse::<i64>().ok()?, file.modified_ms))
    };
    let mut commits: Vec<_> = listed.iter().filter_map(commit).filter(|(version, _)| *version <= newest).collect();
    commits.sort_unstable();
    let describe = async |(id, modified_ms): (i64, i64)| {
        let info =
            read_commit::<Line>(&table.0, id).await?.into_iter().find_map(|line| line.commit_info).unwrap_or_default();
        // Time travel goes by the same times.
        let (timestamp_ms, operation) =
            (info.in_commit_timestamp.unwrap_or(modified_ms), info.operation.unwrap_or_default());
        Ok(Snapshot {
            id,
            parent: (id > 0).then(|| id - 1),
            timestamp_ms,
            operation,
            refs: Vec::new(),
            current: id == newest,
        })
    };
    stream::iter(commits).map(describe).buffered(COMMITS_IN_FLIGHT).boxed().try_collect().await
}

#[derive(Deserialize)]
struct FileLine {
    add: Option<FileAction>,
    remove: Option<FileAction>,
    #[serde(rename = "metaData")]
    metadata: Option<serde::de::IgnoredAny>,
}

pub async fn changes(table: &Delta, from: i64, selection: &Arc<Selection>, charge: &Arc<Charge>) -> Result<Listing> {
    let to = table.0.snapshot.version() as i64;
    if !(0..=to).contains(&from) {
        return Err(Error::invalid(format!("version {from} is not an ancestor of version {to}")));
    }
    let read = async |version| {
        let mut lines: Vec<FileLine> = read_commit(&table.0, version).await.map_err(|error| match error.kind {
            ErrorKind::NotFound => error.context(format_args!("version {version} has expired")),
            _ => error,
        })?;
        // A compaction says that it changes no data.
        lines.retain(|line| {
            line.metadata.is_some()
                || line.add.iter().chain(&line.remove).any(|action| action.data_change != Some(false))
        });
        charge.add(lines.len() * 2 * size_of::<FileLine>())?;
        Ok::<_, Error>((version, lines))
    };
    let commits: Vec<_> =
        stream::iter(from + 1..=to).map(read).buffered(COMMITS_IN_FLIGHT).boxed().try_collect().await?;

    let (table, selection, charge) = (table.0.clone(), selection.clone(), charge.clone());
    blocking(move || {
        let mut builder = TaskBuilder::new(&table, &selection, &charge);
        for (ordinal, (version, lines)) in commits.into_iter().enumerate() {
            if lines.iter().any(|line| line.metadata.is_some()) {
                check_layout(&table, version, lines.iter().any(|line| line.remove.is_some()))?;
            }
            let (added, removed): (Vec<_>, Vec<_>) = lines.into_iter().map(|line| (line.add, line.remove)).unzip();
            let (added, mut removed) = (by_path(added), by_path(removed));
            complete(&table, version, &added, &mut removed)?;
            for (change, these, those) in [(Change::Delete, &removed, &added), (Change::Insert, &added, &removed)] {
                these.iter().try_for_each(|(path, action)| {
                    builder.add_change(action, those.get(path), change, ordinal, version)
                })?;
            }
        }
        Ok(builder.listing)
    })
    .await
}

/// All files are read with the last version's columns, which cannot describe those from before a table was replaced.
fn check_layout(table: &State, version: i64, removes_files: bool) -> Result<()> {
    let (before, now) = (Columns::new(snapshot(&table.kernel, Some(version - 1))?.as_ref())?, &table.columns);
    let stored_as = |columns: &Columns, field: &FieldRef| columns.physical_names.get(&field.id()).cloned();
    let partitioning =
        |columns: &Columns| BTreeSet::from_iter(columns.partition.iter().map(|field| stored_as(columns, field)));
    let is_remapped = |old: &FieldRef| {
        now.fields.iter().any(|new| new.name() == old.name() && stored_as(now, new) != stored_as(&before, old))
    };
    if partitioning(&before) != partitioning(now) || (removes_files && before.fields.iter().any(is_remapped)) {
        return Err(Error::unsupported(format!(
            "version {version} changes the table's partition columns or column mapping; read the changes from it on"
        )));
    }
    Ok(())
}

fn by_path(actions: Vec<Option<FileAction>>) -> HashMap<String, FileAction> {
    actions.into_iter().flatten().map(|action| (action.path.clone(), action)).collect()
}

/// Finds what a writer left out of its `remove` actions, in the version before.
fn complete(
    table: &State,
    version: i64,
    added: &HashMap<String, FileAction>,
    removed: &mut HashMap<String, FileAction>,
) -> Result<()> {
    let lacks_values = |action: &FileAction| {
        action.partition_values.as_ref().is_none_or(|values| values.is_empty()) && !table.columns.partition.is_empty()
    };
    let lacks_lineage = |action: &FileAction| action.base_row_id.is_none() && !table.columns.lineage.is_empty();
    for (path, action) in removed.iter_mut() {
        if let Some(again) = added.get(path) {
            // The new statistics may leave out the rows that this commit deletes.
            *action = FileAction {
                deletion_vector: action.deletion_vector.take(),
                stats: action.stats.take(),
                ..again.clone()
            };
        }
    }
    if !removed.values().any(|action| lacks_values(action) || lacks_lineage(action)) {
        return Ok(());
    }
    replay(&table.kernel, snapshot(&table.kernel, Some(version - 1))?, |live| {
        if let Some(action) = removed.get_mut(&live.path) {
            *action = live;
        }
        Ok(())
    })
}
