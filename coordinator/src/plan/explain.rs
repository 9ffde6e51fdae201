//! Describes a plan, and what its deletes cost.

use std::{cmp::Reverse, collections::BTreeMap};

use hashbrown::HashMap;
use scanfleet_protocol::{
    api::{DeleteCost, Explanation},
    wire::File,
};

use super::Plan;

const COSTS_LISTED: usize = 100;
const FILES_LISTED: usize = 10;

impl Plan {
    pub fn explain(&self, table: &str) -> Explanation {
        let (mut groups, mut partitions) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (index, (shape, partition)) in self.shapes.iter().zip(&self.partitions).enumerate() {
            groups.entry(shape.group).or_default().push(index);
            partitions.entry(partition).or_default().push(index);
        }
        let total = self.cost(&Vec::from_iter(0..self.tasks.len()));
        Explanation {
            table: table.into(),
            format: self.table.format.into(),
            source: self.table.source.clone(),
            snapshot: self.table.pin.snapshot,
            pruning: self.pruning.clone(),
            tasks: total.tasks,
            data_files: total.data_files,
            data_bytes: total.data_bytes,
            delete_files: total.delete_files,
            delete_bytes: total.delete_bytes,
            rows_from_metadata: self.rows_from_metadata,
            group_count: groups.len() as u64,
            groups: self.costliest(groups.into_values()),
            partitions: self.costliest(partitions.into_values()),
        }
    }

    fn costliest(&self, sets: impl Iterator<Item = Vec<usize>>) -> Vec<DeleteCost> {
        let mut costs: Vec<_> =
            sets.map(|tasks| self.cost(&tasks)).filter(|cost| cost.delete_files + cost.delete_records > 0).collect();
        costs.sort_by_key(|cost| Reverse(cost.delete_bytes));
        costs.truncate(COSTS_LISTED);
        costs
    }

    fn cost(&self, tasks: &[usize]) -> DeleteCost {
        let partition = tasks.first().map(|task| self.partitions[*task].label.clone()).unwrap_or_default();
        let mut cost = DeleteCost { partition, tasks: tasks.len() as u64, ..DeleteCost::default() };
        // By URL: bytes and records.
        let (mut files, mut list_starts) = (HashMap::<&str, (u64, u64)>::new(), HashMap::new());
        let whole = |file: &File| (file.size, file.rows.unwrap_or(0));
        for task in tasks.iter().map(|task| &self.tasks[*task]) {
            cost.data_files += u64::from(task.start == 0);
            cost.data_bytes = cost.data_bytes.saturating_add(task.bytes());
            for deletes in task.deletes.iter().chain(&task.removed_by) {
                let listed = |index: u32| self.delete_files[index as usize].file();
                files.extend(
                    deletes.position_files.iter().map(|index| (listed(*index).url.as_str(), whole(listed(*index)))),
                );
                for vector in deletes.vector.iter().filter(|_| task.start == 0) {
                    cost.delete_records = cost.delete_records.saturating_add(vector.cardinality);
                    let sizes = vector.file.map(|index| files.entry(&listed(index).url).or_default());
                    sizes.into_iter().for_each(|(bytes, _)| *bytes = bytes.saturating_add(vector.length));
                }
                for range in &deletes.equality {
                    list_starts
                        .entry(range.list)
                        .and_modify(|first| *first = range.first.min(*first))
                        .or_insert(range.first);
                }
            }
        }
        let equality = list_starts
            .into_iter()
            .flat_map(|(list, first)| &self.equality_lists[list as usize].files[first as usize..]);
        files.extend(equality.map(|listed| (listed.file().url.as_str(), whole(listed.file()))));

        let mut files: Vec<_> = files.into_iter().collect();
        files.sort_by_key(|(url, (bytes, _))| (Reverse(*bytes), *url));
        cost.delete_files = files.len() as u64;
        for (_, (bytes, records)) in &files {
            (cost.delete_bytes, cost.delete_records) =
                (cost.delete_bytes.saturating_add(*bytes), cost.delete_records.saturating_add(*records));
        }
        cost.largest_delete_files = files.iter().take(FILES_LISTED).map(|(url, _)| url.to_string()).collect();
        cost
    }
}
