"""The benchmark's queries, and the check of a reader's answer to them."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Json = dict[str, Any]
Array = NDArray[Any]

LIMIT = 10
MIN_AMOUNT = 990.0  # Amounts are uniform below 1,000, so this keeps 1% of the rows.
SQL = {
    "full": "SELECT * FROM {}",
    "narrow": f"SELECT id, amount FROM {{}} WHERE amount >= {MIN_AMOUNT}",
    "limit": f"SELECT * FROM {{}} LIMIT {LIMIT}",
    "count": "SELECT count(*) FROM {}",
}
REQUESTS: dict[str, Json] = {  # The same queries, as scanfleet takes them.
    "full": {},
    "narrow": {"columns": ["id", "amount"], "filter": f"amount >= {MIN_AMOUNT}"},
    "limit": {"limit": LIMIT},
    "count": {"count": True},
}
ALL_COLUMNS = ["id", "ts", "amount", "category", "name"]


def fingerprint(ids: Array, amounts: Array) -> Array:
    """One integer per row that tells the versions of an id apart."""
    return np.asarray(ids * 100_000 + np.rint(amounts * 100).astype(np.int64))


@dataclass(frozen=True)
class Table:
    """A generated table, as its expected.json describes it."""

    root: Path
    format: str
    uri: str
    metadata: str | None
    seed: int
    scale: float
    queries: dict[str, Json]
    columns: list[str] = field(default_factory=ALL_COLUMNS.copy)

    @staticmethod
    def load(root: Path) -> Table:
        return Table(root, **json.loads((root / "expected.json").read_text()))

    @property
    def remote(self) -> bool:
        return self.uri.startswith("s3://")

    @property
    def source(self) -> str:
        """What a reader is told to open."""
        return self.metadata or self.uri

    @property
    def parent(self) -> str:
        return self.uri.rpartition("/")[0]

    def warm_up(self) -> Table:
        """The tiny table beside this one that a reader scans first, so that it has loaded all its code."""
        return Table.load(self.root.with_name(f"_warm_{self.format}"))

    def preload(self) -> Table:
        """Bring the files into the page cache, so that every reader finds them there."""
        for path in self.root.rglob("*.*"):
            if path.is_file():
                path.read_bytes()
        return self


@dataclass(frozen=True)
class Totals:
    """A result summed where it was read, by a reader whose rows never reach Python."""

    rows: int
    sum_id: int
    sum_amount: float
    columns: list[str]


Result = Iterable[pa.RecordBatch] | Totals


@dataclass
class Answer:
    """What is kept of a result: just enough to verify it."""

    query: str
    rows: int = 0
    sum_id: int = 0
    sum_amount: float = 0.0
    columns: list[str] = field(default_factory=list)
    sample: list[int] = field(default_factory=list)

    def consume(self, result: Result) -> None:
        if isinstance(result, Totals):
            vars(self).update(vars(result))
            return
        for batch in result:
            if not batch.num_rows:
                continue
            if self.query == "count":
                self.rows += batch.column(0)[0].as_py()
                continue
            ids, amounts = batch["id"].to_numpy(), batch["amount"].to_numpy()
            self.columns = self.columns or batch.schema.names
            self.rows += len(ids)
            self.sum_id += int(ids.sum())
            self.sum_amount += float(amounts.sum())
            if self.query == "limit":
                self.sample += fingerprint(ids, amounts).tolist()

    def mistake(self, table: Table) -> str | None:
        for name, expected in table.queries[self.query].items():
            if not abs(getattr(self, name) - expected) < 0.005:  # Half a cent; exact for integers.
                return f"{name} is {getattr(self, name)}, expected {expected}"
        columns = {"narrow": ["id", "amount"], "count": []}.get(self.query, table.columns)
        if self.rows and self.columns != columns:
            return f"columns are {self.columns}"
        live = np.load(table.root / "live.npy", mmap_mode="r")
        if dead := sum(live[min(live.searchsorted(row), len(live) - 1)] != row for row in self.sample):
            return f"{dead} of the rows returned are deleted"
        return None


def verify(result: Result, table: Table, query: str) -> None:
    """Read a result to its end, and raise unless it is right."""
    answer = Answer(query)
    answer.consume(result)
    if mistake := answer.mistake(table):
        raise RuntimeError(f"wrong result on {table.root.name}/{query}: {mistake}")
