//! Times grouping and placement for 100,000 groups of ten tasks on 1,000 workers, and then on one more.

use std::time::Instant;

use scanfleet_coordinator::placement::{Candidate, Layout, TaskShape};
use scanfleet_protocol::{Tuning, digest};

const GROUPS: u32 = 100_000;
const TASKS_PER_GROUP: u32 = 10;
const WORKERS: usize = 1000;

fn main() {
    let shape = |task: u32| {
        let (group, bytes) = (task / TASKS_PER_GROUP, (1 << 20) + digest(task.to_be_bytes()) % (1 << 20));
        TaskShape { group, key: digest(group.to_le_bytes()), bytes, key_bytes: 0 }
    };
    let tasks: Vec<_> = (0..GROUPS * TASKS_PER_GROUP).map(shape).collect();
    let workers: Vec<_> = (0..=WORKERS).map(|id| Candidate::new(&format!("worker-{id}"), 4)).collect();

    let started = Instant::now();
    let layout = Layout::new(&tasks, &Tuning::default());
    let before = layout.place(0, &workers[..WORKERS]);
    println!("seconds: {:.3}", started.elapsed().as_secs_f64());

    let mut loads = vec![0; WORKERS];
    (0..).zip(&tasks).for_each(|(index, task)| loads[before[layout.piece_of(index)] as usize] += task.cost());
    let (most, total) = (loads.iter().max().copied().unwrap_or(0), loads.iter().sum::<u64>());
    println!("highest load over the mean: {:.3}", most as f64 * WORKERS as f64 / total as f64);

    let after = layout.place(0, &workers);
    let moved = (0..GROUPS)
        .map(|group| layout.piece_of(group * TASKS_PER_GROUP))
        .filter(|piece| before[*piece] != after[*piece]);
    println!("groups moved by one more worker: {:.2}%", moved.count() as f64 * 100.0 / f64::from(GROUPS));
}
