import pytest

from testkit.programs import EXAMPLES, large_orders_line, pages, run_page, run_python, write_demo

IN_PROCESS = ["in_process.py", "with_polars.py", "with_duckdb.py", "sharded_loader.py"]
WITH_A_SERVER = ["on_a_fleet.py", "with_flight.py", "with_adbc.py"]
RUN_ELSEWHERE = ["make_table.py", "masks_and_changes.py", "with_ray.py", "with_spark.py"]


def test_no_example_is_forgotten():
    assert sorted(path.name for path in EXAMPLES.glob("*.py")) == sorted(IN_PROCESS + WITH_A_SERVER + RUN_ELSEWHERE)


@pytest.mark.parametrize("name", IN_PROCESS)
def test_example_in_process(name, table):
    assert run_python(EXAMPLES / name, table).startswith(large_orders_line(table))


@pytest.mark.parametrize("name", WITH_A_SERVER)
def test_example_with_a_server(name, table, server):
    assert run_python(EXAMPLES / name, table, server.url).startswith(large_orders_line(table))


def test_masks_and_changes_example(table, tmp_path):
    output = run_python(EXAMPLES / "masks_and_changes.py", table, tmp_path)
    assert f"snapshot {list(table.snapshots)[1]}: delete 40\n" in output
    assert f"{len(table.files())} vectors to commit on top of snapshot {table.head().id}" in output
    assert len(list(tmp_path.glob("*.puffin"))) == 1


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("snippets")
    write_demo(directory)
    return directory


def test_the_snippets_are_found():
    assert {"README.md", "python.md", "clients.md"} <= {page.name for page in pages()}


@pytest.mark.parametrize("page", pages(), ids=lambda page: page.name)
def test_snippets(page, demo):
    run_page(page, demo)
