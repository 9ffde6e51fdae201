"""Forks, signals and the GIL."""

import multiprocessing
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import scanfleet
from testkit import assert_same_rows, iceberg_orders, orders, wait_until
from testkit.programs import DEADLINE_SECONDS, python_environment
from testkit.s3 import S3Endpoint

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def in_a_fork(function):
    """Nothing is pickled on the way in, as with a PyTorch DataLoader on Linux."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function()), daemon=True)
    child.start()
    sender.close()
    assert receiver.poll(DEADLINE_SECONDS), "the child hangs"
    result = receiver.recv()
    child.join(DEADLINE_SECONDS)
    assert child.exitcode == 0
    return result


def test_forked_loaders_read_the_parents_snapshot(client, own_table):
    scan = client.scan(own_table.path)
    expected = scan.to_arrow()
    own_table.append(orders([1000]))

    shards = [in_a_fork(lambda rank=rank: list(scan.shard(rank, 2))) for rank in range(2)]
    assert pa.Table.from_batches(shards[0] + shards[1]) == expected
    assert in_a_fork(lambda: (pa.table(scan), scan.count())) == (expected, len(expected))
    assert scan.to_arrow() == expected


def test_a_shard_goes_on_in_both_processes(client, table):
    shard = client.scan(table.path).shard(0, 1)
    first = next(shard)
    in_child = in_a_fork(lambda: list(shard))
    assert_same_rows(pa.Table.from_batches([first, *in_child]), table.rows())
    assert_same_rows(pa.Table.from_batches([first, *shard]), table.rows())


def test_forks_in_the_middle_of_scans_do_not_hang(table):
    """A child's threads get the addresses of its parent's, which confuses any table of waiters that it inherits."""
    for fork in range(100):
        shard = scanfleet.local(memory=f"{256 + fork % 5}MiB").scan(table.path).shard(0, 1)
        rows = len(next(shard))
        assert rows + in_a_fork(lambda shard=shard: sum(map(len, shard))) == len(table.rows())


def test_a_stream_opened_before_the_fork_says_why_it_cannot_be_read(client, table):
    stream = client.scan(table.path).to_batches()
    first = stream.read_next_batch()

    def read():
        with pytest.raises(scanfleet.ScanfleetError) as raised:
            stream.read_all()
        return str(raised.value)

    assert "fork" in in_a_fork(read)
    assert_same_rows(pa.Table.from_batches([first, *stream]), table.rows())


@pytest.mark.parametrize("read", [scanfleet.Scan.to_arrow, pa.table])
def test_python_threads_run_during_a_scan(tmp_path, monkeypatch, read):
    """The store is a Python thread of this process, so it could not answer a scan that held the GIL."""
    table = iceberg_orders(tmp_path / "orders", uri="s3://lake/orders")
    with S3Endpoint({"lake": tmp_path}) as store:
        for name, value in store.env.items():
            monkeypatch.setenv(name, value)
        assert_same_rows(read(scanfleet.scan(table.uri)), table.rows())


def test_another_thread_can_close_a_shard_that_is_waiting(tmp_path, monkeypatch):
    table = iceberg_orders(tmp_path / "orders", uri="s3://lake/orders")
    with ThreadPoolExecutor(1) as pool, S3Endpoint({"lake": tmp_path}) as store:
        for name, value in store.env.items():
            monkeypatch.setenv(name, value)
        held, shard = store.hold(r"\.parquet"), scanfleet.scan(table.uri).shard(0, 1)
        waiting = pool.submit(next, shard)
        held.wait()
        wait_until(lambda: shard.close() or waiting.done(), "the waiting thread to return")
        with pytest.raises(scanfleet.ScanfleetError, match="closed"):
            waiting.result()
        held.release()
        assert_same_rows(pa.Table.from_batches(list(shard)), table.rows())


@pytest.mark.parametrize(
    ("stuck_on", "read"),
    [(r"\.avro", "scan.count()"), (r"\.parquet", "scan.to_arrow()"), (r"\.parquet", "pyarrow.table(scan)")],
)
def test_ctrl_c_stops_a_scan_that_is_waiting(tmp_path, stuck_on, read):
    table = iceberg_orders(tmp_path / "orders", uri="s3://lake/orders")
    program = f"""
import signal, pyarrow, scanfleet
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell would have it ignored.
scan = scanfleet.scan({table.uri!r})
{read}
"""
    with S3Endpoint({"lake": tmp_path}) as store:
        held = store.hold(stuck_on)
        child = subprocess.Popen(
            [sys.executable, "-c", program], env=python_environment(store.env), stderr=subprocess.PIPE, text=True
        )
        try:
            held.wait()
            child.send_signal(signal.SIGINT)
            _, message = child.communicate(timeout=20)
        finally:
            child.kill()
    assert child.returncode != 0 and "KeyboardInterrupt" in message, message
