import json
import pickle

import pyarrow as pa
import pytest

import scanfleet
from scanfleet import errors
from testkit import orders


def joined(batches, scan):
    return pa.Table.from_batches(batches, scan.schema)


@pytest.mark.parametrize("world_size", [1, 3, 40])
def test_ranks_that_plan_apart_cover_the_scan_exactly(client, table, world_size):
    shards = [list(client.scan(table.path).shard(rank, world_size)) for rank in range(world_size)]
    whole = client.scan(table.path)
    assert joined([batch for shard in shards for batch in shard], whole) == whole.to_arrow()
    assert sum(map(bool, shards)) >= min(world_size, 3)


def test_direct_shards(fleet, table):
    scan = scanfleet.connect(fleet.url).scan(table.path, direct=True)
    shards = scan.split(3)
    assert len(shards) == 3
    assert joined([batch for shard in shards for batch in shard], scan) == scan.to_arrow()


@pytest.mark.parametrize("limit", [None, 100])
def test_every_cursor_resumes_exactly_though_the_table_moves_on(client, own_table, limit):
    scan = client.scan(own_table.path, limit=limit)
    shard = scan.shard(0, 2)
    cursors, batches = [shard.cursor], []
    for batch in shard:
        batches.append(batch)
        cursors.append(shard.cursor)
    assert len(batches) > 2
    own_table.upsert(orders(range(400), revision=2))

    for done, cursor in enumerate([*cursors, shard.cursor]):
        resumed = client.scan(own_table.path, limit=limit).shard(0, 2, cursor=cursor)
        assert joined(resumed, scan) == joined(batches[done:], scan)


def test_a_limit_is_not_multiplied_by_the_ranks(client, table):
    scan = client.scan(table.path, limit=50)
    assert [len(joined(scan.shard(rank, 3), scan)) for rank in range(3)] == [50, 0, 0]


def test_a_shard_goes_on_after_a_close_or_a_pickle(client, table):
    scan = client.scan(table.path)
    shard = scan.shard(0, 1)
    batches = [next(shard)]
    shard.close()
    batches.append(next(shard))
    batches += pickle.loads(pickle.dumps(shard))
    assert joined(batches, scan) == scan.to_arrow()


def test_a_shard_goes_on_after_an_error(client, own_table):
    scan, file = client.scan(own_table.path), own_table.files()[2].path
    shard, batches = scan.shard(0, 1), []
    hidden = file.rename(file.with_suffix(".hidden"))
    with pytest.raises(errors.NotFoundError, match=file.name):
        for batch in shard:
            batches.append(batch)
    assert batches
    hidden.rename(file)
    assert joined([*batches, *shard], scan) == scan.to_arrow()


def test_a_cursor_fits_only_its_own_shard(table):
    scan = scanfleet.scan(table.path)
    cursor = scan.shard(0, 2).cursor
    for other, rank, world_size in [(scan, 1, 2), (scan, 0, 3), (scanfleet.scan(table.path, filter="id > 5"), 0, 2)]:
        with pytest.raises(errors.InvalidError, match="saved with another"):
            other.shard(rank, world_size, cursor=cursor)
    for damaged in ("", "[]", "{}", cursor[:-5]):
        with pytest.raises(errors.InvalidError, match="damaged"):
            scan.shard(0, 2, cursor=damaged)
    with pytest.raises(errors.UnsupportedError, match="version 2"):
        scan.shard(0, 2, cursor=json.dumps({"version": 2}))


@pytest.mark.parametrize(("rank", "world_size"), [(-1, 2), (2, 2), (0, 0)])
def test_a_rank_outside_the_world_is_refused(table, rank, world_size):
    with pytest.raises(errors.InvalidError, match="outside"):
        scanfleet.scan(table.path).shard(rank, world_size)
