"""Compares scanfleet with the answers that write_histories.py left. From integration-tests/:

    PYTHONPATH=../python python -m interop.compare_histories /tmp/histories/*.json

The reference readers have faults of their own (see README.md), so every answer is also held against a model, and the
model decides. The tally says how often a reference reader differed from it.
"""

import argparse
import collections
import json
import random
import sys
from pathlib import Path
from urllib.parse import unquote

import scanfleet
from interop.reference import rows
from interop.reference.filters import evaluate, to_sql
from interop.reference.history import random_query
from interop.reference.values import scanfleet_literal


def right_rows(view):
    """The live rows. Delta has no model, since it has no equality deletes."""
    live = view.get("model", view.get("spark")).get("rows")
    # A file from before version 3 has no lineage, but Iceberg's Avro reader gives it a sequence number.
    no_lineage = {"_last_updated_sequence_number": None}
    return live and [row | no_lineage if row.get("_row_id", 0) is None else row for row in live]


def with_decoded_paths(live, table):
    """Spark spells a Delta file as a URI. scanfleet decodes it, and spells the table's directory as it was given."""
    return [row | {"_file": unquote(row["_file"]).replace(f"file:{table}/", f"{table}/")} for row in live]


def answer(query, live):
    kept = (row for row in live if not query["filter"] or evaluate(query["filter"], row))
    return [{name: row[name] for name in query["columns"]} for row in kept]


class Comparison:
    def __init__(self, client, extra_queries):
        self.client, self.extra_queries = client, extra_queries
        self.tally, self.features, self.mismatches = collections.Counter(), collections.Counter(), []

    def history(self, path):
        record = json.loads(path.read_text())
        rng = random.Random(path.stem)
        self.tally["histories"] += 1
        self.features.update(step["step"] for step in record["steps"] if "refused" not in step)
        # In any order, since masks and indexes that are cached for one snapshot must not leak into another.
        for view in rng.sample(record["views"], len(record["views"])):
            self.view(rng, record["table"], view)

    def view(self, rng, table, view):
        live = right_rows(view)
        if live is None:
            self.tally["snapshots that no reference could read"] += 1
            return
        self.tally["snapshots" if "snapshot" in view["select"] else "refs and current states"] += 1
        self.features.update(view["features"])
        full = {"columns": [column["name"] for column in view["schema"]["fields"]], "filter": None}
        for name in ("java", "spark"):
            if name in view:
                self.judge_reference(f"{name} full scans", view[name], live)
        if "rows" in (flagged := view.get("flagged", {})):
            undeleted = answer(full, [row for row in flagged["rows"] if not row["_deleted"]])
            if self.judge_reference("spark scans with _deleted and _partition", {"rows": undeleted}, live):
                self.query(table, view["select"], flagged, flagged["rows"])
        for query in view["queries"]:
            self.judge_reference("spark queries", query, answer(query, live))
        if "model" not in view:
            live = with_decoded_paths(live, table)

        queries = [
            full,
            *view["queries"],
            *(random_query(rng, view["schema"], live) for _ in range(self.extra_queries)),
        ]
        for query in rng.sample(queries, len(queries)):
            self.query(table, view["select"], query, answer(query, live))

    def judge_reference(self, name, given, expected):
        outcome = "failed" if "error" in given else "differed" if rows.difference(expected, given["rows"]) else "agreed"
        self.tally[f"{name} that {outcome}"] += 1
        return outcome == "agreed"

    def query(self, table, select, query, expected):
        self.tally["queries"] += 1
        where = query["filter"] and to_sql(query["filter"], scanfleet_literal)
        scan = self.client.scan(table, query["columns"], where, **select)
        try:
            seen = [row for batch in scan.to_batches() for row in rows.from_arrow(batch)]
            problem = rows.difference(expected, seen)
            if not problem and scan.count() != len(expected):
                problem = f"the count is {scan.count()} and not {len(expected)}"
        except scanfleet.ScanfleetError as error:
            problem = f"error: {error}"
        if problem:
            request = {"table": table, **select, "columns": query["columns"], "filter": where}
            self.mismatches.append(f"{json.dumps(request, ensure_ascii=False)}\n{problem}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", nargs="+", type=Path)
    parser.add_argument("--extra-queries", type=int, default=4, help="for each snapshot, answered by the model alone")
    arguments = parser.parse_args()
    comparison = Comparison(scanfleet.local(), arguments.extra_queries)
    for path in arguments.records:
        comparison.history(path)
    print(*comparison.mismatches, sep="\n")
    for counts in (comparison.features, comparison.tally):
        print(*(f"{count:7} {name}" for name, count in sorted(counts.items())), sep="\n", end="\n\n")
    print(f"{len(comparison.mismatches):7} mismatches")
    return bool(comparison.mismatches)


if __name__ == "__main__":
    sys.exit(main())
