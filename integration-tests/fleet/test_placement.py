"""Which worker reads what: groups, giant groups, late joiners and stragglers."""

from collections import Counter

from fleet.support import Sample, assert_in_order, reader_of
from testkit import IcebergTable, orders, wait_until

# Three of `grouped`'s files fit in an assignment, and all of them do not.
WHOLE_GROUPS = {"SCANFLEET_TUNING__ASSIGNMENT_BYTES": 250_000}


def readers(s3, pattern):
    return {request.path: request.access_key for request in s3.reads(pattern)}


def test_a_shared_delete_file_is_read_once_by_the_whole_fleet(start, grouped, s3):
    fleet = start(workers=4, env=WHOLE_GROUPS)
    result = fleet.cli.scan(grouped)
    assert_in_order(result.rows, grouped.rows)
    assert result.stats["delete_files_read"] == len(s3.reads("positions")) == 24

    load = Counter(readers(s3, "-data").values())
    assert set(load) == set(fleet.workers) and max(load.values()) <= 21
    fleet.assert_released()


def test_placement_that_ignores_groups_reads_them_again(start, grouped):
    result = start(workers=4, env=WHOLE_GROUPS | {"SCANFLEET_TUNING__IGNORE_GROUPS": "true"}).cli.scan(grouped)
    assert_in_order(result.rows, grouped.rows)
    assert result.stats["delete_files_read"] > 36


def test_a_repeat_scan_through_any_coordinator_finds_warm_caches(start, grouped, s3):
    fleet = start(workers=3, coordinators=2, env=WHOLE_GROUPS)
    assert [each.cli.scan(grouped).stats["delete_files_read"] for each in fleet.coordinators] == [24, 0]

    fleet.add_worker()
    fleet.wait_for_workers(fleet.workers)
    assert 0 < fleet.cli.scan(grouped).stats["delete_files_read"] <= 12


def test_a_giant_group_is_spread_over_the_workers(start, lake, local, s3):
    table = IcebergTable(lake / "giant", uri="s3://lake/giant")
    table.append(*(orders(range(start, start + 20)) for start in range(0, 480, 20)))
    table.upsert(orders(range(0, 480, 7), revision=1))
    giant, fleet = Sample.of(table, local), start(workers=3, env=WHOLE_GROUPS)
    s3.clear()

    result = fleet.cli.scan(giant)
    assert_in_order(result.rows, giant.rows)
    assert set(readers(s3, "-data").values()) == set(fleet.workers)
    assert result.stats["delete_files_read"] == len(s3.reads("keys")) == 3


def test_concurrent_scans_share_one_load_of_a_delete_file(start, begin, grouped, s3):
    fleet, held = start(workers=1, env=WHOLE_GROUPS), s3.hold("positions")
    scans = [begin(fleet.cli, "scan", grouped) for _ in range(4)]
    wait_until(lambda: len(s3.reads(grouped.files[0])) == len(scans), "every scan to wait for the first load")
    held.release()
    for scan in scans:
        assert_in_order(scan.result().rows, grouped.rows)
    assert len(s3.reads("positions")) == 24
    fleet.assert_released()


def test_a_worker_that_joins_in_the_middle_of_a_scan_gets_work(start, begin, grouped, s3):
    fleet, held = start(workers=1), s3.hold(grouped.files[0], when=lambda request: request.access_key == "worker-0")
    scan = begin(fleet.cli, "scan", grouped)
    held.wait()
    fleet.add_worker("newcomer")
    fleet.wait_for_workers(fleet.workers)
    held.release()

    assert_in_order(scan.result().rows, grouped.rows)
    assert Counter(readers(s3, "-data").values())["newcomer"] >= len(grouped.files) / 4


def test_a_stragglers_tasks_are_taken_over(start, begin, mixed, s3):
    fleet, held = start(workers=2), s3.hold(mixed.middle, times=1)
    result = begin(fleet.cli, "scan", mixed).result()  # The read is never answered.

    assert_in_order(result.rows, mixed.rows)
    assert held.hits == 1 and s3.reads(mixed.middle)[0].status is None
    assert s3.reads(mixed.middle)[-1].access_key != reader_of(s3, mixed.middle)
    fleet.assert_released()
