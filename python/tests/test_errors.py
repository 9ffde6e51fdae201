import pickle
import re

import pyarrow as pa
import pytest

import scanfleet
from scanfleet import errors
from testkit.cli import CHECKOUT
from testkit.parquet import write_parquet
from testkit.rows import orders


def test_every_kind_of_the_protocol_has_its_own_exception():
    kinds = re.findall(r"\(ErrorKind::(\w+), Code::", (CHECKOUT / "protocol" / "src" / "error.rs").read_text())
    assert len(kinds) >= 12
    for kind in kinds:
        error = pickle.loads(pickle.dumps(errors.from_kind(kind, "why")))
        assert (type(error).__name__, str(error)) == (f"{kind}Error", "why")
        assert isinstance(error, scanfleet.ScanfleetError)


@pytest.mark.parametrize(
    ("selection", "kind", "message"),
    [
        ({"columns": ["amont"]}, errors.InvalidError, 'did you mean "amount"'),
        ({"columns": []}, errors.InvalidError, "columns is empty"),
        ({"filter": "amount >"}, errors.InvalidError, "bad filter"),
        ({"limit": -1}, errors.InvalidError, "-1"),
        ({"snapshot": 1, "ref": "main"}, errors.InvalidError, "only one of"),
        ({"snapshot": 12345}, errors.NotFoundError, "12345"),
        ({"streams": 5000}, errors.LimitError, "1024"),
    ],
)
def test_a_bad_request_raises_at_first_use(client, table, selection, kind, message):
    scan = client.scan(table.path, **selection)
    with pytest.raises(kind, match=message):
        scan.to_arrow()


def test_a_missing_table_is_named(client, tmp_path):
    with pytest.raises(errors.NotFoundError, match="nowhere"):
        client.scan(tmp_path / "nowhere").count()


def test_bad_local_settings_are_named(table):
    with pytest.raises(errors.InvalidError, match="plenty"):
        scanfleet.local(memory="plenty").scan(table.path).count()


@pytest.mark.parametrize(
    "read", [scanfleet.Scan.to_arrow, scanfleet.Scan.to_polars, lambda scan: list(scan.to_batches())]
)
def test_a_corrupt_file_raises_a_typed_error_midway(client, own_table, read):
    broken = own_table.files()[1].path
    broken.write_bytes(bytes(broken.stat().st_size))
    with pytest.raises(errors.DataError, match=f"data file .*{broken.name}"):
        read(client.scan(own_table.path))


def test_the_c_stream_of_a_corrupt_table_does_not_end_cleanly(client, own_table):
    broken = own_table.files()[1].path
    broken.write_bytes(bytes(broken.stat().st_size))
    with pytest.raises((pa.ArrowException, OSError), match=f"data file .*{broken.name}"):
        pa.table(client.scan(own_table.path))


def test_an_overwritten_parquet_file_fails_a_pickled_scan(tmp_path):
    write_parquet(tmp_path / "plain" / "a.parquet", orders(range(10)))
    pickled = pickle.dumps(scanfleet.scan(tmp_path / "plain"))
    write_parquet(tmp_path / "plain" / "a.parquet", orders(range(20)))
    with pytest.raises(errors.ChangedError):
        pickle.loads(pickled).to_arrow()
