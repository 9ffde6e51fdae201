"""A PySpark data source.

    spark.dataSource.register(ScanfleetDataSource)
    spark.read.format("scanfleet").option("filter", "amount > 10").load("s3://lake/orders")

There is no `pushFilters`, on purpose. Spark 4.1 keeps the reader that it pushed filters into, and uses it again
for unfiltered queries of the same DataFrame, which then lose rows. The `filter` option prunes just as well.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any

import pyarrow as pa
from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_schema
from pyspark.sql.types import StructField, StructType

from scanfleet._client import connect, local
from scanfleet._scan import Scan
from scanfleet._shard import MAX_SHARDS
from scanfleet.errors import InvalidError, UnsupportedError

__all__ = ["ScanfleetDataSource"]

_PARTITION_BYTES = 128 << 20
# A smaller table is cut finer, to use more cores. But Spark spends over 0.1 s of CPU on starting each Python task.
_SMALL_PARTITION_BYTES = 32 << 20
_MAX_SMALL_PARTITIONS = 8
_WIDER_SIGNED = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
}


def _boolean(text: str) -> bool:
    return bool(["false", "true"].index(text.lower()))


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


_Parsers = Mapping[str, Callable[[str], Any]]
_LOCAL_OPTIONS: _Parsers = {"config": str, "memory": str, "threads": int}
_REMOTE_OPTIONS: _Parsers = {"token": str, "ca_cert": str}
_SCAN_OPTIONS: _Parsers = {
    "columns": _names,
    "filter": str,
    "limit": int,
    "snapshot": int,
    "as_of": str,
    "ref": str,
    "streams": int,
    "direct": _boolean,
}


class ScanfleetDataSource(DataSource):
    """Reads a table with one Spark task for each stream. A DataFrame keeps the snapshot that `load` pinned.

    The options are `server`, and the arguments of `scanfleet.scan` and of `scanfleet.connect` or `scanfleet.local`.
    """

    def __init__(self, options: dict[str, str]) -> None:
        super().__init__(options)
        self._scan = _scan(options).pin()

    @classmethod
    def name(cls) -> str:
        return "scanfleet"

    def schema(self) -> StructType:
        return StructType([_spark_field(field) for field in self._scan.schema])

    def reader(self, schema: StructType) -> DataSourceReader:
        if missing := [name for name in schema.names if name not in self._scan.schema.names]:
            raise InvalidError(f"the schema has columns that the scan does not: {', '.join(missing)}")
        return _Reader(self._scan, to_arrow_schema(schema))


class _Reader(DataSourceReader):
    def __init__(self, scan: Scan, schema: pa.Schema) -> None:
        self._scan = scan
        self._schema = schema

    def partitions(self) -> list[InputPartition]:
        streams = self._scan._request.get("streams")
        if streams is None:
            streams = _default_streams(self._scan.explain()["data_bytes"])
        return [InputPartition(shard) for shard in self._scan.split(streams)]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        with closing(copy.copy(partition.value)) as attempt:
            for batch in attempt:
                yield batch.select(self._schema.names).cast(self._schema)


def _default_streams(data_bytes: int) -> int:
    small = min(math.ceil(data_bytes / _SMALL_PARTITION_BYTES), _MAX_SMALL_PARTITIONS)
    return min(max(data_bytes // _PARTITION_BYTES, small, 1), MAX_SHARDS)


def _scan(options: Mapping[str, str]) -> Scan:
    client_options = _REMOTE_OPTIONS if "server" in options else _LOCAL_OPTIONS
    known = ["path", "server", *client_options, *_SCAN_OPTIONS]
    if unknown := [name for name in options if name not in known]:
        raise InvalidError(f"unknown option {unknown[0]!r}; here the options are {', '.join(known)}")
    if "path" not in options:
        raise InvalidError("name one table, as in load('s3://lake/orders')")
    settings = _parsed(options, client_options)
    client = connect(options["server"], **settings) if "server" in options else local(**settings)
    return client.scan(options["path"], **_parsed(options, _SCAN_OPTIONS))


def _parsed(options: Mapping[str, str], parsers: _Parsers) -> dict[str, Any]:
    parsed = {}
    for name in parsers.keys() & options.keys():
        try:
            parsed[name] = parsers[name](options[name])
        except ValueError:
            raise InvalidError(f"option {name} cannot be {options[name]!r}") from None
    return parsed


def _spark_field(field: pa.Field) -> StructField:
    try:
        return StructField(field.name, from_arrow_type(_storable(field.type), prefer_timestamp_ntz=True))
    except TypeError:
        message = f"Spark has no type for column {field.name!r} ({field.type}); leave it out with the columns option"
        raise UnsupportedError(message) from None


def _storable(data_type: pa.DataType) -> pa.DataType:
    """The nearest Arrow type that Spark has a type for."""
    if isinstance(data_type, pa.BaseExtensionType):
        return _storable(data_type.storage_type)
    if pa.types.is_struct(data_type):
        return pa.struct([(field.name, _storable(field.type)) for field in data_type])
    if pa.types.is_map(data_type):
        return pa.map_(_storable(data_type.key_type), _storable(data_type.item_type))
    if pa.types.is_list(data_type):
        return pa.list_(_storable(data_type.value_type))
    if pa.types.is_time(data_type):  # Spark 4.1 has the type, and refuses to use it.
        raise TypeError
    return _WIDER_SIGNED.get(data_type, data_type)
