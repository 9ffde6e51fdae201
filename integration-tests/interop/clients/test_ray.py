import os

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import scanfleet
from testkit import ORDERS, assert_same_rows, iceberg_orders, orders
from testkit.programs import EXAMPLES, large_orders_line, pages, python_environment, run_page, run_python


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    """A cluster on loopback that reports nothing. Child processes join it, since they inherit RAY_ADDRESS."""
    # Without this file Ray asks the clouds' metadata addresses where it is, even with usage reporting off.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    settings = {
        "HOME": str(home),
        "PYTHONPATH": python_environment()["PYTHONPATH"],
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this keeps Ray on loopback on Linux too.
        "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
        "SCANFLEET_TUNING__BATCH_ROWS": "32",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        import ray.data  # It reads some of these as it is imported.

        cluster = ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=200 << 20)
        patch.setenv("RAY_ADDRESS", cluster.address_info["gcs_address"])
        assert os.environ["RAY_ADDRESS"].startswith("127.0.0.1:")
        ray.data.DataContext.get_current().execution_options.preserve_order = True
        yield ray
        ray.shutdown()


def collect(dataset):
    return pa.concat_tables(dataset.iter_batches(batch_size=None, batch_format="pyarrow"))


@pytest.mark.parametrize("where", ["in the tasks", "through a coordinator", "from workers"])
def test_tasks_read_streams_that_make_up_the_scan(ray, table, server, where):
    from scanfleet.ray import ScanDatasource

    client = scanfleet.local() if where == "in the tasks" else scanfleet.connect(server.url)
    scan = client.scan(table.path, direct=where == "from workers")
    assert len(ScanDatasource(scan).get_read_tasks(3)) == 3
    rows = collect(scan.to_ray(override_num_blocks=3))
    assert_same_rows(rows, table.rows())
    assert rows["id"] == scan.to_arrow()["id"]


def test_counts_limits_and_empty_results(ray, table):
    large = scanfleet.scan(table.path, filter="amount >= 50").to_ray(override_num_blocks=2)
    assert large.count() == len(table.rows().filter(pc.field("amount") >= 50))
    assert len(large.limit(7).take_all()) == 7
    assert scanfleet.scan(table.path, limit=50).to_ray().count() == 50
    nothing = scanfleet.scan(table.path, filter="id < 0").to_ray()
    assert (nothing.count(), nothing.columns()) == (0, ORDERS.names)


@pytest.mark.parametrize(
    ("mebibytes", "limit", "options", "blocks"),
    [
        (1, None, {}, 4),
        (192, None, {}, 6),
        (192, None, {"override_num_blocks": 3}, 3),
        (1 << 20, 50, {}, 4),
    ],
)
def test_blocks_follow_the_size_and_the_cpus(ray, table, monkeypatch, mebibytes, limit, options, blocks):
    scan = scanfleet.scan(table.path, limit=limit)
    monkeypatch.setattr(scanfleet.Scan, "explain", lambda _: {"data_bytes": mebibytes << 20})
    dataset = scan.to_ray(**options).materialize()
    assert dataset.num_blocks() == blocks
    assert collect(dataset)["id"] == scan.to_arrow()["id"]


def test_a_task_that_dies_midway_is_retried_on_the_same_snapshot(ray, tmp_path):
    from scanfleet.ray import ScanDatasource

    table, died = iceberg_orders(tmp_path / "orders"), tmp_path / "died"

    def dying_once(task):
        def read():
            for index, block in enumerate(task()):
                if index == 2 and not died.exists():
                    died.touch()
                    os._exit(1)
                yield block

        return type(task)(read, task.metadata, task.schema)

    class Dying(ScanDatasource):
        def get_read_tasks(self, *arguments, **options):
            return list(map(dying_once, super().get_read_tasks(*arguments, **options)))

    expected, source = table.rows(), Dying(scanfleet.scan(table.path))
    table.upsert(orders(range(400), revision=2))
    assert_same_rows(collect(ray.data.read_datasource(source, override_num_blocks=2)), expected)
    assert died.exists()


def test_a_task_can_run_twice_in_one_process(ray, table):
    from scanfleet.ray import ScanDatasource

    (task,) = ScanDatasource(scanfleet.scan(table.path)).get_read_tasks(1)
    next(iter(task()))
    assert_same_rows(pa.concat_tables(task()), table.rows())


def test_example(ray, table):
    assert large_orders_line(table) in run_python(EXAMPLES / "with_ray.py", table).splitlines()


def test_snippets(ray, demo):
    assert pages("ray")
    for page in pages("ray"):
        run_page(page, demo)
