"""A server's caches save requests, but never hide a commit or hand one caller what only another may read."""

import shutil

import pytest

from testkit import Cli, DeltaTable, IcebergTable, assert_same_rows, delta_orders, iceberg_orders, orders
from testkit.buckets import s3_error
from testkit.catalog import MockCatalog, catalog_error
from testkit.parquet import write_parquet

VENDED = {"config": {"s3.access-key-id": "vended-key", "s3.secret-access-key": "vended-secret"}}


@pytest.fixture
def remote(serve, prod):
    return serve(env=prod, allow="s3://lake").cli


def test_a_second_scan_fetches_no_manifest_or_delete_file(remote, s3, table):
    remote.scan(table)
    assert s3.paths(r"\.avro") and s3.paths("positions") and s3.paths("keys") and s3.paths("vectors")
    s3.clear()
    assert_same_rows(remote.scan(table).rows, table.rows())
    assert not s3.paths(r"\.avro|positions|keys|vectors")


def test_a_second_scan_fetches_no_footer_or_page_index(remote, s3, lake):
    table = IcebergTable(lake / "t", uri="s3://lake/t")
    (file,) = table.append(orders(range(8_000), note_bytes=500), compression="none", page_rows=500)
    query = {"where": "id < 10", "columns": ["id", "amount"]}
    remote.scan(table, **query)
    assert max(read.stop for read in s3.ranges(r"data\.parquet")) == file.path.stat().st_size
    s3.clear()
    assert len(remote.scan(table, **query).rows) == 10
    assert max(read.stop for read in s3.ranges(r"data\.parquet")) < file.path.stat().st_size / 2


@pytest.mark.parametrize("name", ["s3://lake/orders", "prod.sales.orders"])
def test_each_scan_sees_the_newest_iceberg_commit(remote, table, name):
    for revision in range(2, 5):
        assert_same_rows(remote.scan(name).rows, table.rows())
        table.upsert(orders(range(0, 400, 50), revision=revision))
    assert_same_rows(remote.scan(name).rows, table.rows())


def test_a_commit_is_seen_before_the_version_hint_names_it(remote, table):
    hint = table.path / "metadata" / "version-hint.text"
    stale = hint.read_text()
    table.upsert(orders([0], revision=2))
    hint.write_text(stale)
    assert_same_rows(remote.scan(table).rows, table.rows())


def test_each_scan_sees_the_newest_delta_commit(remote, lake):
    table = delta_orders(lake / "t", uri="s3://lake/t")
    for position in range(2, 5):
        assert_same_rows(remote.scan(table).rows, table.rows())
        table.delete({file: [position] for file in table.files()})
    assert_same_rows(remote.scan(table).rows, table.rows())


def test_each_scan_sees_new_and_overwritten_parquet_files(remote, lake):
    for revision, files in enumerate([1, 2, 2]):
        for file in range(files):
            write_parquet(lake / "t" / f"{file}.parquet", orders([file], revision), compression="none")
        assert_same_rows(remote.scan("s3://lake/t").rows, orders(range(files), revision))


@pytest.mark.parametrize("Table", [IcebergTable, DeltaTable])
def test_a_table_that_is_made_again_in_the_same_place_is_a_new_table(remote, lake, Table):
    """The two have the same file names and sizes."""
    for deleted in (1, 2):
        table = Table(lake / "t", uri="s3://lake/t")
        table.delete({file: [deleted] for file in table.append(orders(range(10)))})
        assert_same_rows(remote.scan(table).rows, table.rows())
        shutil.rmtree(lake / "t")


def test_one_tokens_cached_files_are_not_served_to_another(serve, s3, lake, table, write_config):
    config = write_config("""
        [tokens.sales]
        secret = "sales-secret"
        prefixes = ["s3://lake/orders", "s3://lake/public"]
        [tokens.guest]
        secret = "guest-secret"
        prefixes = ["s3://lake/public"]
    """)
    (lake / "public").mkdir()
    shutil.copy(table.metadata_path, lake / "public" / "copy.metadata.json")
    server = serve(env=s3.env, allow="s3://lake", config=config)

    for name in (table.uri, "s3://lake/public/copy.metadata.json"):
        assert_same_rows(server.cli.scan(name, token="sales-secret").rows, table.rows())
        for command in ("scan", "count", "explain"):
            assert "outside the prefixes" in server.cli.error(command, name, token="guest-secret")


def test_what_vended_keys_cached_is_not_served_without_them(remote, s3, catalog, lake):
    """An exact count of this table needs only its manifests, which are all cached."""
    table = catalog.tables["sales", "plain"] = IcebergTable(lake / "plain", uri="s3://lake/plain")
    table.append(orders(range(10)))
    catalog.vend = lambda name: VENDED
    s3.refuse(s3_error(403, "AccessDenied"), r"\.avro|/data/", when=lambda request: request.access_key != "vended-key")

    assert remote.count("prod.sales.plain") == 10
    assert "refused the credentials" in remote.error("count", table)
    catalog.vend = lambda name: {}
    assert "refused the credentials" in remote.error("count", "prod.sales.plain")


def test_one_catalogs_cached_files_are_not_served_through_another(serve, s3, prod, lake, catalog):
    table = catalog.tables["sales", "t"] = iceberg_orders(lake / "t", uri="s3://lake/t")
    catalog.vend = lambda name: VENDED
    s3.refuse(s3_error(403, "AccessDenied"), r"\.avro", when=lambda request: request.access_key != "vended-key")
    with MockCatalog(catalog.tables) as other:
        other.vend = lambda name: {"config": VENDED["config"] | {"s3.access-key-id": "other-key"}}
        remote = Cli(server=serve(env=prod | {"SCANFLEET_CATALOGS__OTHER__URI": other.url}, allow="s3://lake").url)
        assert_same_rows(remote.scan("prod.sales.t").rows, table.rows())
        assert "refused the credentials" in remote.error("scan", "other.sales.t")


def test_a_table_that_the_catalog_has_withdrawn_is_not_served_from_cache(remote, catalog):
    remote.scan("prod.sales.orders")
    catalog.guards.append(lambda exchange: catalog_error(403, "ForbiddenException", "No longer yours"))
    assert "No longer yours" in remote.error("scan", "prod.sales.orders")
