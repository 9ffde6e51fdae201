//! Iceberg, format versions 1 to 3.

mod changes;
mod entries;
mod locate;
mod manifest;
mod metadata;
mod partition;
mod records;
mod schema;
mod scope;

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use scanfleet_protocol::{
    Error, FileRole, Result, ResultExt,
    api::Snapshot,
    column::{Column, FieldExt},
    limits, metadata_columns,
};
use scanfleet_storage::Files;

pub use self::locate::newest_metadata;
use self::{
    entries::{DataEntries, DeleteEntry, EntryReader, Kind},
    locate::Relocation,
    manifest::Manifest,
    metadata::Metadata,
    partition::Specs,
};
use super::{Listing, MetadataCache, Pinned, Selection, Table, When, blocking};
use crate::plan::Charge;

const MANIFESTS_IN_FLIGHT: usize = 32;

#[derive(Clone)]
struct Iceberg(Arc<State>);

struct State {
    pinned: Pinned,
    metadata: Metadata,
    specs: Specs,
    relocation: Relocation,
    files: Files,
    cache: Arc<MetadataCache>,
}

pub async fn open_file(files: Files, cache: Arc<MetadataCache>, url: String, when: &When) -> Result<Box<dyn Table>> {
    let bytes = files.read(&url, limits::METADATA_BYTES).await.in_file(FileRole::TableMetadata, &url)?;
    let metadata = blocking(move || Metadata::parse(&bytes)).await.in_file(FileRole::TableMetadata, &url)?;
    let relocation = Relocation::new(&metadata, &url);
    open(files, cache, url, metadata, relocation, when)
}

/// A table whose metadata a catalog has sent.
pub fn open_loaded(
    files: Files,
    cache: Arc<MetadataCache>,
    source: String,
    json: &str,
    when: &When,
) -> Result<Box<dyn Table>> {
    let metadata = Metadata::parse(json.as_bytes()).in_file(FileRole::TableMetadata, &source)?;
    files.authorize(&metadata.location).map_err(|error| error.context(&metadata.location))?;
    open(files, cache, source, metadata, Relocation::default(), when)
}

fn open(
    files: Files,
    cache: Arc<MetadataCache>,
    source: String,
    metadata: Metadata,
    relocation: Relocation,
    when: &When,
) -> Result<Box<dyn Table>> {
    let pin = metadata.pin(when)?;
    let describe = || -> Result<_> {
        let columns = metadata.columns(pin.schema)?;
        Ok((Specs::new(&metadata, &columns)?, columns))
    };
    let (specs, columns) = describe().in_file(FileRole::TableMetadata, &source)?;
    let lineage = metadata_columns::row_lineage().map(|field| {
        let id = field.id();
        field.with_file_id(id)
    });
    let metadata_columns = specs.metadata_columns().into_iter().chain(lineage).map(Into::into).collect();
    let identity = metadata.table_uuid.clone().unwrap_or_else(|| metadata.location.clone());
    let pinned = Pinned { format: "iceberg", source, identity, pin, columns, metadata_columns };
    Ok(Box::new(Iceberg(Arc::new(State { pinned, metadata, specs, relocation, files, cache }))))
}

impl Iceberg {
    async fn parse<T: Send + 'static>(
        &self,
        role: FileRole,
        path: &str,
        parse: impl FnOnce(&[u8]) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (state, url) = (&self.0, self.0.relocation.resolve(path));
        state.cache.parse(&state.files, &state.pinned.identity, &url, parse).await.in_file(role, &url)
    }

    /// The snapshot's manifests that have live files.
    async fn manifests(&self, id: i64) -> Result<Vec<Manifest>> {
        let snapshot = self.0.metadata.snapshot(id)?;
        let Some(list) = &snapshot.manifest_list else {
            let missing = || Error::data(format!("snapshot {id} has no manifests")).context(&self.0.pinned.source);
            return Ok(snapshot.manifests.as_ref().ok_or_else(missing)?.iter().map(Manifest::unlisted).collect());
        };
        let has_files = snapshot.has_files();
        self.parse(FileRole::ManifestList, list, move |bytes| manifest::parse_list(bytes, has_files)).await
    }

    async fn read_each<T: Send + 'static>(
        &self,
        manifests: &[Manifest],
        read: impl Fn(&Manifest, &[u8]) -> Result<T> + Clone + Send + 'static,
    ) -> Result<Vec<T>> {
        let read_one = move |manifest: Manifest| {
            let (read, path) = (read.clone(), manifest.path.clone());
            async move { self.parse(FileRole::Manifest, &path, move |bytes| read(&manifest, bytes)).await }
        };
        stream::iter(manifests.to_vec()).map(read_one).buffered(MANIFESTS_IN_FLIGHT).boxed().try_collect().await
    }

    async fn read_deletes(&self, manifests: &[Manifest], reader: &EntryReader) -> Result<Vec<Vec<DeleteEntry>>> {
        let reader = reader.clone();
        self.read_each(manifests, move |manifest, bytes| reader.deletes(manifest, bytes)).await
    }

    async fn read_data(&self, manifests: &[Manifest], reader: &EntryReader) -> Result<Vec<DataEntries>> {
        let reader = reader.clone();
        self.read_each(manifests, move |manifest, bytes| reader.data(manifest, bytes)).await
    }

    /// Fetches the first data manifests while the delete manifests, which say what to take from them, are read.
    async fn prefetch(&self, manifests: &[Manifest]) {
        // Reading them again reports any failure, and also checks them in full.
        let _ = self.read_each(&manifests[..manifests.len().min(MANIFESTS_IN_FLIGHT)], |_, _| Ok(())).await;
    }

    /// A key column that has been dropped still applies.
    fn key_column(&self, id: i32) -> Result<Column> {
        let found = match Column::find(&self.0.pinned.columns, id) {
            Some(column) => Some(column),
            None => self.0.metadata.former_column(id)?,
        };
        let usable = found.filter(|column| !column.data_type().is_nested());
        usable.ok_or_else(|| {
            Error::data(format!("an equality delete's key, field {id}, is no primitive column of the table"))
        })
    }

    fn key_columns<'a>(&self, deletes: impl Iterator<Item = &'a DeleteEntry>) -> Result<Vec<Column>> {
        let keys = deletes
            .filter_map(|entry| if let Kind::Equality { key_ids, .. } = &entry.kind { Some(key_ids) } else { None });
        keys.flatten().collect::<std::collections::BTreeSet<_>>().into_iter().map(|id| self.key_column(*id)).collect()
    }
}

#[async_trait]
impl Table for Iceberg {
    fn pinned(&self) -> &Pinned {
        &self.0.pinned
    }

    async fn list(&self, selection: &Arc<Selection>, charge: &Arc<Charge>) -> Result<Listing> {
        let mut listing = Listing::default();
        let Some(snapshot) = self.0.pinned.pin.snapshot else { return Ok(listing) };
        let mut manifests = self.manifests(snapshot).await?;
        let listed = manifests.len();
        manifests.retain(|manifest| manifest.may_match(&self.0.specs, selection));
        listing.pruned("manifests", listed, manifests.len());
        let (deletes, data): (Vec<_>, Vec<_>) = manifests.into_iter().partition(|manifest| manifest.has_deletes);

        let reader = EntryReader::new(self, selection, charge);
        let (deletes, ()) = tokio::join!(self.read_deletes(&deletes, &reader), self.prefetch(&data));
        let deletes: Vec<_> = deletes?.into_iter().flatten().collect();
        listing.key_columns = self.key_columns(deletes.iter())?;
        let entries = self.read_data(&data, &reader.with_keys(&listing.key_columns)).await?;

        let charge = charge.clone();
        blocking(move || {
            let count = |stage: fn(&DataEntries) -> usize| entries.iter().map(stage).sum();
            let (live, in_partitions, kept) =
                (count(|part| part.live), count(|part| part.in_partitions), count(|part| part.files.len()));
            listing.pruned("data files, by partition", live, in_partitions);
            listing.pruned("data files, by column bounds", in_partitions, kept);
            let mut files = Vec::with_capacity(kept);
            entries.into_iter().for_each(|part| files.extend(part.files));
            scope::attach(&mut files, &deletes.iter().collect::<Vec<_>>(), &mut listing, &charge)?;
            listing.files = files;
            Ok(listing)
        })
        .await
    }

    async fn list_changes(&self, from: i64, selection: &Arc<Selection>, charge: &Arc<Charge>) -> Result<Listing> {
        changes::list(self, from, selection, charge).await
    }

    async fn snapshots(&self) -> Result<Vec<Snapshot>> {
        Ok(self.0.metadata.history())
    }
}
