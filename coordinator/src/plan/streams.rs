//! Cuts a plan into streams of about equal cost.

use super::Plan;
use crate::placement::TaskShape;

/// A cut may move by this part of a stream's cost, to fall between groups.
const SLACK_DIVISOR: u64 = 16;

impl Plan {
    /// The task at which each stream ends. There is always one stream, and otherwise none is empty.
    pub fn stream_ends(&self, streams: u32) -> Vec<u32> {
        stream_ends(&self.shapes, streams as usize)
    }
}

fn stream_ends(tasks: &[TaskShape], streams: usize) -> Vec<u32> {
    let mut before = vec![0u64];
    for task in tasks {
        before.push(before[before.len() - 1].saturating_add(task.cost()));
    }
    let (total, streams) = (before[tasks.len()], streams.clamp(1, tasks.len().max(1)));
    let (mut ends, mut start) = (Vec::new(), 0);
    for left in (2..=streams).rev() {
        let share = (total - before[start]) / left as u64;
        let (ideal, slack, last) = (before[start] + share, share / SLACK_DIVISOR, tasks.len() - (left - 1));
        let at = |cost: u64| before.partition_point(|before| *before < cost);
        let candidates = at(ideal - slack).saturating_sub(1).clamp(start + 1, last)
            ..=at(ideal.saturating_add(slack)).clamp(start + 1, last);
        let badness = |cut: &usize| {
            let distance = before[*cut].abs_diff(ideal);
            (distance > slack || tasks[cut - 1].group == tasks[*cut].group, distance)
        };
        start = candidates.min_by_key(badness).unwrap_or(last);
        ends.push(start as u32);
    }
    ends.push(tasks.len() as u32);
    ends
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tasks(count: u32, per_group: u32) -> Vec<TaskShape> {
        (0..count).map(|task| TaskShape { group: task / per_group, key: 0, bytes: 1000, key_bytes: 0 }).collect()
    }

    #[test]
    fn streams_are_balanced_and_cut_between_groups_where_they_can_be() {
        assert_eq!(stream_ends(&tasks(1000, 10), 3), [330, 660, 1000]);
        assert_eq!(stream_ends(&tasks(24, 24), 4), [6, 12, 18, 24]);
        assert_eq!(stream_ends(&tasks(2, 1), 8), [1, 2]);
        assert_eq!(stream_ends(&[], 8), [0]);
    }
}
