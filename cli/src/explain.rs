//! A plan, for a person.

use bytesize::ByteSize;
use scanfleet_protocol::api::{DeleteCost, Explanation};

use crate::{output::grid, terminal::escape};

const ROWS_SHOWN: usize = 10;

pub fn text(plan: &Explanation) -> String {
    let mut lines = vec![
        format!("table     {} ({})", escape(&plan.table), plan.format),
        format!("source    {}", escape(&plan.source)),
        format!("snapshot  {}", plan.snapshot.map_or("none".into(), |id| id.to_string())),
        format!("data      {} files, {}, in {} tasks", plan.data_files, ByteSize(plan.data_bytes), plan.tasks),
        format!("deletes   {} files, {}", plan.delete_files, ByteSize(plan.delete_bytes)),
        format!("groups    {}", plan.group_count),
    ];
    let stages =
        plan.pruning.iter().map(|stage| vec![stage.stage.clone(), stage.before.to_string(), stage.after.to_string()]);
    lines.push(format!("\nPruning\n{}", grid(&["stage", "before", "after"], stages.collect())));
    for (title, costs) in [
        ("Groups with the most deletes", &plan.groups),
        ("Partitions that pay most for their deletes; compact these first", &plan.partitions),
    ] {
        if !costs.is_empty() {
            let header =
                ["partition", "data files", "data", "delete files", "deletes", "records", "largest delete file"];
            lines.push(format!("{title}\n{}", grid(&header, costs.iter().take(ROWS_SHOWN).map(row).collect())));
        }
    }
    lines.join("\n")
}

fn row(cost: &DeleteCost) -> Vec<String> {
    let largest = cost.largest_delete_files.first().and_then(|url| url.rsplit('/').next());
    vec![
        if cost.partition.is_empty() { "(whole table)".into() } else { cost.partition.clone() },
        cost.data_files.to_string(),
        ByteSize(cost.data_bytes).to_string(),
        cost.delete_files.to_string(),
        ByteSize(cost.delete_bytes).to_string(),
        cost.delete_records.to_string(),
        largest.unwrap_or("(inline)").into(),
    ]
}
