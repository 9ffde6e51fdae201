"""What must hold for any table, tried on seeded random histories. SCANS_SEEDS=200 tries more of them."""

import os
from collections import Counter
from contextlib import ExitStack
from itertools import groupby
from random import Random

import pyarrow.compute as pc
import pytest

import scanfleet
from scans.histories import random_delta, random_filter, random_iceberg
from testkit import ORDERS, DeltaTable, Server, assert_same_rows, vectors
from testkit.rows import bag, texts

SEEDS = int(os.environ.get("SCANS_SEEDS", 6))
CASES = [(random_iceberg, seed) for seed in range(SEEDS)] + [(random_delta, seed) for seed in range(SEEDS // 2)]
LOCATED = [*ORDERS.names, "_file", "_pos"]
SETTINGS = [
    ({"workers": 1, "threads": 1}, {"BATCH_ROWS": 5, "TASK_BYTES": 1000, "ASSIGNMENT_BYTES": 1}),
    ({"workers": 3, "threads": 4}, {"SLICE_ROWS": 8, "ASSIGNMENT_BYTES": 10_000, "IGNORE_GROUPS": "true"}),
]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: f"{case[0].__name__}-{case[1]}")
def table(request, tmp_path_factory):
    generate, seed = request.param
    return generate(tmp_path_factory.mktemp("history") / "t", Random(seed))


@pytest.fixture
def random(request):
    return Random(request.node.name)


@pytest.fixture(scope="module")
def tuned_servers(tmp_path_factory):
    with ExitStack() as stack:
        servers = []
        for flags, tuning in SETTINGS:
            env = {f"SCANFLEET_TUNING__{name}": value for name, value in tuning.items()}
            servers.append(stack.enter_context(Server(env=env, allow=tmp_path_factory.getbasetemp(), **flags)))
        yield servers


def snapshots_of(table):
    return list(range(len(table.versions)) if isinstance(table, DeltaTable) else table.snapshots)


def matching(rows, condition):
    return rows.filter(condition) if len(rows) else rows


def test_a_filtered_scan_is_the_full_scan_filtered_and_a_count_is_its_rows(table, random):
    for snapshot in random.sample(snapshots_of(table), 3):
        full = scanfleet.scan(table.path, LOCATED, snapshot=snapshot).to_arrow()
        assert_same_rows(full, table.rows(snapshot, LOCATED))
        for _ in range(8):
            (where, condition), columns = random_filter(random), random.sample(LOCATED, random.randint(1, 4))
            scan, expected = scanfleet.scan(table.path, columns, where, snapshot=snapshot), full.filter(condition)
            assert texts(scan.to_arrow()) == texts(expected.select(columns)), where
            assert scan.count() == len(expected), where


def test_rows_order_and_positions_do_not_depend_on_settings_streams_or_limits(table, random, tuned_servers):
    for where in ("true", random_filter(random)[0], random_filter(random)[0]):
        expected = texts(scanfleet.scan(table.path, LOCATED, where).to_arrow())
        limit = random.randint(0, len(expected))
        for server in tuned_servers:
            client = scanfleet.connect(server.url)
            assert texts(client.scan(table.path, LOCATED, where).to_arrow()) == expected, where
            assert texts(client.scan(table.path, LOCATED, where, streams=3).to_arrow()) == expected, where
            assert texts(client.scan(table.path, LOCATED, where, limit).to_arrow()) == expected[:limit], where


def test_a_warm_scan_equals_a_cold_one_at_every_snapshot_in_any_order(table, random, cli, tuned_servers):
    server, visits = random.choice(tuned_servers), snapshots_of(table) * 2
    random.shuffle(visits)
    for snapshot in visits:
        server.do_get(table, snapshot=snapshot, filter=random_filter(random)[0], columns=["id"]).read_all()
        warm = server.do_get(table, snapshot=snapshot).read_all()
        assert_same_rows(warm, table.rows(snapshot))
    assert texts(warm) == texts(cli.scan(table, snapshot=snapshot).rows)


def test_the_rows_before_plus_inserts_less_deletes_are_the_rows_after_at_each_commit(table, random):
    history = snapshots_of(table)
    for first, last in [(0, len(history) - 1), sorted(random.sample(range(len(history)), 2))]:
        where, condition = ("true", pc.scalar(True)) if first == 0 else _filter_on_values(random)
        changes = scanfleet.changes(table.path, history[first], history[last], columns=ORDERS.names, filter=where)
        changes = changes.to_arrow()
        steps = [step for step, _ in groupby(zip(*changes.select([-1, -2]).to_pydict().values(), strict=True))]
        assert steps == sorted(set(steps), key=lambda step: (history.index(step[0]), step[1]))

        rows = bag(matching(table.rows(history[first], ORDERS.names), condition))
        for commit in history[first + 1 : last + 1]:
            deleted, inserted = (_changed(changes, commit, kind) for kind in ("delete", "insert"))
            assert deleted <= rows, where
            rows = rows - deleted + inserted
            assert rows == bag(matching(table.rows(commit, ORDERS.names), condition)), where


def _filter_on_values(random):
    """A compaction moves rows, so a filter on positions would not follow them."""
    while "_pos" in (pair := random_filter(random))[0]:
        pass
    return pair


def _changed(changes, commit, kind) -> Counter:
    rows = changes.filter((pc.field("_commit_snapshot_id") == commit) & (pc.field("_change_type") == kind))
    return bag(rows.select(ORDERS.names))


def test_masks_hold_the_deleted_positions_and_those_that_match(table, random):
    for snapshot in random.sample(snapshots_of(table), 3):
        for where, condition in [(None, None), random_filter(random)]:
            rows = scanfleet.masks(table.path, where, snapshot=snapshot).to_arrow()
            assert vectors.by_path(rows) == table.masks(snapshot, condition), where
