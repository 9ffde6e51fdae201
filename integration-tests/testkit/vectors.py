"""Deletion vectors in the encoding that Iceberg and Delta share, and the Puffin container."""

import json
import struct
import zlib
from collections.abc import Iterable
from typing import Any

from pyroaring import BitMap64

MAGIC = bytes.fromhex("d1d33964")
PUFFIN_MAGIC = b"PFA1"


def payload(positions: Iterable[int]) -> bytes:
    bitmap = BitMap64(positions)
    bitmap.run_optimize()
    return MAGIC + bitmap.serialize()


def encode(positions: Iterable[int]) -> bytes:
    """Length, magic, bitmap and checksum."""
    body = payload(positions)
    return struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))


def decode(vector: bytes) -> list[int]:
    body = vector[4:-4]
    assert struct.unpack(">II", vector[:4] + vector[-4:]) == (len(body), zlib.crc32(body))
    assert body.startswith(MAGIC)
    return list(BitMap64.deserialize(body[4:]))


def puffin(positions_by_path: dict[str, set[int]]) -> tuple[bytes, list[dict[str, Any]]]:
    """A Puffin file with a vector for each data file, and the footer's description of each."""
    content, blobs = PUFFIN_MAGIC, []
    for path, positions in positions_by_path.items():
        vector = encode(positions)
        blobs.append(
            {
                "type": "deletion-vector-v1",
                "fields": [2147483645],
                "snapshot-id": -1,
                "sequence-number": -1,
                "offset": len(content),
                "length": len(vector),
                "properties": {"referenced-data-file": path, "cardinality": str(len(positions))},
            }
        )
        content += vector
    footer = json.dumps({"blobs": blobs}).encode()
    return content + PUFFIN_MAGIC + footer + struct.pack("<II", len(footer), 0) + PUFFIN_MAGIC, blobs


def puffin_blobs(content: bytes) -> Any:
    assert content.startswith(PUFFIN_MAGIC) and content.endswith(PUFFIN_MAGIC)
    (length,) = struct.unpack("<I", content[-12:-8])
    return json.loads(content[-12 - length : -12])["blobs"]


def by_path(masks: Any) -> dict[str, list[int]]:
    """The positions in a result of `scanfleet masks`."""
    positions = {row["path"]: decode(row["deletion_vector"]) for row in masks.to_pylist()}
    assert [len(each) for each in positions.values()] == masks["cardinality"].to_pylist()
    return positions
