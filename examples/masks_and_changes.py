"""What each commit changed, and vectors for a DELETE WHERE. Usage: python masks_and_changes.py TABLE DIRECTORY"""

import sys

import scanfleet

table, directory = sys.argv[1:]

first = scanfleet.snapshots(table)[0]["id"]
changes = scanfleet.changes(table, first, columns=["id"]).to_arrow()
for group in changes.group_by(["_commit_snapshot_id", "_change_type"]).aggregate([("id", "count")]).to_pylist():
    print(f"snapshot {group['_commit_snapshot_id']}: {group['_change_type']} {group['id_count']}")

masks = scanfleet.masks(table, filter="amount >= 50")
descriptors = masks.write(directory)
print(f"{descriptors.num_rows} vectors to commit on top of snapshot {masks.snapshot}")
