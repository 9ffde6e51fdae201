"""Polars predicates as scanfleet filters.

The two agree on what matters here: null logic has three values, NaN equals NaN and is greater than every number,
-0.0 equals 0.0, and text compares by bytes. So whatever is translated is translated exactly, and can be negated.
The input is Polars' JSON form of an expression, which is not stable; a node that is not recognised is left to Polars.
"""

from __future__ import annotations

import datetime
import io
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import polars as pl
import pyarrow as pa

Node: TypeAlias = Any

_COMPARISONS = {
    "Eq": "=",
    "NotEq": "<>",
    "Lt": "<",
    "LtEq": "<=",
    "Gt": ">",
    "GtEq": ">=",
    "EqValidity": "IS NOT DISTINCT FROM",
    "NotEqValidity": "IS DISTINCT FROM",
}
_CONNECTIVES = {"And": "AND", "LogicalAnd": "AND", "Or": "OR", "LogicalOr": "OR"}
_BETWEEN = {"Both": ("GtEq", "LtEq"), "Left": ("GtEq", "Lt"), "Right": ("Gt", "LtEq"), "None": ("Gt", "Lt")}
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_EPOCH = datetime.datetime(1970, 1, 1)


class _UntranslatableError(Exception):
    pass


class _Column(NamedTuple):
    sql: str
    type: pa.DataType


def to_sql(predicate: pl.Expr, schema: pa.Schema) -> str | None:
    """The ANDed terms of `predicate` that can be translated and use only columns of `schema`."""
    translated = []
    with suppress(pl.exceptions.PolarsError, RecursionError):
        for term in _terms(json.loads(predicate.meta.serialize(format="json")), "AND"):
            with suppress(_UntranslatableError):
                translated.append(f"({_Translator(schema).condition(term)})")
    return " AND ".join(translated) or None


def _terms(node: Node, connective: str) -> Iterator[Node]:
    """Flattens a chain, since filters have a limit on depth."""
    match node:
        case {"BinaryExpr": {"left": left, "op": op, "right": right}} if _CONNECTIVES.get(op) == connective:
            yield from _terms(left, connective)
            yield from _terms(right, connective)
        case _:
            yield node


class _Translator:
    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema

    def condition(self, node: Node) -> str:
        match node:
            case {"BinaryExpr": {"op": op}} if op in _CONNECTIVES:
                connective = _CONNECTIVES[op]
                return f" {connective} ".join(f"({self.condition(term)})" for term in _terms(node, connective))
            case {"BinaryExpr": {"left": left, "op": op, "right": right}} if op in _COMPARISONS:
                return self._comparison(left, op, right)
            case {"Function": {"input": inputs, "function": {"Boolean": function}}}:
                return self._test(function, inputs)
            case {"Function": {"input": [subject, text], "function": {"StringExpr": function}}}:
                return self._like(function, subject, text)
        column = self._column(node)
        _require(pa.types.is_boolean(column.type))
        return column.sql

    def _comparison(self, left: Node, op: str, right: Node) -> str:
        match left, right:
            case _, {"Literal": _}:
                column = self._column(left)
                sides = column.sql, _scalar(right, column)
            case {"Literal": _}, _:
                column = self._column(right)
                sides = _scalar(left, column), column.sql
            case _:
                column, other = self._column(left), self._column(right)
                _require(column.type == other.type and not pa.types.is_nested(column.type))
                _require(not pa.types.is_null(column.type))
                sides = column.sql, other.sql
        return f"{sides[0]} {_COMPARISONS[op]} {sides[1]}"

    def _test(self, function: Node, inputs: list[Node]) -> str:
        match function, inputs:
            case "Not", [inner]:
                return f"NOT ({self.condition(inner)})"
            case "IsNull", [subject]:
                return f"{self._column(subject).sql} IS NULL"
            case "IsNotNull", [subject]:
                return f"{self._column(subject).sql} IS NOT NULL"
            case (("IsNan" | "IsNotNan"), [subject]):
                column = self._column(subject)
                _require(_is_float(column.type))
                return f"{column.sql} {'=' if function == 'IsNan' else '<>'} 'NaN'"
            case {"IsBetween": {"closed": closed}}, [subject, low, high] if closed in _BETWEEN:
                above, below = _BETWEEN[closed]
                return f"{self._comparison(subject, above, low)} AND {self._comparison(subject, below, high)}"
            case {"IsIn": {"nulls_equal": nulls_equal}}, [subject, values]:
                return self._is_in(self._column(subject), _evaluate(values), nulls_equal)
        raise _UntranslatableError

    def _is_in(self, column: _Column, lists: pl.Series, nulls_equal: bool) -> str:
        _require(isinstance(lists.dtype, pl.List) and lists[0] is not None)
        values = lists[0]
        # Unlike in SQL, a null in the list does not make a miss null.
        literals = _literals(values.drop_nulls(), column)
        found = f"{column.sql} IN ({', '.join(literals)})" if literals else f"{column.sql} <> {column.sql}"
        if not nulls_equal:
            return found
        return f"{column.sql} IS NULL OR {found}" if values.has_nulls() else f"{column.sql} IS NOT NULL AND {found}"

    def _like(self, function: Node, subject: Node, text: Node) -> str:
        column, value = self._column(subject), _evaluate(text)[0]
        _require(pa.types.is_string(column.type) and isinstance(value, str))
        escaped = value.replace("\\", "\\\\").replace("%", "\\%").replace("_", "\\_")
        match function:
            case "StartsWith":
                pattern = f"{escaped}%"
            case "EndsWith":
                pattern = f"%{escaped}"
            case {"Contains": {"literal": literal}} if literal or value.isalnum():
                pattern = f"%{escaped}%"
            case _:
                raise _UntranslatableError
        return f"{column.sql} LIKE {_quoted(pattern)}"

    def _column(self, node: Node) -> _Column:
        match node:
            case {"Column": name} if name in self._schema.names:
                return _Column(_quoted(name, '"'), self._schema.field(name).type)
            case {"Function": {"input": [struct], "function": {"StructExpr": {"FieldByName": name}}}}:
                parent = self._column(struct)
                _require(pa.types.is_struct(parent.type) and parent.type.get_field_index(name) >= 0)
                return _Column(parent.sql + "." + _quoted(name, '"'), parent.type.field(name).type)
            case {"Cast": {"expr": inner, "dtype": {"Literal": "Int64"}}}:
                column = self._column(inner)
                _require(pa.types.is_signed_integer(column.type))
                return _Column(column.sql, pa.int64())
        raise _UntranslatableError


def _evaluate(node: Node) -> pl.Series:
    """A literal, as a series of one value."""
    _require(isinstance(node, dict) and "Literal" in node)
    try:
        series = pl.select(pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")).to_series()
    except pl.exceptions.PolarsError:  # JSON has no NaN or infinity.
        raise _UntranslatableError from None
    _require(len(series) == 1)
    return series


def _scalar(node: Node, column: _Column) -> str:
    value = _evaluate(node)
    _require(not value.has_nulls())
    return _literals(value, column)[0]


def _literals(values: pl.Series, column: _Column) -> list[str]:
    """Refuses any pair of types for which Polars would round one side."""
    dtype, target, types = values.dtype, column.type, pa.types
    if dtype == pl.Boolean and types.is_boolean(target):
        return [str(value).upper() for value in values]
    if dtype.is_integer() and types.is_integer(target):
        return [str(value) for value in values]
    if (dtype == pl.Float32 and types.is_float32(target)) or (dtype == pl.Float64 and types.is_float64(target)):
        return [repr(value) if math.isfinite(value) else f"'{value}'" for value in values]
    if dtype.is_decimal() and types.is_decimal128(target):
        return [f"{value:f}" for value in values]
    if dtype == pl.String and types.is_string(target):
        return [_quoted(value) for value in values]
    if dtype == pl.Binary and types.is_binary(target):
        return [f"X'{value.hex()}'" for value in values]
    if dtype == pl.Date and types.is_date32(target):
        return [_instant(days * 86_400, 1) for days in values.to_physical()]
    if isinstance(dtype, pl.Datetime) and types.is_timestamp(target):
        _require(dtype.time_unit == target.unit and (dtype.time_zone is None) == (target.tz is None))
        return [_instant(ticks, _TICKS_PER_SECOND[dtype.time_unit]) for ticks in values.to_physical()]
    raise _UntranslatableError


def _instant(ticks: int, ticks_per_second: int) -> str:
    seconds, fraction = divmod(ticks, ticks_per_second)
    try:
        whole = _EPOCH + datetime.timedelta(seconds=seconds)
    except OverflowError:
        raise _UntranslatableError from None
    nanos = fraction * 10**9 // ticks_per_second
    return f"'{whole.isoformat()}.{nanos:09}Z'"


def _is_float(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_float32(data_type) or pa.types.is_float64(data_type))


def _quoted(text: str, quote: str = "'") -> str:
    return quote + text.replace(quote, 2 * quote) + quote


def _require(condition: bool) -> None:
    if not condition:
        raise _UntranslatableError
