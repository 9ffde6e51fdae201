"""Each file of a table is damaged in turn. A scan must give the right rows, or an error that names the file."""

import io
import itertools
import shutil
from random import Random

import fastavro
import pyarrow.compute as pc
import pytest

import scanfleet
from scanfleet import errors
from scans.capped import CappedServer
from testkit import DeltaTable, IcebergTable, orders
from testkit.manifests import write_avro
from testkit.parquet import column_chunks
from testkit.rows import bag

ROLES = {
    "metadata.json": "table metadata",
    "snap.avro": "manifest list",
    "manifest.avro": "manifest",
    "-data.": "data file",
    "part-": "data file",
    "-positions.": "position delete file",
    "-keys.": "equality delete file",
    ".puffin": "deletion vector file",
    ".bin": "deletion vector file",
    "0000000000": "Delta log",
}
AVRO_SYNC_BYTES = 16


def iceberg(path):
    table = IcebergTable(path)
    a, b = table.append(orders(range(20)), orders(range(20, 40)), write_page_checksum=True)
    (c,) = table.append(orders(range(40, 60)), format="avro", sync_interval=300)
    table.delete({a: [0], b: [1]}, write_page_checksum=True)
    table.delete({c: range(15)}, format="avro", sync_interval=300)
    table.upsert(orders([5, 25], revision=1), write_page_checksum=True)
    table.commit(table.equality_deletes({"id": range(6, 16)}, format="avro", sync_interval=4))
    table.upgrade(3)
    table.delete({a: [2]})
    used = [table.metadata_path, path / "metadata" / "version-hint.text", table.head().manifest_list]
    return table, used + [each.path for each in [*table.head().manifests, *(e.file for e in table.head().entries)]]


def delta(path):
    table = DeltaTable(path)
    table.append(orders(range(20)), orders(range(20, 40)), write_page_checksum=True)
    table.delete_where(pc.field("id").isin([0, 21]))
    checkpoint = table.checkpoint()
    table.delete_where(pc.field("id") == 2)
    table.append(orders([50]), write_page_checksum=True)
    log = [checkpoint, checkpoint.with_name("_last_checkpoint"), table.log_path(3), table.log_path(4)]
    return table, log + table.vector_files + [file.path for file in table.files()]


class Sweep:
    """Scans damaged copies of a table. Each has a path of its own, so that no cache hides the damage."""

    def __init__(self, table, files, server):
        self.table, self.files, self.client = table, files, scanfleet.connect(server.url)
        self.expected, self.copies = bag(table.rows()), itertools.count()
        self.tried, self.refused, self.faults = 0, 0, []

    def scan(self, path, content):
        """Returns the rows or the error, with `content` in place of the file, or without the file."""
        copy = shutil.copytree(self.table.path, self.table.path.with_name(f"copy-{next(self.copies)}"))
        damaged = copy / path.relative_to(self.table.path)
        damaged.unlink() if content is None else damaged.write_bytes(content)
        self.tried += 1
        try:
            return bag(self.client.scan(copy).to_arrow())
        except (errors.InternalError, errors.UnavailableError):
            raise
        except errors.ScanfleetError as error:
            self.refused += 1
            return error
        finally:
            shutil.rmtree(copy)

    def check(self, path, damage, content):
        outcome = self.scan(path, content)
        role = next((role for part, role in ROLES.items() if part in path.name), "")
        # A checkpoint may have any of several names, so only the hint that promises it can be blamed for its absence.
        name = "_last_checkpoint" if ".checkpoint." in path.name and not content else path.name
        if isinstance(outcome, Exception):
            if name not in str(outcome) or role not in str(outcome):
                self.faults.append(f"{path.name} {damage}: {outcome}")
        elif outcome != self.expected:
            self.faults.append(f"{path.name} {damage}: wrong rows")


@pytest.fixture(params=[iceberg, delta])
def sweep(request, tmp_path):
    table, files = request.param(tmp_path / "t")
    with CappedServer(allow=tmp_path) as server:
        sweep = Sweep(table, files, server)
        yield sweep
        print(f"{sweep.tried} damaged files tried, {sweep.refused} refused")
        assert bag(server.do_get(table).read_all()) == sweep.expected
        assert server.peak_mib() < 512 and "panicked" not in server.log()


def flipped(content, at, bits):
    return content[:at] + bytes([content[at] ^ bits]) + content[at + 1 :]


def test_a_missing_or_empty_file(sweep):
    for path in sweep.files:
        # Without its newest commit, a Delta table is a sound older version.
        if not (isinstance(sweep.table, DeltaTable) and path == sweep.table.log_path(4)):
            sweep.check(path, "missing", None)
        sweep.check(path, "empty", b"")
    assert not sweep.faults, "\n".join(sweep.faults)
    assert sweep.refused >= len(sweep.files)


def test_a_truncated_file(sweep):
    for path in sweep.files:
        content = path.read_bytes()
        lengths = {1, 4, len(content) // 3, len(content) // 2, len(content) - 9, len(content) - 1}
        if path.suffix == ".avro":
            # An Avro file that is cut after a block looks whole. Only the table's counts tell.
            sync = content[-AVRO_SYNC_BYTES:]
            lengths |= {at + AVRO_SYNC_BYTES for at in range(len(content)) if content.startswith(sync, at)}
        for length in sorted(lengths & set(range(1, len(content)))):
            sweep.check(path, f"cut to {length} of {len(content)} bytes", content[:length])
    assert not sweep.faults, "\n".join(sweep.faults)
    assert sweep.refused >= len(sweep.files)


def test_a_manifest_that_lost_its_last_block_and_has_entries_of_removed_files(table, cli):
    files = table.append(*(orders([id]) for id in range(6)))
    table.commit(remove=files[:2])
    (manifest,) = table.head().manifests
    reader = fastavro.reader(io.BytesIO(manifest.path.read_bytes()))
    write_avro(manifest.path, reader.writer_schema, list(reader)[:-1])
    assert f"manifest {manifest.path}" in cli.error("scan", table)


def test_any_altered_byte_of_a_deletion_vector_file(sweep):
    for path in (path for path in sweep.files if path.suffix in (".puffin", ".bin")):
        content = path.read_bytes()
        for at in range(min(len(content), 90)):
            sweep.check(path, f"altered at {at}", flipped(content, at, 1 << at % 8))
    assert not sweep.faults, "\n".join(sweep.faults)
    assert sweep.refused > 40


def test_an_altered_parquet_page_that_has_a_checksum(sweep):
    for path in (path for path in sweep.files if path.suffix == ".parquet" and "checkpoint" not in path.name):
        for chunk in column_chunks(path).values():
            sweep.check(path, f"altered at {chunk[-1]}", flipped(path.read_bytes(), chunk[-1], 1))
    assert not sweep.faults, "\n".join(sweep.faults)
    assert sweep.refused > 10


def test_altered_bytes_without_a_checksum_never_crash_or_hang_the_server(sweep):
    """Such damage can change values unnoticed, so the rows are not compared."""
    random = Random(1)
    for path in sweep.files:
        content = path.read_bytes()
        for _ in range(6):
            at = random.randrange(len(content))
            sweep.scan(path, flipped(content, at, random.randrange(1, 256)))
            sweep.scan(path, content[:at] + b"\xfe\xff\xff\xff\x7f" + content[at + 5 :])
    assert sweep.refused > len(sweep.files)
