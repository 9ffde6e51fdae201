//! Which deletes apply to which data files. The work is linear in the files and in the pairs that apply.

use std::collections::BTreeMap;

use scanfleet_protocol::{
    Error, Result,
    wire::{DeleteFile, Deletes, EqualityList, EqualityRange, Vector},
};
use scanfleet_storage::PathParts;

use super::entries::{DeleteEntry, Kind, Targets};
use crate::{
    plan::Charge,
    table::{DataFile, Listing, Partition},
};

/// Replaces each file's deletes with those of `deletes` that apply to it.
pub fn attach(files: &mut [DataFile], deletes: &[&DeleteEntry], listing: &mut Listing, charge: &Charge) -> Result<()> {
    let mut scope = Scope::new(files)?;
    let mut deletes = deletes.to_vec();
    deletes.sort_by(|a, b| (a.sequence, &a.path).cmp(&(b.sequence, &b.path)));
    // Vectors come first, since a data file that has one takes no position files.
    for delete in &deletes {
        if let Kind::Vector { data_file, offset, length, cardinality } = &delete.kind {
            let vector = Vector { offset: *offset, length: *length, cardinality: *cardinality, ..Vector::default() };
            scope.add_vector(delete, data_file, vector, listing)?;
        }
    }
    let mut lists: BTreeMap<(Option<&Partition>, &[i32]), Vec<&DeleteEntry>> = BTreeMap::new();
    for delete in &deletes {
        match &delete.kind {
            Kind::Positions(targets) => {
                charge.add(scope.add_positions(delete, targets, listing)? * size_of::<u64>())?
            }
            Kind::Equality { key_ids, is_global, .. } => {
                lists.entry(((!is_global).then_some(delete.partition.as_ref()), key_ids)).or_default().push(delete);
            }
            Kind::Vector { .. } => {}
        }
    }
    for ((partition, key_ids), list) in lists {
        charge.add(scope.add_equality(partition, key_ids, &list, listing)? * size_of::<DeleteFile>() * 2)?;
    }
    let Scope { found, .. } = scope;
    for (file, Found { deletes, shared_file, own_lists }) in files.iter_mut().zip(found) {
        (file.task.deletes, file.shared_file, file.own_lists) =
            ((!deletes.is_empty()).then_some(deletes), shared_file, own_lists);
    }
    Ok(())
}

#[derive(Clone, Default)]
struct Found {
    deletes: Deletes,
    shared_file: Option<u32>,
    own_lists: Vec<u32>,
}

/// Data files, each as its path without file system and its index, in order of path.
type ByPath<'a> = Vec<(&'a str, usize)>;

struct Scope<'a> {
    files: &'a [DataFile],
    all: ByPath<'a>,
    by_partition: BTreeMap<&'a Partition, ByPath<'a>>,
    found: Vec<Found>,
}

fn between<'a>(files: &'a [(&'a str, usize)], first: &str, last: &str) -> &'a [(&'a str, usize)] {
    let from_first = &files[files.partition_point(|(path, _)| *path < first)..];
    &from_first[..from_first.partition_point(|(path, _)| *path <= last)]
}

impl<'a> Scope<'a> {
    fn new(files: &'a [DataFile]) -> Result<Self> {
        let mut all: ByPath = files.iter().map(|file| PathParts::of(file.task.path()).path).zip(0..).collect();
        all.sort_unstable();
        let path = |(_, index): &(&str, usize)| files[*index].task.path();
        if let Some(pair) = all.windows(2).find(|pair| path(&pair[0]) == path(&pair[1])) {
            return Err(Error::data(format!("the snapshot lists the data file {} twice", path(&pair[0]))));
        }
        let mut by_partition: BTreeMap<_, ByPath> = BTreeMap::new();
        for run in all.chunk_by(|a, b| std::sync::Arc::ptr_eq(&files[a.1].partition, &files[b.1].partition)) {
            by_partition.entry(files[run[0].1].partition.as_ref()).or_default().extend(run);
        }
        Ok(Self { files, all, by_partition, found: vec![Found::default(); files.len()] })
    }

    /// The data file that a delete names, if it is among these.
    fn named(&self, delete: &DeleteEntry, path: &str) -> Result<Option<usize>> {
        let wanted = PathParts::of(path);
        let mut candidates = between(&self.all, wanted.path, wanted.path).iter().map(|(_, index)| *index);
        let found = candidates.find(|index| PathParts::of(self.files[*index].task.path()).shares_file_system(&wanted));
        match found {
            Some(index) if self.files[index].partition != delete.partition => {
                Err(Error::data(format!("delete file {} is for {path}, but is in another partition", delete.path)))
            }
            found => Ok(found),
        }
    }

    fn add_vector(
        &mut self,
        delete: &DeleteEntry,
        data_file: &str,
        vector: Vector,
        listing: &mut Listing,
    ) -> Result<()> {
        let Some(index) = self.named(delete, data_file)? else { return Ok(()) };
        let invalid = |why: &str| {
            Err(Error::data(format!("deletion vector file {}: its vector for {data_file} {why}", delete.path)))
        };
        let found = &mut self.found[index];
        if delete.sequence < self.files[index].sequence {
            return invalid("is older than that file");
        }
        if found.deletes.vector.is_some() {
            return invalid("is the second one");
        }
        found.shared_file = Some(listing.delete_file(delete.file.as_ref().map_err(Clone::clone)?));
        found.deletes.vector = Some(Vector { file: found.shared_file, ..vector });
        Ok(())
    }

    /// Returns how many data files it applies to.
    fn add_positions(&mut self, delete: &DeleteEntry, targets: &Targets, listing: &mut Listing) -> Result<usize> {
        let partition = self.by_partition.get(delete.partition.as_ref()).map_or(&[][..], Vec::as_slice);
        let mut applies: Vec<usize> = match targets {
            Targets::One(path) => self.named(delete, path)?.into_iter().collect(),
            Targets::Between(first, last) => between(partition, first, last).iter().map(|(_, index)| *index).collect(),
            Targets::Any => partition.iter().map(|(_, index)| *index).collect(),
        };
        applies.retain(|index| {
            self.files[*index].sequence <= delete.sequence && self.found[*index].deletes.vector.is_none()
        });
        if applies.is_empty() {
            return Ok(0);
        }
        let file = listing.delete_file(delete.file.as_ref().map_err(Clone::clone)?);
        for index in &applies {
            let found = &mut self.found[*index];
            found.deletes.position_files.push(file);
            if !matches!(targets, Targets::One(_)) {
                found.shared_file.get_or_insert(file);
            }
        }
        Ok(applies.len())
    }

    /// `list` is oldest first, and without a partition it is global. Returns how many of its files are used.
    fn add_equality(
        &mut self,
        partition: Option<&Partition>,
        key_ids: &[i32],
        list: &[&DeleteEntry],
        listing: &mut Listing,
    ) -> Result<usize> {
        let members = partition
            .map_or(Some(&self.all), |partition| self.by_partition.get(partition))
            .map_or(&[][..], Vec::as_slice);
        let first_for = |list: &[&DeleteEntry], sequence| list.partition_point(|delete| delete.sequence <= sequence);
        let oldest = members.iter().map(|(_, index)| self.files[*index].sequence).min().unwrap_or(i64::MAX);
        let list = &list[first_for(list, oldest)..];
        if list.is_empty() {
            return Ok(0);
        }
        let listed = |delete: &&DeleteEntry| {
            let bounds = if let Kind::Equality { bounds, .. } = &delete.kind { bounds.clone() } else { Vec::new() };
            Ok(DeleteFile { file: Some(delete.file.clone()?), bounds })
        };
        let number = listing.equality_lists.len() as u32;
        listing
            .equality_lists
            .push(EqualityList { key_ids: key_ids.into(), files: list.iter().map(listed).collect::<Result<_>>()? });
        for (_, index) in members {
            let (file, found) = (&self.files[*index], &mut self.found[*index]);
            let first = first_for(list, file.sequence);
            if first < list.len() {
                found.deletes.equality.push(EqualityRange { list: number, first: first as u32 });
                // In a table that has no partitions, a global delete is the one partition's own.
                if partition.is_some() || file.partition.values.is_empty() {
                    found.own_lists.push(number);
                }
            }
        }
        Ok(list.len())
    }
}
