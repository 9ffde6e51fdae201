"""`scanfleet serve`, read by stock pyarrow."""

import json
import random

import pyarrow as pa
import pytest
from pyarrow import flight

from testkit import IcebergTable, assert_same_rows, iceberg_orders, orders
from testkit.iceberg_model import DATA, EQUALITY_DELETES, POSITION_DELETES

MESSAGE_BYTES = 4_000_000


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return iceberg_orders(tmp_path_factory.mktemp("flight") / "t", partition_by=["region"])


@pytest.fixture
def client(server):
    """Refuses larger messages, as most gRPC clients do."""
    with flight.connect(server.url, generic_options=[("grpc.max_receive_message_length", MESSAGE_BYTES)]) as client:
        yield client


def command(table, **request):
    return flight.FlightDescriptor.for_command(json.dumps({"table": str(table), **request}))


def read_info(client, info):
    return pa.concat_tables(client.do_get(endpoint.ticket).read_all() for endpoint in info.endpoints)


def test_get_schema_get_flight_info_and_do_get_agree(sample, client, cli):
    descriptor = command(sample, columns=["note", "id"], filter="amount > 10", limit=100)
    info = client.get_flight_info(descriptor)
    rows = read_info(client, info)
    assert [endpoint.locations for endpoint in info.endpoints] == [[]]
    assert client.get_schema(descriptor).schema == info.schema == rows.schema
    assert rows == cli.scan(sample, columns="note,id", where="amount > 10", limit=100).rows


def test_streams_concatenate_to_the_whole_and_a_limit_makes_one(sample, client, cli):
    info = client.get_flight_info(command(sample, streams=3))
    assert len(info.endpoints) == 3
    assert read_info(client, info) == cli.scan(sample).rows
    assert len(client.get_flight_info(command(sample, streams=3, limit=300)).endpoints) == 1


def test_a_ticket_keeps_its_snapshot_and_schema_however_often_it_is_read(table, client):
    (data,) = table.append(orders(range(5)))
    table.delete({data: [0]})
    info, expected = client.get_flight_info(command(table)), table.rows()
    table.upsert(orders([1], revision=1))
    table.drop_column("note")
    for _ in range(2):
        assert_same_rows(read_info(client, info), expected)


@pytest.mark.parametrize("request_", [{}, {"filter": "amount > 30", "limit": 150}], ids=["all", "filter and limit"])
def test_the_cursor_of_any_batch_resumes_after_it_on_another_server(sample, serve, server, request_):
    small_batches = serve(allow=sample.path, env={"SCANFLEET_TUNING__BATCH_ROWS": 7})
    chunks = list(small_batches.do_get(sample, **request_))
    assert len(chunks) > 10
    ids = [chunk.data["id"].to_pylist() for chunk in chunks]
    for index, chunk in enumerate(chunks):
        metadata = json.loads(chunk.app_metadata.to_pybytes())
        assert sum(rows for _, rows in metadata["runs"]) == len(chunk.data)
        rest = server.do_get(sample, cursor=metadata["cursor"], **request_).read_all()
        assert rest["id"].to_pylist() == [id for later in ids[index + 1 :] for id in later]


def test_a_cursor_is_refused_when_damaged_or_used_for_another_request(sample, server):
    cursor = json.loads(server.do_get(sample).read_chunk().app_metadata.to_pybytes())["cursor"]
    with pytest.raises(pa.ArrowInvalid, match="cursor is damaged"):
        server.do_get(sample, cursor=cursor[1:]).read_all()
    with pytest.raises(pa.ArrowInvalid, match="cursor"):
        server.do_get(sample, cursor=cursor, filter="amount > 1").read_all()


@pytest.mark.parametrize(
    ("ticket", "message"),
    [
        (b'{"table": "t", "where": "id = 1"}', "unknown field `where`"),
        (b'{"table": "t", "limit": -1}', "bad request"),
        (b'{"table": "t", "columns": []}', "columns is empty"),
        (b"{}", "no table"),
        (b"\xff\x00", "JSON object"),
    ],
)
def test_a_bad_request_is_explained(client, ticket, message):
    with pytest.raises(pa.ArrowInvalid, match=message):
        client.do_get(flight.Ticket(ticket)).read_all()


@pytest.mark.parametrize("shape", ["repeated", "skewed", "nested"])
def test_no_message_exceeds_4_mb(tmp_path, client, shape):
    values = {
        "repeated": ["x" * 5000] * 3000,
        "skewed": [""] * 3000 + [letter * 1_500_000 for letter in "abcdefgh"],
        "nested": [[{"text": "x" * 1000}] * 10] * 1200,
    }[shape]
    rows = pa.table({"id": range(len(values)), "value": values})
    table = IcebergTable(tmp_path / "t", rows.schema)
    (data,) = table.append(rows)
    table.delete({data: [0]})
    result = read_info(client, client.get_flight_info(command(table)))
    assert result.to_pylist() == rows.slice(1).to_pylist()


def test_a_row_of_more_than_4_mb_travels_alone(table, server):
    table.append({"id": range(3), "note": ["a", "x" * 5_000_000, "b"]})
    assert [len(chunk.data) for chunk in server.do_get(table) if len(chunk.data)] == [1, 1, 1]
    assert server.cli.scan(table).rows["note"].to_pylist()[1] == "x" * 5_000_000


def test_a_filtered_batch_does_not_carry_the_bytes_of_the_rows_that_it_dropped(table, server):
    table.append({"id": range(2000), "note": [random.Random(id).randbytes(500).hex() for id in range(2000)]})
    rows = server.do_get(table, filter="id IN (5, 1500) OR note < '00'").read_all()
    assert len(rows) == 2 and rows.get_total_buffer_size() < 20_000


class TestAllow:
    """The server may read `lake`. `lakehouse` is beside it."""

    @pytest.fixture
    def lake(self, tmp_path):
        (tmp_path / "lake").mkdir()
        return tmp_path / "lake"

    @pytest.fixture
    def outside(self, tmp_path):
        return iceberg_orders(tmp_path / "lakehouse" / "t", files=1)

    def test_no_spelling_of_a_path_reaches_a_table_outside(self, serve, lake, outside):
        (lake / "link").symlink_to(outside.path)
        client, inside = serve(allow=lake).cli, iceberg_orders(lake / "t", files=1)
        assert client.count(inside) == 85
        for name in (outside, outside.path.as_uri(), outside.metadata_path, f"{lake}/../lakehouse/t", lake / "link"):
            for action in ("scan", "schema", "snapshots", "explain"):
                assert "--allow" in client.error(action, name)

    def test_a_refusal_does_not_tell_whether_the_path_exists(self, serve, lake, outside):
        client = serve(allow=lake).cli
        assert client.error("scan", f"{outside}x").replace("/tx", "/t") == client.error("scan", outside)

    @pytest.mark.parametrize("content", [DATA, POSITION_DELETES, EQUALITY_DELETES])
    def test_a_table_inside_cannot_lead_to_a_file_outside(self, serve, lake, tmp_path, cli, content):
        table = iceberg_orders(lake / "t")
        file = table.files(content)[-1]
        file.path.symlink_to(file.path.rename(tmp_path / "moved"))
        assert len(cli.scan(table).rows) == 340
        message = serve(allow=lake).cli.error("scan", table)
        assert "--allow" in message and file.uri in message

    def test_a_manifest_cannot_name_a_file_outside(self, serve, lake, outside):
        table = IcebergTable(lake / "t")
        table.commit(outside.files()[0])
        assert "--allow" in serve(allow=lake).cli.error("scan", table)

    def test_a_server_does_not_start_without_it(self, cli):
        done = cli.run("serve", listen="127.0.0.1:0")
        assert done.returncode == 2 and b"--allow" in done.stderr
