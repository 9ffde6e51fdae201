import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import scanfleet
from scanfleet import _backend, errors
from testkit import ORDERS, IcebergTable, assert_same_rows, delta_orders, iceberg_orders, orders
from testkit.programs import run_python
from testkit.s3 import S3Endpoint


@pytest.fixture
def plans(monkeypatch):
    """The requests that in-process scans have planned."""
    seen, real = [], _backend.Local.session

    class Recording:
        def __init__(self, backend):
            self.session = real(backend)

        def __getattr__(self, name):
            return getattr(self.session, name)

        def plan(self, request):
            seen.append(json.loads(request))
            return self.session.plan(request)

    monkeypatch.setattr(_backend.Local, "session", lambda backend: Recording(backend))
    return seen


def test_every_way_of_reading_gives_the_live_rows_in_one_order(client, table):
    scan = client.scan(table.path)
    rows = scan.to_arrow()
    assert_same_rows(rows, table.rows())
    assert rows.schema == scan.schema == pa.schema(scan)
    assert pa.table(scan) == rows
    assert scan.to_batches().read_all() == rows
    assert scan.count() == len(rows)


def test_reads_delta(client, tmp_path):
    table = delta_orders(tmp_path / "orders")
    assert_same_rows(client.scan(table.path).to_arrow(), table.rows())
    assert_same_rows(client.scan(table.path, snapshot=2).to_arrow(), table.rows(2))


def test_columns_filter_and_limit(client, table):
    scan = client.scan(table.path, columns=("amount", "id"), filter="amount >= 50")
    assert_same_rows(scan.to_arrow(), table.rows(columns=["amount", "id"]).filter(pc.field("amount") >= 50))
    assert scan.count() == len(scan.to_arrow())

    limited = client.scan(table.path, ["amount", "id"], "amount >= 50", np.int64(45))
    assert limited.to_arrow() == scan.to_arrow().slice(0, 45)
    assert limited.count() == 45


def test_one_column_needs_no_list(table):
    assert scanfleet.scan(table.path, columns="amount").schema.names == ["amount"]


@pytest.mark.parametrize("selection", [{"filter": "id < 0"}, {"limit": 0}])
def test_an_empty_result_keeps_its_schema(client, table, selection):
    scan = client.scan(table.path, **selection)
    assert scan.to_arrow().shape == scan.to_polars().shape == scan.to_pandas().shape == (0, len(ORDERS))
    assert scan.count() == 0


def test_time_travel(client, own_table):
    first = next(iter(own_table.snapshots))
    own_table.set_ref("audit", first, type="tag")
    history = client.snapshots(own_table.path)
    assert [snapshot["id"] for snapshot in history] == list(own_table.snapshots)
    moment = datetime.fromtimestamp(history[0]["timestamp_ms"] / 1000, UTC)
    for selection in ({"snapshot": first}, {"ref": "audit"}, {"as_of": moment}, {"as_of": moment.isoformat()}):
        scan = client.scan(own_table.path, **selection)
        assert (scan.snapshot, scan.count()) == (first, 400)
        assert_same_rows(scan.to_arrow(), own_table.rows(first))


@pytest.mark.parametrize("first_use", ["pin", "count", "explain", "to_arrow"])
def test_the_first_use_pins_the_snapshot_for_every_later_one(client, own_table, first_use):
    scan = client.scan(own_table.path)
    own_table.append(orders([1000]))
    expected, snapshot = own_table.rows(), own_table.head().id
    getattr(scan, first_use)()
    own_table.add_column("later", pa.int32())
    own_table.append(orders([1001]))

    assert (scan.snapshot, scan.count(), scan.explain()["snapshot"]) == (snapshot, len(expected), snapshot)
    assert_same_rows(scan.to_arrow(), expected)
    assert_same_rows(pa.Table.from_batches(scan.shard(0, 1)), expected)
    assert client.scan(own_table.path).count() == len(expected) + 1


def test_an_empty_table_stays_pinned(client, tmp_path):
    table = IcebergTable(tmp_path / "empty")
    scan = client.scan(table.path).pin()
    table.append(orders([1]))
    assert (scan.snapshot, scan.count(), len(scan.to_arrow())) == (None, 0, 0)


def test_a_pickled_scan_reads_the_same_snapshot(client, own_table):
    expected, pickled = own_table.rows(), pickle.dumps(client.scan(own_table.path))
    own_table.append(orders([1000]))
    scan = pickle.loads(pickled)
    assert_same_rows(pa.table(scan), expected)
    assert scan.count() == len(pickle.loads(pickle.dumps(scan)).to_arrow()) == len(expected)


def test_a_relative_path_survives_a_change_of_directory(table, monkeypatch, tmp_path):
    monkeypatch.chdir(table.path.parent)
    scan = scanfleet.scan("orders")
    monkeypatch.chdir(tmp_path)
    assert scan.count() == len(table.rows())


def test_a_scan_is_planned_once_and_only_when_used(table, plans):
    scan = scanfleet.scan(table.path)
    assert repr(scan) and plans == []
    assert scan.schema and scan.snapshot and pa.table(scan) and scan.to_arrow()
    assert len(plans) == 1


def test_a_count_plans_nothing_else(table, plans):
    scanfleet.scan(table.path).count()
    assert plans == [{"table": str(table), "count": True}]


def test_streaming_imports_no_library(table):
    program = f"import sys, scanfleet; scanfleet.scan({str(table)!r}).__arrow_c_stream__(); print(*sys.modules)"
    assert not {"pyarrow", "numpy", "pandas", "polars", "tqdm"} & set(run_python("-c", program).split())


def test_threads_share_a_scan(client, table):
    scan = client.scan(table.path)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: scan.to_arrow(), range(8)))
    assert_same_rows(results[0], table.rows())
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize("read", [scanfleet.Scan.to_arrow, pa.table])
def test_statistics_describe_the_latest_read(client, own_table, read):
    scan = client.scan(own_table.path)
    assert scan.stats == scanfleet.Stats()
    rows = len(read(scan))
    cold = scan.stats
    assert (cold.rows, cold.tasks, cold.task_retries) == (rows, scan.explain()["tasks"], 0)
    assert min(cold.delete_files_read, cold.delete_bytes_read, cold.data_bytes_read) > 0
    read(scan)
    assert scan.stats.rows == rows


def test_scans_in_one_process_share_their_caches(own_table):
    first, second = scanfleet.scan(own_table.path), scanfleet.local().scan(own_table.path)
    assert first.to_arrow() == second.to_arrow()
    assert first.stats.delete_files_read > 0 == second.stats.delete_files_read


def test_explain_shows_pruning(client, table):
    everything, east = client.scan(table.path).explain(), client.scan(table.path, filter="region = 'east'").explain()
    assert (everything["format"], everything["data_files"]) == ("iceberg", len(table.files()))
    assert 0 < east["data_files"] < everything["data_files"]


@pytest.mark.parametrize("read", [scanfleet.Scan.to_arrow, pa.table])
def test_the_progress_bar_reaches_the_end(table, capsys, read):
    scan = scanfleet.scan(table.path, progress=True)
    rows, tasks = len(read(scan)), scan.explain()["tasks"]
    output = capsys.readouterr()
    assert f"{tasks}/{tasks}" in output.err and f"{rows} rows" in output.err and not output.out
    read(scanfleet.scan(table.path))
    assert not capsys.readouterr().err


def test_a_changed_variable_reaches_the_next_scan(tmp_path, monkeypatch):
    table = iceberg_orders(tmp_path / "full" / "orders", uri="s3://lake/orders")
    (tmp_path / "empty").mkdir()
    with S3Endpoint({"lake": tmp_path / "empty"}) as wrong, S3Endpoint({"lake": tmp_path / "full"}) as right:
        for name, value in wrong.env.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(errors.NotFoundError):
            scanfleet.scan(table.uri).count()
        monkeypatch.setenv("AWS_ENDPOINT_URL", right.url)
        assert scanfleet.scan(table.uri).count() == len(table.rows())


def test_local_settings_come_from_arguments_or_the_environment(table, tmp_path, monkeypatch):
    monkeypatch.delenv("SCANFLEET_TUNING__BATCH_ROWS")
    config = tmp_path / "scanfleet.toml"
    config.write_text("[tuning]\nbatch_rows = 5\n")

    def batches(client):
        return len(list(client.scan(table.path).to_batches()))

    usual = batches(scanfleet.local())
    assert batches(scanfleet.local(config=config, memory=256 << 20, threads=1)) > usual
    monkeypatch.setenv("SCANFLEET_CONFIG", str(config))
    assert batches(scanfleet.local(memory="256MiB")) > usual
