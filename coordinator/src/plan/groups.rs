//! Joins the data files that share delete files into groups.

use scanfleet_protocol::{digest, wire::Deletes};

use crate::{
    placement::TaskShape,
    table::{DataFile, Listing},
};

/// Disjoint sets of data files. A set's root is its first file.
struct Sets(Vec<usize>);

impl Sets {
    fn root(&mut self, mut file: usize) -> usize {
        while self.0[file] != file {
            self.0[file] = self.0[self.0[file]];
            file = self.0[file];
        }
        file
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        self.0[a.max(b)] = a.min(b);
    }
}

/// The position files and the file of the vector.
pub fn files_of(deletes: &Deletes) -> impl Iterator<Item = u32> {
    deletes.position_files.iter().copied().chain(deletes.vector.as_ref().and_then(|vector| vector.file))
}

/// One for each file, in plan order.
pub fn of_files(files: &[DataFile], listing: &Listing) -> Vec<TaskShape> {
    // Delete files and then lists, each with the first data file that uses it. Global lists join nothing.
    let mut first_users = vec![None; listing.delete_files.len() + listing.equality_lists.len()];
    let mut sets = Sets((0..files.len()).collect());
    for (index, file) in files.iter().enumerate() {
        let delete_files =
            file.task.deletes.iter().chain(&file.task.removed_by).flat_map(files_of).map(|file| file as usize);
        for shared in delete_files.chain(file.own_lists.iter().map(|list| listing.delete_files.len() + *list as usize))
        {
            sets.join(index, *first_users[shared].get_or_insert(index));
        }
    }
    let list_bytes: Vec<u64> = listing
        .equality_lists
        .iter()
        .map(|list| list.files.iter().fold(0u64, |sum, listed| sum.saturating_add(listed.file().size)))
        .collect();
    let shape = |index: usize| {
        let group = sets.root(index);
        let first = &files[group];
        // What names the group must survive a commit, so that its deletes stay on the same worker.
        let name = match first.shared_file {
            _ if !first.own_lists.is_empty() => &first.partition.label,
            Some(shared) => &listing.delete_files[shared as usize].file().url,
            None => &first.task.file().url,
        };
        let task = &files[index].task;
        let lists = task.deletes.iter().chain(&task.removed_by).flat_map(|deletes| &deletes.equality);
        let key_bytes = lists.fold(0u64, |sum, range| sum.saturating_add(list_bytes[range.list as usize]));
        TaskShape { group: group as u32, key: digest(name), bytes: task.bytes(), key_bytes }
    };
    (0..files.len()).map(shape).collect()
}
