//! The rows that each commit inserted and deleted, from the difference between its manifests and its parent's.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::{HashMap, HashSet};
use scanfleet_protocol::{
    Error, Result,
    wire::{Deletes, Task},
};

use super::{
    Iceberg, MANIFESTS_IN_FLIGHT,
    entries::{DeleteEntry, EntryReader, Kind},
    manifest::Manifest,
    scope::attach,
};
use crate::{
    plan::Charge,
    table::{DataFile, Listing, Selection, blocking, listing::Change},
};

/// Indexes into the manifests of all the snapshots involved.
type ManifestSet = BTreeSet<usize>;

struct Commit {
    id: i64,
    before: Arc<ManifestSet>,
    after: Arc<ManifestSet>,
}

/// Entries by manifest. A manifest that no commit needs has none.
#[derive(Default)]
struct Entries {
    data: HashMap<usize, Vec<DataFile>>,
    deletes: HashMap<usize, Vec<DeleteEntry>>,
}

pub async fn list(table: &Iceberg, from: i64, selection: &Arc<Selection>, charge: &Arc<Charge>) -> Result<Listing> {
    let (commits, manifests) = commits(table, from, selection, charge).await?;
    let (mut needed, has_deletes) = (ManifestSet::new(), |index: &usize| manifests[*index].has_deletes);
    for Commit { before, after, .. } in &commits {
        // New deletes can hit any data file. Without them, only the manifests that differ matter.
        let deletes_changed = before.symmetric_difference(after).any(has_deletes);
        needed.extend(before.union(after).filter(|index| deletes_changed || has_deletes(index)));
        needed.extend(before.symmetric_difference(after));
    }
    let (deletes, data): (Vec<usize>, Vec<usize>) = needed.into_iter().partition(has_deletes);
    let chosen = |indexes: &[usize]| indexes.iter().map(|index| manifests[*index].clone()).collect::<Vec<_>>();

    let (mut listing, mut entries, reader) =
        (Listing::default(), Entries::default(), EntryReader::new(table, selection, charge));
    listing.pruned("manifests", manifests.len(), deletes.len() + data.len());
    entries.deletes.extend(deletes.iter().copied().zip(table.read_deletes(&chosen(&deletes), &reader).await?));
    listing.key_columns = table.key_columns(entries.deletes.values().flatten())?;
    let files = table.read_data(&chosen(&data), &reader.with_keys(&listing.key_columns)).await?;
    entries.data.extend(data.into_iter().zip(files.into_iter().map(|entries| entries.files)));

    let charge = charge.clone();
    blocking(move || {
        for (ordinal, commit) in commits.iter().enumerate() {
            entries.add_commit(ordinal, commit, &mut listing, &charge)?;
        }
        Ok(listing)
    })
    .await
}

/// The commits after `from` that changed rows, oldest first.
async fn commits(
    table: &Iceberg,
    from: i64,
    selection: &Selection,
    charge: &Charge,
) -> Result<(Vec<Commit>, Vec<Manifest>)> {
    let (metadata, to) = (&table.0.metadata, table.0.pinned.pin.snapshot);
    metadata.snapshot(from)?;
    let unrelated = || {
        Error::invalid(format!(
            "snapshot {from} is not an ancestor of snapshot {}, or one between them has expired",
            to.unwrap_or(-1)
        ))
    };
    let (mut line, mut seen) = (vec![metadata.snapshot(to.ok_or_else(unrelated)?)?], HashSet::new());
    while let Some(oldest) = line.last().filter(|snapshot| snapshot.snapshot_id != from) {
        let parent = oldest
            .parent_snapshot_id
            .filter(|parent| seen.insert(*parent))
            .and_then(|parent| metadata.snapshot(parent).ok());
        line.push(parent.ok_or_else(unrelated)?);
    }
    let line: Vec<(i64, bool)> =
        line.iter().rev().map(|snapshot| (snapshot.snapshot_id, snapshot.operation() == "replace")).collect();

    let mut lists = stream::iter(line.clone()).map(|(id, _)| table.manifests(id)).buffered(MANIFESTS_IN_FLIGHT).boxed();
    let (mut manifests, mut indexes, mut sets) = (Vec::new(), HashMap::new(), Vec::new());
    while let Some(list) = lists.try_next().await? {
        charge.add(list.len() * 2 * size_of::<usize>())?;
        let index = |manifest: Manifest| {
            *indexes.entry((manifest.path.clone(), manifest.first_row_id)).or_insert_with(|| {
                manifests.push(manifest);
                manifests.len() - 1
            })
        };
        let matching = list.into_iter().filter(|manifest| manifest.may_match(&table.0.specs, selection));
        sets.push(Arc::new(matching.map(index).collect::<ManifestSet>()));
    }
    let steps = line.iter().skip(1).zip(sets.windows(2)).filter(|((_, only_rewrites), _)| !only_rewrites);
    Ok((
        steps.map(|((id, _), sets)| Commit { id: *id, before: sets[0].clone(), after: sets[1].clone() }).collect(),
        manifests,
    ))
}

fn is_global(entry: &DeleteEntry) -> bool {
    matches!(entry.kind, Kind::Equality { is_global: true, .. })
}

/// False when bounds show that none of the task's deletes can hit it, as with keys that only grow.
fn may_lose_rows(task: &Task, listing: &Listing) -> bool {
    let Deletes { position_files, vector, equality } = task.deletes();
    let mut key_files =
        equality.iter().flat_map(|range| &listing.equality_lists[range.list as usize].files[range.first as usize..]);
    !position_files.is_empty() || vector.is_some() || key_files.any(|keys| task.may_have_keys_of(keys))
}

fn data_key(file: &DataFile) -> (&str, i64) {
    (file.task.path(), file.sequence)
}

fn delete_key(entry: &DeleteEntry) -> (&str, i64, u64) {
    (&entry.path, entry.sequence, if let Kind::Vector { offset, .. } = entry.kind { offset } else { 0 })
}

fn entries_of<'a, T>(
    by_manifest: &'a HashMap<usize, Vec<T>>,
    manifests: impl IntoIterator<Item = &'a usize>,
) -> Vec<&'a T> {
    manifests.into_iter().filter_map(|index| by_manifest.get(index)).flatten().collect()
}

/// The entries that `these` manifests have and `those` lack. Rewritten manifests carry entries over.
fn only_in<'a, T, K: Eq + std::hash::Hash>(
    by_manifest: &'a HashMap<usize, Vec<T>>,
    these: &'a ManifestSet,
    those: &'a ManifestSet,
    key: impl Fn(&'a T) -> K,
) -> Vec<&'a T> {
    let others: HashSet<K> = entries_of(by_manifest, those.difference(these)).into_iter().map(&key).collect();
    entries_of(by_manifest, these.difference(those)).into_iter().filter(|entry| !others.contains(&key(entry))).collect()
}

impl Entries {
    fn add_commit(&self, ordinal: usize, commit: &Commit, listing: &mut Listing, charge: &Charge) -> Result<()> {
        // Deleted rows were live before and are not after. Inserted rows are the same, seen from the other side.
        for (change, live_in, gone_in) in
            [(Change::Delete, &commit.before, &commit.after), (Change::Insert, &commit.after, &commit.before)]
        {
            let whole = only_in(&self.data, live_in, gone_in, data_key);
            let extra_deletes = only_in(&self.deletes, gone_in, live_in, delete_key);
            let mut files: Vec<DataFile> = Vec::new();
            if !extra_deletes.is_empty() {
                let whole: HashSet<_> = whole.iter().map(|file| data_key(file)).collect();
                let is_global = extra_deletes.iter().any(|entry| is_global(entry));
                let partitions: BTreeSet<_> = extra_deletes.iter().map(|entry| &entry.partition).collect();
                let may_be_hit = |file: &&DataFile| {
                    (is_global || partitions.contains(&file.partition)) && !whole.contains(&data_key(file))
                };
                files.extend(entries_of(&self.data, live_in.iter()).into_iter().filter(may_be_hit).cloned());
                attach(&mut files, &extra_deletes, listing, charge)?;
                files.retain(|file| may_lose_rows(&file.task, listing));
            }
            let removed_by: Vec<_> = files.iter_mut().map(|file| file.task.deletes.take()).collect();
            files.extend(whole.into_iter().cloned());
            if files.is_empty() {
                continue;
            }
            let partitions: BTreeSet<_> = files.iter().map(|file| file.partition.clone()).collect();
            let oldest = files.iter().map(|file| file.sequence).min().unwrap_or(0);
            let mut deletes = entries_of(&self.deletes, live_in.iter());
            deletes.retain(|entry| {
                entry.sequence >= oldest && (is_global(entry) || partitions.contains(&entry.partition))
            });
            attach(&mut files, &deletes, listing, charge)?;
            for (file, removed_by) in files.into_iter().zip(removed_by.into_iter().chain(std::iter::repeat(None))) {
                charge.add(file.bytes())?;
                listing.files.push(file.changed(change, ordinal, commit.id, removed_by));
            }
        }
        Ok(())
    }
}
