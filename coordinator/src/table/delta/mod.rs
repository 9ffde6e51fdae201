//! Delta Lake. delta_kernel replays the log, and workers read the data files and vectors.

mod actions;
mod engine;
mod log;
mod schema;
mod statistics;
mod tasks;

use std::sync::Arc;

use async_trait::async_trait;
use delta_kernel::{
    Snapshot, SnapshotRef,
    engine::arrow_data::ArrowEngineData,
    history_manager::{HistoryCommitType, latest_version_as_of},
};
use scanfleet_protocol::{Error, Result, api, wire::Pin};
use scanfleet_storage::Files;

use self::{actions::FileAction, engine::Kernel, schema::Columns, tasks::TaskBuilder};
use super::{Listing, Pinned, Selection, Table, When, blocking};
use crate::plan::Charge;

#[derive(Clone)]
struct Delta(Arc<State>);

struct State {
    pinned: Pinned,
    columns: Columns,
    snapshot: SnapshotRef,
    kernel: Kernel,
    files: Files,
}

pub async fn open(files: Files, url: String, when: &When) -> Result<Box<dyn Table>> {
    let when = when.clone();
    blocking(move || {
        let kernel = Kernel::new(&files, &url)?;
        let snapshot = match when {
            When::Newest | When::Pinned(Pin { snapshot: None, .. }) => snapshot(&kernel, None)?,
            When::Snapshot(version) | When::Pinned(Pin { snapshot: Some(version), .. }) => {
                snapshot(&kernel, Some(version))?
            }
            When::AsOfMs(time) => {
                let newest = snapshot(&kernel, None)?;
                let commit = latest_version_as_of(&newest, &kernel, time, HistoryCommitType::Recreatable);
                let commit = commit.map_err(|error| {
                    Error::not_found(format!("the table has no version at or before that time: {error}"))
                })?;
                snapshot(&kernel, Some(commit.version as i64))?
            }
            When::Ref(_) => return Err(Error::invalid("Delta tables have no branches or tags")),
        };
        let columns = Columns::new(&snapshot)?;
        let pinned = Pinned {
            format: "delta",
            source: url,
            identity: snapshot.table_configuration().metadata().id().into(),
            pin: Pin { snapshot: Some(snapshot.version() as i64), schema: None },
            columns: columns.fields.clone(),
            metadata_columns: columns.lineage.clone(),
        };
        Ok(Box::new(Delta(Arc::new(State { pinned, columns, snapshot, kernel, files }))) as _)
    })
    .await
}

fn snapshot(kernel: &Kernel, version: Option<i64>) -> Result<SnapshotRef> {
    let mut builder = Snapshot::builder_for(kernel.root.as_str());
    if let Some(version) = version {
        builder = builder.at_version(
            version.try_into().map_err(|_| Error::not_found(format!("the table has no version {version}")))?,
        );
    }
    builder.build(kernel).map_err(|error| kernel.explain(error, version))
}

/// Calls `visit` for each live file.
fn replay(kernel: &Kernel, snapshot: SnapshotRef, mut visit: impl FnMut(FileAction) -> Result<()>) -> Result<()> {
    let explain = |error| kernel.explain(error, None);
    let scan = snapshot.scan_builder().without_row_transforms().build().map_err(explain)?;
    for metadata in scan.scan_metadata(kernel).map_err(explain)? {
        let rows = metadata.and_then(|metadata| metadata.scan_files.apply_selection_vector());
        let rows = rows.and_then(ArrowEngineData::try_from_engine_data).map_err(explain)?;
        actions::from_scan(rows.record_batch())?.into_iter().try_for_each(&mut visit)?;
    }
    Ok(())
}

#[async_trait]
impl Table for Delta {
    fn pinned(&self) -> &Pinned {
        &self.0.pinned
    }

    async fn list(&self, selection: &Arc<Selection>, charge: &Arc<Charge>) -> Result<Listing> {
        let (table, selection, charge) = (self.0.clone(), selection.clone(), charge.clone());
        blocking(move || {
            let (mut builder, mut live) = (TaskBuilder::new(&table, &selection, &charge), 0);
            replay(&table.kernel, table.snapshot.clone(), |action| {
                live += 1;
                builder.add_live(&action)
            })?;
            let mut listing = builder.listing;
            listing.pruned("data files", live, listing.files.len());
            Ok(listing)
        })
        .await
    }

    async fn list_changes(&self, from: i64, selection: &Arc<Selection>, charge: &Arc<Charge>) -> Result<Listing> {
        log::changes(self, from, selection, charge).await
    }

    async fn snapshots(&self) -> Result<Vec<api::Snapshot>> {
        log::history(self).await
    }
}
