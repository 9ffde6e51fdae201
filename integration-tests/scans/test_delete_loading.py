"""When delete files are read: late, once, and not again while their masks are cached."""

import json

import pytest
from pyarrow import flight

from testkit import DeltaTable, IcebergTable, assert_same_rows, orders, wait_until
from testkit.iceberg_model import EQUALITY_DELETES, POSITION_DELETES
from testkit.parquet import column_chunks


@pytest.fixture
def s3_server(serve, s3):
    return serve(allow="s3://lake", env=s3.env, workers=1, http_listen="127.0.0.1:0")


def hourly(hours, **location):
    """Each hour has three data files and a position file that they share."""
    table = IcebergTable(partition_by=["hour(placed_at)"], **location)
    files = table.append(*(orders(range(start, start + 20)) for start in range(0, hours * 60, 20)))
    table.delete({file: [1] for file in files})
    return table


def upserted(commits, **location):
    table = IcebergTable(**location)
    table.append(orders(range(100)), orders(range(100, 200)))
    for revision in range(1, commits + 1):
        table.upsert(orders(range(revision, 200, 20), revision))
    return table


def assert_becomes_idle(server):
    held = ("scanfleet_delete_references", "scanfleet_worker_reserved_bytes", "scanfleet_worker_assignments")
    wait_until(lambda: not any(server.metrics()[name] for name in held), "the worker to release everything")


def test_a_file_that_many_tasks_share_is_fetched_once(on_s3, s3, s3_cli):
    table = hourly(4, **on_s3)
    result = s3_cli.scan(table)
    assert_same_rows(result.rows, table.rows())
    assert (result.stats["tasks"], result.stats["delete_files_read"], len(s3.reads("positions"))) == (12, 4, 4)
    assert result.stats["delete_bytes_read"] == s3.bytes_read("positions")


@pytest.mark.parametrize(("kind", "options"), [(IcebergTable, {"version": 3}), (DeltaTable, {})])
def test_adjacent_vectors_are_fetched_in_one_request(on_s3, s3, s3_cli, kind, options):
    table = kind(**on_s3, **options)
    files = table.append(*(orders([id, id + 1]) for id in range(0, 40, 2)))
    table.delete({file: [0] for file in files})
    assert len(s3_cli.scan(table).rows) == 20
    assert len(s3.reads(r"\.puffin|\.bin")) == 1


def test_a_scan_that_is_planned_and_never_read_opens_nothing(on_s3, s3, s3_server):
    table, client = hourly(2, **on_s3), flight.connect(s3_server.url)
    descriptor = flight.FlightDescriptor.for_command(json.dumps({"table": str(table)}))
    client.get_schema(descriptor)
    ticket = client.get_flight_info(descriptor).endpoints[0].ticket
    s3.wait_until_quiet()
    assert s3.paths("/data/") == set()
    assert len(client.do_get(ticket).read_all()) == 114


@pytest.mark.parametrize(("limit", "most"), [(0, 0), (10, 2)])
def test_a_small_limit_opens_few_of_many_delete_files(on_s3, s3, s3_cli, limit, most):
    assert len(s3_cli.scan(hourly(30, **on_s3), limit=limit).rows) == limit
    assert len(s3.paths("positions")) <= most


def test_a_limit_counts_live_rows(table, read):
    files = table.append(*(orders(range(start, start + 10)) for start in range(0, 50, 10)))
    table.delete({file: range(9) for file in files})
    assert [len(read(table, limit=limit)) for limit in (0, 3, 5, 6)] == [0, 3, 5, 5]


def test_a_scan_cancelled_while_deletes_load_releases_everything_and_the_next_one_succeeds(on_s3, s3, s3_server):
    table, held = hourly(4, **on_s3), s3.hold("positions")
    reader = s3_server.do_get(table)
    held.wait()
    assert s3_server.metrics()["scanfleet_delete_references"] > 0

    reader.cancel()

    assert_becomes_idle(s3_server)
    held.release()
    assert_same_rows(s3_server.do_get(table).read_all(), table.rows())


def test_a_broken_file_fails_the_scan_at_its_place_and_a_limit_met_before_it_always_succeeds(tmp_path, serve):
    table, server = hourly(6, path=tmp_path / "t"), serve(workers=2, http_listen="127.0.0.1:0")
    broken = table.files(POSITION_DELETES)[-1]
    broken.path.write_bytes(b"not what it was")
    for _ in range(60):
        assert len(server.do_get(table, limit=1).read_all()) == 1
        ids = []
        with pytest.raises(flight.FlightError, match=f"position delete file {broken.uri}"):
            for chunk in server.do_get(table):
                ids += chunk.data["id"].to_pylist()
        assert ids == [id for id in range(300) if id % 20 != 1]
    assert_becomes_idle(server)


def test_a_task_does_not_fail_on_an_equality_file_that_is_not_its_own(tmp_path, cli):
    table = upserted(2, path=tmp_path / "t")
    oldest = min(table.files(EQUALITY_DELETES), key=lambda file: file.uri)
    oldest.path.unlink()
    assert len(cli.scan(table, limit=20).rows) == 20
    assert f"equality delete file {oldest.uri}" in cli.error("scan", table, limit=21)


def test_a_failure_is_not_remembered_for_the_next_scan(tmp_path, server):
    table = hourly(1, path=tmp_path / "t")
    (deletes,) = table.files(POSITION_DELETES)
    hidden = deletes.path.rename(tmp_path / "hidden")
    assert deletes.uri in server.cli.error("scan", table)
    hidden.rename(deletes.path)
    assert_same_rows(server.cli.scan(table).rows, table.rows())


@pytest.mark.parametrize("threads", [1, 4])
def test_one_thread_and_one_fetch_at_a_time_suffice(on_s3, s3_cli, threads):
    table = hourly(3, **on_s3)
    table.upsert(orders(range(0, 180, 7), revision=1))
    assert_same_rows(s3_cli.scan(table, threads=threads, max_fetches=1).rows, table.rows())


def test_a_repeat_scan_reads_no_delete_file_and_a_repeat_count_reads_nothing(on_s3, s3, s3_server):
    table = upserted(5, **on_s3)
    first = s3_server.cli.scan(table)
    assert first.stats["delete_files_read"] == 5
    s3.clear()

    assert s3_server.cli.count(table) == 200
    assert s3.paths("/data/") == set()
    second = s3_server.cli.scan(table)

    assert second.rows == first.rows
    assert (second.stats["delete_files_read"], s3.paths("keys")) == (0, set())


def test_a_repeat_scan_reads_no_key_column_that_it_does_not_return(on_s3, s3, s3_server):
    table = IcebergTable(**on_s3)
    (data,) = table.append(orders(range(2000), note_bytes=2000), compression="none", use_dictionary=False)
    table.commit(table.equality_deletes(data.rows.select(["note"]).slice(0, 2)))
    key_bytes = len(column_chunks(data.path)[0, "note"])

    cold, warm = (s3_server.cli.scan(table, columns=["id"]) for _ in range(2))

    assert cold.rows["id"].to_pylist() == warm.rows["id"].to_pylist() == list(range(2, 2000))
    assert cold.stats["data_bytes_read"] > key_bytes > 10 * warm.stats["data_bytes_read"]


def test_after_a_commit_only_its_delete_files_are_loaded(on_s3, s3, s3_server):
    table = upserted(5, **on_s3)
    before, old = table.head().id, set(table.files(EQUALITY_DELETES))
    s3_server.do_get(table).read_all()
    table.upsert(orders(range(0, 200, 3), revision=9))
    (new,) = set(table.files(EQUALITY_DELETES)) - old
    s3.clear()

    assert_same_rows(s3_server.do_get(table).read_all(), table.rows())
    assert s3.paths("keys") == {new.uri.removeprefix("s3://")}
    assert_same_rows(s3_server.do_get(table, snapshot=before).read_all(), table.rows(before))


@pytest.mark.parametrize("partial", [{"filter": "id < 30"}, {"filter": "_pos < 5"}, {"limit": 45}], ids=str)
def test_a_partial_scan_leaves_no_partial_mask_for_a_full_one(table, server, partial):
    table.append(orders(range(200)), row_group_size=40, page_rows=10)
    table.commit(table.equality_deletes({"id": [3]}))
    table.commit(table.equality_deletes({"id": [35, 150]}))
    server.do_get(table, **partial).read_all()
    assert_same_rows(server.do_get(table).read_all(), table.rows())


def test_a_branch_with_the_same_number_of_deletes_does_not_get_another_branchs_mask(table, server):
    table.append(orders(range(4)))
    table.set_ref("audit")
    table.commit(table.equality_deletes({"id": [0]}))
    table.commit(table.equality_deletes({"id": [1]}), branch="audit")
    ids = [server.do_get(table, ref=ref).read_all()["id"].to_pylist() for ref in ("main", "audit", "main")]
    assert ids == [[1, 2, 3], [0, 2, 3], [1, 2, 3]]
