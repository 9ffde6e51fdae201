"""Every table of a corpus, through the Python package.

The corpus is not part of the project, so pytest does not collect this file unless it is named:

    SCANFLEET_CORPUS=DIRECTORY pytest integration-tests/interop/clients/corpus_check.py

DIRECTORY has compare.py, and cases/NAME/ with case.json and expected.parquet.
"""

import json
import os
import runpy
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scanfleet

CORPUS = Path(os.environ["SCANFLEET_CORPUS"]).resolve()
CASES = sorted(path.parent for path in CORPUS.glob("cases/*/case.json"))
assert CASES, f"{CORPUS} has no cases"
difference = runpy.run_path(str(CORPUS / "compare.py"))["same_rows"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_rows(case):
    description = json.loads((case / "case.json").read_text())
    scan = scanfleet.scan(case / description["table"], snapshot=next(iter(description["args"].values()), None))
    if "orc" in description["features"]:
        with pytest.raises(scanfleet.errors.UnsupportedError, match="ORC"):
            scan.to_arrow()
        return

    expected = pq.read_table(case / "expected.parquet")
    shards = pa.Table.from_batches([batch for rank in range(3) for batch in scan.shard(rank, 3)], scan.schema)
    for rows in (scan.to_arrow(), pa.table(scan), shards):
        rows.validate(full=True)
        assert difference(rows, expected) is None
    assert scan.count() == len(expected)
    assert scan.to_polars(lazy=True).collect().shape == expected.shape
