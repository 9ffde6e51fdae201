"""The configuration file as people save it, and the variables that stand in for it."""

import pytest

from testkit import Cli, assert_same_rows, iceberg_orders
from testkit.s3 import ACCESS_KEY, S3Endpoint


def store_section(prefix, endpoint, key="file-key"):
    return f'[stores."{prefix}"]\nendpoint = "{endpoint}"\naccess_key_id = "{key}"\nsecret_access_key = "file-secret"\n'


@pytest.fixture
def text(s3, catalog):
    return f'# Réglages\n[catalogs.prod]\nuri = "{catalog.url}"\n\n{store_section("s3://lake", s3.url)}'


def keys_used(s3):
    return {request.access_key for request in s3.requests}


@pytest.mark.parametrize(
    "save",
    [str, lambda text: "\ufeff" + text, lambda text: text.replace("\n", "\r\n"), str.rstrip],
    ids=["plain", "byte-order-mark", "crlf", "no-last-newline"],
)
def test_a_file_is_read_however_it_was_saved(cli, s3, table, text, write_config, save):
    assert_same_rows(cli.scan("prod.sales.orders", config=write_config(save(text))).rows, table.rows())
    assert keys_used(s3) == {"file-key"}


def test_a_utf16_file_is_refused_by_name(cli, text, tmp_path):
    (tmp_path / "wide.toml").write_text(text, encoding="utf-16")
    message = cli.error("tables", config=tmp_path / "wide.toml")
    assert "wide.toml" in message and "utf-8" in message.lower()


def test_a_variable_names_the_file(cli, table, text, write_config):
    assert cli.using({"SCANFLEET_CONFIG": write_config(text)}).count("prod.sales.orders") == len(table.rows())


def test_an_empty_file_changes_nothing(cli, s3, table, write_config):
    assert cli.count(table, config=write_config("")) == len(table.rows())
    assert keys_used(s3) == {ACCESS_KEY}


def test_a_missing_file_is_named(cli, tmp_path):
    assert "nothing.toml" in cli.error("tables", config=tmp_path / "nothing.toml")


def test_a_syntax_error_is_given_with_its_line(cli, write_config):
    message = cli.error("tables", config=write_config('[tuning]\nbatch_rows = 1\n[catalogs.prod\nuri = "x"\n'))
    assert "scanfleet.toml" in message and "line 3" in message


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[catalog.prod]", "`catalog`"),
        ('[catalogs.prod]\nuri = "URL"\nwarehose = "w"', "`warehose`"),
        ('[catalogs.prod]\ntoken = "t"', "uri"),
        ('[catalogs.prod]\nuri = "no scheme"', "prod"),
        ('[stores."s3://lake"]\nendpiont = "URL"', "`endpiont`"),
        ('[stores."s3://lake"]\naccount_name = "an Azure option"', "`account_name`"),
        ('[stores.lake]\nendpoint = "URL"', "lake"),
        ('[tokens.alice]\nsecret = "alice-secret"\nprefix = ["s3://lake"]', "`prefix`"),
        ("[tuning]\nbatch_size = 1", "`batch_size`"),
        ('[tuning]\nbatch_rows = "many"', "batch_rows"),
        ("[tuning]\nbatch_rows = 0", "batch_rows"),
    ],
)
def test_a_mistake_stops_a_scan_and_a_server_and_is_named(cli, s3, table, write_config, text, named):
    config = write_config(text.replace("URL", s3.url))
    assert named in cli.error("scan", table, config=config)
    assert named in cli.error("serve", listen="127.0.0.1:0", allow="s3://lake", config=config)


@pytest.mark.parametrize(
    "variable", ["SCANFLEET_CATALOGS__PROD__WAREHOSE", "SCANFLEET_TUNING__BATCH_SIZE", "SCANFLEET_TUNNING__BATCH_ROWS"]
)
def test_an_unknown_variable_is_named(prod, variable):
    message = Cli(prod | {variable: "1"}).error("tables").lower()
    assert any(word in message for word in ("warehose", "batch_size", "tunning"))


def test_a_variable_overrides_one_key_of_the_file(cli, catalog, write_config):
    config = write_config(f'[catalogs.prod]\nuri = "{catalog.url}"\nwarehouse = "from-file"\ntoken = "from-file"\n')
    cli.using({"SCANFLEET_CATALOGS__PROD__WAREHOUSE": "from-variable"}).lines("tables", config=config)
    assert catalog.calls[0].query["warehouse"] == "from-variable"
    assert catalog.calls[0].headers["authorization"] == "Bearer from-file"


@pytest.mark.parametrize("value", ["012345678901", "111122223333", "true", "1e5", "[a]"])
def test_a_variable_that_looks_like_another_type_stays_text(prod, catalog, value):
    """Glue's warehouse is an account number."""
    Cli(prod | {"SCANFLEET_CATALOGS__PROD__WAREHOUSE": value}).lines("tables")
    assert catalog.calls[0].query["warehouse"] == value


def test_a_store_option_may_be_a_boolean_or_a_number(cli, s3, table, write_config):
    config = write_config('[stores."s3://lake"]\nskip_signature = true\npool_max_idle_per_host = 4\n')
    assert cli.count(table, config=config) == len(table.rows())
    assert keys_used(s3) == {None}


def test_the_longest_prefix_chooses_the_store_in_any_spelling(cli, s3, lake, table, write_config):
    old = iceberg_orders(lake / "orders-old", uri="s3://lake/orders-old")
    with S3Endpoint({"lake": lake}) as other:
        sections = store_section("s3a://lake", s3.url), store_section("s3://lake/orders", other.url, "orders-key")
        cli = cli.using(config=write_config("".join(sections)))
        assert cli.count(table) == len(table.rows())
        assert keys_used(other) == {"orders-key"} and not s3.requests
        assert cli.count(old) == len(old.rows())
        assert keys_used(s3) == {"file-key"}
