import pyarrow as pa
import pytest

import scanfleet
from scanfleet import errors
from testkit import Server, assert_same_rows, iceberg_orders, wait_until
from testkit.s3 import S3Endpoint


@pytest.mark.parametrize("direct", [False, True])
def test_streams_keep_the_order(fleet, table, direct):
    scan = scanfleet.connect(fleet.url).scan(table.path, streams=3, direct=direct)
    assert scan.to_arrow() == scanfleet.scan(table.path).to_arrow()
    assert scan.stats.rows == scan.count() == len(table.rows())


def test_tokens(table, monkeypatch):
    with Server(allow=table.path, token="right-secret") as server:
        for token in (None, "wrong-secret"):
            with pytest.raises(errors.UnauthenticatedError):
                scanfleet.connect(server.url, token=token).scan(table.path).count()

        client = scanfleet.connect(server.url, token="right-secret")
        assert client.scan(table.path).count() == len(table.rows())
        assert "secret" not in f"{client!r} {client.scan(table.path)!r}"
        with pytest.raises(errors.DeniedError):
            client.scan(table.path.parent / "other").count()

        monkeypatch.setenv("SCANFLEET_TOKEN", "right-secret")
        assert scanfleet.connect(server.url).scan(table.path).count() == len(table.rows())


@pytest.mark.parametrize("open_stream", [scanfleet.Scan.to_batches, pa.RecordBatchReader.from_stream])
def test_a_scan_resumes_on_another_server(tmp_path, open_stream):
    table = iceberg_orders(tmp_path / "orders", uri="s3://lake/orders")
    with S3Endpoint({"lake": tmp_path}) as first_store, S3Endpoint({"lake": tmp_path}) as second_store:
        stores = [first_store, second_store]
        # The oldest file comes last, so neither server can finish until it is released.
        holds = [store.hold(table.files()[-2].path.name) for store in stores]
        settings = {"SCANFLEET_TUNING__BATCH_ROWS": 32}
        with (
            Server(allow="s3://lake", env=first_store.env | settings) as first,
            Server(allow="s3://lake", env=second_store.env | settings) as second,
        ):
            stream = open_stream(scanfleet.connect(f"{first.url},{second.url}").scan(table.uri))
            batches = [stream.read_next_batch()]
            serving = 0 if first_store.reads(r"\.parquet") else 1
            holds[1 - serving].release()
            [first, second][serving].process.kill()
            batches += stream
        assert stores[1 - serving].reads(r"\.parquet")
    assert_same_rows(pa.Table.from_batches(batches), table.rows())


@pytest.mark.parametrize("open_stream", [scanfleet.Scan.to_batches, pa.RecordBatchReader.from_stream])
def test_dropping_a_stream_ends_the_scan_on_the_server(tmp_path, open_stream):
    table = iceberg_orders(tmp_path / "orders", uri="s3://lake/orders")
    with S3Endpoint({"lake": tmp_path}) as store:
        store.hold(table.files()[-2].path.name)
        settings = store.env | {"SCANFLEET_TUNING__BATCH_ROWS": 32}
        with Server(allow="s3://lake", http_listen="127.0.0.1:0", env=settings) as server:
            scan = scanfleet.connect(server.url).scan(table.uri)
            stream = open_stream(scan)
            stream.read_next_batch()
            assert server.metrics()["scanfleet_scans_active"] == 1
            del stream
            wait_until(lambda: server.metrics()["scanfleet_scans_active"] == 0, "the scan to end", seconds=20)
            assert scan.stats.rows > 0
