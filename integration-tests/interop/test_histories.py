"""A few of the seeded histories. README.md says how to run hundreds."""

import pytest

import scanfleet
from interop.compare_histories import Comparison
from interop.write_histories import write_history

HISTORIES = ["spark_182", "spark_183", "spark_188", "java_111", "java_116", "delta_70", "delta_74"]
# What the histories must hold between them. A feature is seen in the table itself, and a step is one that committed.
FEATURES = {
    *("position file", "vector", "vectors with position files", "deletes across specs"),
    *("dropped key", "promoted key", "nested key", "timestamp_nano key", "global delete on a partitioned file"),
    *("relative Delta vector", "prefixed Delta vector", "absolute Delta vector"),
    *("insert", "delete", "update", "merge", "upsert", "compact", "rewrite_file", "upgrade", "switch_branch"),
    *("add_column", "drop_column", "rename_column", "promote_column", "widen_column"),
    *("add_partition_field", "drop_partition_field"),
}


@pytest.fixture(scope="module")
def records(reference_spark, warehouse):
    return {name: write_history(reference_spark, warehouse, name) for name in HISTORIES}


@pytest.fixture(scope="module")
def comparisons(records):
    comparisons = {name: Comparison(scanfleet.local(), extra_queries=4) for name in records}
    for name, comparison in comparisons.items():
        comparison.history(records[name])
    return comparisons


@pytest.mark.parametrize("name", HISTORIES)
def test_every_snapshot_has_the_rows_that_the_reference_reads(comparisons, name):
    comparison = comparisons[name]
    assert not comparison.mismatches, "\n".join(comparison.mismatches[:5])
    assert comparison.tally["snapshots"] >= 5
    assert comparison.tally["snapshots that no reference could read"] == 0


def test_the_histories_hold_the_hard_cases(comparisons):
    assert FEATURES - {feature for comparison in comparisons.values() for feature in comparison.features} == set()


def test_spark_and_the_model_mostly_agree(comparisons):
    """Otherwise the model would be the only judge."""
    for kind in ("spark full scans", "spark queries"):
        agreed, differed, failed = (
            sum(comparison.tally[f"{kind} that {outcome}"] for comparison in comparisons.values())
            for outcome in ("agreed", "differed", "failed")
        )
        assert agreed > 2 * (differed + failed), kind
