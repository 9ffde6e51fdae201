"""One table being generated, and the answers that a reader must give.

Beside its data, each table gets `expected.json` (row count and sums per query) and
`live.npy` (a fingerprint of every live row, to check the rows that a LIMIT returns).
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from bench.tables.files import BASE_COLUMNS, EPOCH_MS
from bench.workload import LIMIT, MIN_AMOUNT, Array, fingerprint

CATEGORIES = (
    *("apparel", "automotive", "beauty", "books", "electronics", "furniture", "garden", "grocery"),
    *("health", "jewelry", "music", "office", "outdoors", "pets", "sports", "toys"),
)
HOUR_US = 3_600_000_000
FIRST_HOUR = EPOCH_MS * 1000 // HOUR_US


class Build:
    """One table being generated: its random source and the rows known to be live."""

    def __init__(self, root: Path, uri: str, seed: int, scale: float) -> None:
        self.root, self.uri, self.seed, self.scale = root, uri, seed, scale
        self.target = (root, uri, seed)
        self.rng = np.random.default_rng([seed, zlib.crc32(root.name.encode())])
        self.live: list[tuple[Array, Array]] = []  # (ids, amounts)
        self.columns: list[str] = BASE_COLUMNS.names

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def words(self, count: int, shortest: int, longest: int) -> pa.StringArray:
        offsets = np.concatenate([[0], self.rng.integers(shortest, longest + 1, count).cumsum()]).astype(np.int32)
        letters = self.rng.integers(ord("a"), ord("z") + 1, offsets[-1], np.uint8)
        return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(letters))

    def rows(self, ids: Array, hour: int, category: str | None = None) -> pa.Table:
        """Random rows with these ids and ascending timestamps within the given hour."""
        n, rng = len(ids), self.rng
        names = self.words(n, 16, 24)
        micros = (FIRST_HOUR + hour) * HOUR_US + np.sort(rng.integers(0, HOUR_US, n))
        choices = pa.array([category] if category else CATEGORIES)
        return pa.table(
            {
                "id": ids,
                "ts": pa.array(micros, pa.timestamp("us", "UTC")),
                "amount": rng.integers(0, 100_000, n) / 100,
                "category": choices.take(rng.integers(0, len(choices), n)),
                "name": names,
            }
        )

    def file(self, index: int, size: int, deletes: int, hour: int, run: int = 1) -> tuple[pa.Table, Array]:
        """The rows of the index-th data file and the sorted positions to delete from it, in runs of this length."""
        ids = np.arange(index * size, (index + 1) * size)
        rows = self.rows(ids, hour)
        starts = np.sort(self.rng.choice(size // run, deletes // run, replace=False)) * run
        deleted = np.add.outer(starts, np.arange(run)).ravel()
        self.live.append((np.delete(ids, deleted), np.delete(rows["amount"].to_numpy(), deleted)))
        return rows, deleted

    def large_files(self, write: Callable[[pa.Table], str], share: float) -> dict[str, Array]:
        """Write 24 files of 400,000 rows; return the positions to delete from each."""
        size = self.scaled(400_000)
        files = (self.file(i, size, round(size * share), hour=i) for i in range(24))
        return {write(rows): deleted for rows, deleted in files}

    def write_answers(self, metadata: str | None) -> None:
        ids, amounts = (np.concatenate(arrays) for arrays in zip(*self.live, strict=True))

        def totals(keep: Array | slice) -> dict[str, float]:
            cents = int(np.rint(amounts[keep] * 100).astype(np.int64).sum())
            return {"rows": len(ids[keep]), "sum_id": int(ids[keep].sum()), "sum_amount": cents / 100}

        expected = {
            "format": "iceberg" if metadata else "delta",
            "uri": self.uri,
            "metadata": metadata,
            "seed": self.seed,
            "scale": self.scale,
            "columns": self.columns,
            "queries": {
                "full": totals(slice(None)),
                "narrow": totals(amounts >= MIN_AMOUNT),
                "limit": {"rows": min(LIMIT, len(ids))},
                "count": {"rows": len(ids)},
            },
        }
        np.save(self.root / "live.npy", np.sort(fingerprint(ids, amounts)))
        (self.root / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


# Returns the URI of the Iceberg metadata file, or None for a Delta table.
Builder = Callable[[Build], str | None]
