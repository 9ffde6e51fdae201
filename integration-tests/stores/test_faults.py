"""A store that fails for a while costs time, and one that keeps failing gives an error. Neither costs rows."""

import pytest

from testkit import IcebergTable, assert_same_rows, delta_orders, orders
from testkit.buckets import s3_error
from testkit.parquet import write_parquet

FAULTS = ["throttle", "reset", "truncate"]
ICEBERG_FILES = {
    "table metadata": r"metadata\.json",
    "manifest list": r"snap\.avro",
    "manifest": r"manifest\.avro",
    "data file": r"data\.parquet",
    "position delete file": r"positions\.parquet",
    "equality delete file": r"keys\.parquet",
    "deletion vector file": r"vectors\.puffin",
}
DELTA_FILES = [r"_delta_log/\d+\.json", r"part-.*\.parquet", r"deletion_vector_"]


def is_get(request):
    return request.method == "GET"


def is_listing(request):
    return request.method == "LIST"


def finish(process):
    _, errors = process.communicate(timeout=120)
    return process.returncode, errors.decode()


@pytest.mark.parametrize("kind", FAULTS)
def test_each_iceberg_file_is_read_again(cli, s3, table, kind):
    faults = [getattr(s3, kind)(pattern, times=2, when=is_get) for pattern in ICEBERG_FILES.values()]
    assert_same_rows(cli.scan(table).rows, table.rows())
    assert {fault.hits for fault in faults} == {2}


@pytest.mark.parametrize("kind", FAULTS)
def test_each_delta_file_is_read_again(cli, s3, lake, kind):
    table = delta_orders(lake / "delta", uri="s3://lake/delta")
    faults = [getattr(s3, kind)(pattern, times=2, when=is_get) for pattern in DELTA_FILES]
    assert_same_rows(cli.scan(table).rows, table.rows())
    assert {fault.hits for fault in faults} == {2}


@pytest.mark.parametrize("kind", FAULTS)
@pytest.mark.parametrize("format", ["delta", "parquet"])
def test_a_listing_is_made_again(cli, s3, lake, kind, format):
    rows = orders(range(10))
    if format == "delta":
        rows = delta_orders(lake / "t", uri="s3://lake/t").rows()
    else:
        write_parquet(lake / "t" / "part.parquet", rows)
    cli.scan("s3://lake/t")
    listings = len(list(filter(is_listing, s3.requests)))
    assert listings
    for earlier in range(listings):
        fault = getattr(s3, kind)(times=1, skip=earlier, when=is_listing)
        assert_same_rows(cli.scan("s3://lake/t").rows, rows)
        assert fault.hits == 1


@pytest.mark.parametrize("status", [429, 500, 502, 504])
def test_other_passing_errors_are_retried(cli, s3, table, status):
    fault = s3.refuse(s3_error(status, "InternalError"), r"data\.parquet", times=2)
    assert_same_rows(cli.scan(table).rows, table.rows())
    assert fault.hits == 2


@pytest.mark.parametrize("kind", ["hold", "stall"])
def test_a_stalled_read_is_given_up_and_made_again(cli, s3, table, kind):
    fault = getattr(s3, kind)(r"data\.parquet", times=1)
    assert_same_rows(cli.using({"AWS_READ_TIMEOUT": "1s"}).scan(table).rows, table.rows())
    assert fault.hits == 1


def test_a_store_that_keeps_failing_fails_the_scan(cli, s3, lake):
    """The three wait out their back-off side by side."""
    scans = []
    for kind in FAULTS:
        table = IcebergTable(lake / kind, uri=f"s3://lake/{kind}")
        (data,) = table.append(orders(range(10)))
        table.commit(deletes := table.position_deletes({data: [0]}))
        scans.append((getattr(s3, kind)(f"{kind}/.*positions"), deletes, cli.start("scan", table)))
    for fault, deletes, process in scans:
        code, message = finish(process)
        assert code == 1 and f"position delete file {deletes.uri}" in message, message
        assert 3 < fault.hits < 100


@pytest.mark.parametrize("role", ICEBERG_FILES)
def test_a_refused_file_is_named_with_its_role(cli, s3, table, role):
    s3.refuse(s3_error(403, "AccessDenied", "Access Denied"), ICEBERG_FILES[role])
    message = cli.error("scan", table)
    assert f"{role} s3://lake/orders/" in message and "refused the credentials" in message


def test_an_expired_session_token_is_named_as_the_cause(cli, s3, table):
    s3.refuse(s3_error(400, "ExpiredToken", "The provided token has expired."), r"data\.parquet")
    message = cli.error("scan", table)
    assert "refused the credentials" in message and "expired" in message


@pytest.mark.parametrize("role", ["data file", "position delete file", "equality delete file", "deletion vector file"])
def test_a_file_that_expires_during_the_scan_is_named(cli, s3, lake, table, role, tmp_path):
    held = s3.hold(ICEBERG_FILES[role], times=1)
    process = cli.start("scan", table, output=tmp_path / "out.arrow")
    held.wait()
    path = s3.reads(ICEBERG_FILES[role])[0].path
    for expired in s3.paths(ICEBERG_FILES[role]):
        (lake.parent / expired).unlink()
    held.release()

    code, message = finish(process)
    assert code == 1 and f"{role} s3://{path.rpartition('/')[0]}" in message and "does not exist" in message, message
    assert not (tmp_path / "out.arrow").exists()


def test_a_parquet_file_that_is_overwritten_during_the_scan_fails_it(cli, s3, lake):
    for name in "ab":
        write_parquet(lake / "t" / f"{name}.parquet", orders(range(10)))
    held = s3.hold(r"b\.parquet", when=is_get)
    process = cli.start("scan", "s3://lake/t")
    held.wait()
    write_parquet(lake / "t" / "b.parquet", orders(range(10), revision=1))
    held.release()

    code, message = finish(process)
    assert code == 1 and "s3://lake/t/b.parquet" in message and "changed" in message, message


def test_a_failure_is_not_remembered(s3, table, serve):
    for pattern in ICEBERG_FILES.values():
        fault = s3.refuse(s3_error(403, "AccessDenied"), pattern)
        server = serve(env=s3.env, allow="s3://lake")
        assert "refused the credentials" in server.cli.error("scan", table)
        fault.release()
        assert_same_rows(server.cli.scan(table).rows, table.rows())
