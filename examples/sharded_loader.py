"""Two loader processes that share a snapshot, and resume from a checkpoint. Usage: python sharded_loader.py TABLE"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice

import scanfleet

WORLD_SIZE = 2


def train(scan: scanfleet.Scan, rank: int) -> int:
    shard = scan.shard(rank, WORLD_SIZE)
    rows = sum(batch.num_rows for batch in islice(shard, 1))
    checkpoint = shard.cursor  # Text, to save beside the model's weights.
    shard.close()

    # After a restart, the cursor alone says which snapshot to read, and from where.
    return rows + sum(batch.num_rows for batch in scan.shard(rank, WORLD_SIZE, cursor=checkpoint))


if __name__ == "__main__":
    large = scanfleet.scan(sys.argv[1], filter="amount >= 50")
    with ProcessPoolExecutor(WORLD_SIZE) as loaders:
        print(f"{sum(loaders.map(partial(train, large), range(WORLD_SIZE)))} large orders")
