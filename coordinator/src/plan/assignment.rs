//! Part of a plan, as a worker gets it.

use hashbrown::HashMap;
use scanfleet_protocol::wire::{Access, Assignment};

use super::Plan;

/// Copies the items that an assignment uses, each once, and gives them new indexes.
struct Subset<'a, T> {
    all: &'a [T],
    chosen: Vec<T>,
    indexes: HashMap<u32, u32>,
}

impl<'a, T: Clone> Subset<'a, T> {
    fn of(all: &'a [T]) -> Self {
        Self { all, chosen: Vec::new(), indexes: HashMap::new() }
    }

    fn renumber(&mut self, index: &mut u32) {
        *index = *self.indexes.entry(*index).or_insert_with(|| {
            self.chosen.push(self.all[*index as usize].clone());
            self.chosen.len() as u32 - 1
        });
    }
}

impl Plan {
    pub fn assignment(&self, tasks: std::ops::Range<u32>, first_position: u64, access: Access) -> Assignment {
        let (mut files, mut lists) = (Subset::of(&self.delete_files), Subset::of(&self.equality_lists));
        let mut own = self.tasks[tasks.start as usize..tasks.end as usize].to_vec();
        for deletes in own.iter_mut().flat_map(|task| task.deletes.iter_mut().chain(&mut task.removed_by)) {
            let vector_file = deletes.vector.as_mut().and_then(|vector| vector.file.as_mut());
            deletes.position_files.iter_mut().chain(vector_file).for_each(|file| files.renumber(file));
            deletes.equality.iter_mut().for_each(|range| lists.renumber(&mut range.list));
        }
        Assignment {
            spec: Some(self.spec.clone()),
            tasks: own,
            first_task: tasks.start,
            first_position,
            delete_files: files.chosen,
            equality_lists: lists.chosen,
            access: Some(access),
            ..Assignment::default()
        }
    }
}
