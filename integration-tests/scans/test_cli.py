"""The command line as a person or a script meets it."""

import csv
import io
import json
import os
import pty
import select
import signal
import subprocess
import termios
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from testkit import IcebergTable, assert_same_rows, clean_environment, iceberg_orders, orders
from testkit.cli import DEADLINE_SECONDS
from testkit.iceberg_model import POSITION_DELETES

AWKWARD = ['a,"b"', "line\nbreak", "\x1b[2J\x07\x9b", "é🙂", None]
READERS = {
    "arrow": lambda content: pa.ipc.open_stream(content).read_all().to_pylist(),
    "parquet": lambda content: pq.read_table(pa.BufferReader(content)).to_pylist(),
    "jsonl": lambda content: [json.loads(line) for line in content.splitlines()],
    "csv": lambda content: [
        {"id": int(row["id"]), "note": row["note"] or None} for row in csv.DictReader(io.StringIO(content.decode()))
    ],
}


@pytest.fixture
def awkward(table):
    table.append({"id": range(len(AWKWARD)), "note": AWKWARD})
    return table


@pytest.fixture
def half_broken(tmp_path):
    """A table whose first rows can be read and whose last cannot."""
    table = iceberg_orders(tmp_path / "t", partition_by=["region"])
    max(table.files(POSITION_DELETES), key=lambda file: file.partition).path.write_bytes(b"broken")
    return table


def on_terminal(cli, *arguments, columns=100, **flags):
    """Starts a command with a terminal as its standard output and error. Returns it and the terminal's other end."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    env = clean_environment({**cli.env, "TERM": "xterm"})
    process = subprocess.Popen(cli.command(*arguments, **flags), env=env, stdout=theirs, stderr=theirs)
    os.close(theirs)
    return process, os.fdopen(ours, "rb", buffering=0)


def shown(process, terminal):
    output = b""
    # Linux reports the end of a terminal's output as an error.
    with terminal, suppress(OSError):
        while chunk := terminal.read(1 << 16):
            output += chunk
    process.wait(DEADLINE_SECONDS)
    return output.decode()


@pytest.mark.parametrize("format", READERS)
def test_each_format_holds_the_rows_on_standard_output_and_in_a_file(awkward, cli, tmp_path, format):
    expected, path = awkward.rows(columns=["id", "note"]).to_pylist(), tmp_path / f"out.{format}"
    done = cli.run("scan", awkward, columns="id,note", format=format)
    assert (READERS[format](done.stdout), done.stderr, done.returncode) == (expected, b"", 0)
    assert cli.output("scan", awkward, columns="id,note", output=path) == b""
    assert READERS[format](path.read_bytes()) == expected


@pytest.mark.parametrize("format", READERS)
def test_an_empty_result_is_valid_and_keeps_its_header(awkward, cli, format):
    content = cli.output("scan", awkward, columns="id,note", where="id < 0", format=format)
    assert READERS[format](content) == []
    assert format == "jsonl" or b"note" in content


@pytest.mark.parametrize("format", ["table", "csv", "jsonl"])
def test_text_formats_show_nested_binary_and_zoned_values(tmp_path, cli, format):
    rows = pa.table(
        {
            "point": [{"city": "Oslo"}],
            "tags": [["red"]],
            "sizes": pa.array([[("large", 1)]], pa.map_(pa.string(), pa.int32())),
            "blob": [b"\xca\xfe"],
            "key": pa.array([b"\x11" * 16], pa.uuid()),
            "at": orders([0])["placed_at"],
        }
    )
    table = IcebergTable(tmp_path / "t", rows.schema)
    table.append(rows)
    text = cli.output("scan", table, format=format).decode()
    for value in ("Oslo", "red", "large", "cafe", "11111111-1111-1111-1111-111111111111", "2026-01-01T00:00:00Z"):
        assert value in text


def test_count_prints_the_number_alone(awkward, cli, server):
    assert cli.output("count", awkward) == server.cli.output("count", awkward) == b"5\n"
    assert cli.output("count", awkward, limit=2) == b"2\n"


def test_a_relative_path_names_a_table(awkward, cli, monkeypatch):
    monkeypatch.chdir(awkward.path.parent)
    assert cli.count("orders") == cli.count("./orders/") == 5


def test_stats_describe_the_scan(tmp_path, cli):
    table = iceberg_orders(tmp_path / "t")
    stats = cli.scan(table).stats
    assert (stats["rows"], stats["tasks"], stats["task_retries"], stats["delete_files_read"]) == (340, 5, 0, 3)
    assert 0 < stats["delete_bytes_read"] < stats["data_bytes_read"]


@pytest.mark.parametrize("format", READERS)
def test_output_replaces_its_file_only_on_success(half_broken, cli, tmp_path, format):
    (directory := tmp_path / "out").mkdir()
    (path := directory / f"rows.{format}").write_text("precious")
    cli.error("scan", half_broken, output=path)
    assert (list(directory.iterdir()), path.read_text()) == ([path], "precious")
    cli.output("scan", half_broken, output=path, limit=3, columns="id,note")
    assert (list(directory.iterdir()), len(READERS[format](path.read_bytes()))) == ([path], 3)


def test_an_arrow_stream_that_failed_does_not_end_cleanly(half_broken, cli):
    done = cli.run("scan", half_broken, format="arrow")
    assert done.returncode == 1 and len(pa.ipc.open_stream(done.stdout).read_next_batch()) > 0
    with pytest.raises((pa.ArrowInvalid, OSError)):
        pa.ipc.open_stream(done.stdout).read_all()


def test_output_may_be_a_device_and_a_full_disk_is_an_error(awkward, cli):
    assert cli.output("scan", awkward, format="csv", output="/dev/stdout").startswith(b"id,")
    with open("/dev/full", "wb") as full:
        command = cli.command("scan", awkward, format="csv")
        done = subprocess.run(command, env=clean_environment(), stdout=full, stderr=subprocess.PIPE, check=False)
    assert done.returncode == 1 and b"No space left" in done.stderr


def test_an_output_path_that_cannot_be_written_is_named(awkward, cli, tmp_path):
    assert "nowhere/out.csv" in cli.error("scan", awkward, output=tmp_path / "nowhere" / "out.csv")


@pytest.mark.parametrize("format", ["table", *READERS])
def test_a_closed_pipe_ends_the_scan_quietly(table, cli, format):
    table.append(orders(range(20_000)))
    with cli.start("scan", table, format=format) as process:
        assert process.stdout.read(10)
        process.stdout.close()
        assert (process.wait(DEADLINE_SECONDS), process.stderr.read()) == (0, b"")


@pytest.mark.parametrize("waiting_for", ["manifest.avro", "positions", "data.parquet"])
def test_ctrl_c_ends_a_waiting_scan_quietly_and_leaves_no_file(on_s3, s3, s3_cli, tmp_path, waiting_for):
    table, held = iceberg_orders(**on_s3), s3.hold(waiting_for)
    (directory := tmp_path / "out").mkdir()
    with s3_cli.start("scan", table, output=directory / "rows.parquet") as process:
        held.wait()
        process.send_signal(signal.SIGINT)
        assert (process.wait(20), process.stderr.read(), list(directory.iterdir())) == (130, b"", [])


def test_ctrl_c_ends_a_scan_whose_reader_has_stopped(table, cli):
    table.append(orders(range(20_000)))
    with cli.start("scan", table, format="csv") as process:
        assert process.stdout.read(10)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130


def test_a_terminal_gets_aligned_rows_without_the_control_characters_in_them(awkward, cli):
    awkward.rename_column("region", "\x1b]0;title\x07")
    lines = shown(*on_terminal(cli, "scan", awkward)).splitlines()
    assert not any(character in "".join(lines) for character in ("\x1b[2J", "\x1b]", "\x07", "\x9b"))
    header, first, second = (next(line for line in lines if text in line) for text in ("note", 'a,"b"', "break"))
    assert header.index("note") == first.index('a,"b"') == second.index("line")


def test_an_error_shows_no_control_characters_from_the_table(table, cli):
    data = table.data_file(orders([0]))
    data.record["file_path"] += "\x1b[2J"
    table.commit(data)
    assert "\x1b" not in cli.error("scan", table)


@pytest.mark.parametrize("format", ["arrow", "parquet"])
def test_binary_formats_are_not_written_to_a_terminal(awkward, cli, format):
    process, terminal = on_terminal(cli, "scan", awkward, format=format)
    assert "--output" in shown(process, terminal) and process.returncode != 0


def test_a_scan_that_takes_long_shows_its_progress_on_a_terminal(on_s3, s3, s3_cli, tmp_path):
    table, held = iceberg_orders(**on_s3), s3.hold("positions")
    process, terminal = on_terminal(s3_cli, "scan", table, output=tmp_path / "out.parquet")
    seen = b""
    while b"rows" not in seen and select.select([terminal], [], [], 15)[0]:
        seen += terminal.read(1 << 16)
    held.release()
    shown(process, terminal)
    assert b"rows" in seen
    assert_same_rows(pq.read_table(tmp_path / "out.parquet"), table.rows())


@pytest.mark.parametrize(
    "flags", [{"limit": -1}, {"format": "xml"}, {"snapshot": 1, "ref": "a"}, {"memory": "lots"}, {"wher": "x"}], ids=str
)
def test_a_usage_mistake_exits_with_2(table, cli, flags):
    done = cli.run("scan", table, **flags)
    assert (done.returncode, done.stdout) == (2, b"") and done.stderr.startswith(b"error: ")


def test_completions_name_the_commands(cli):
    assert b"snapshots" in cli.output("completions", "bash")
