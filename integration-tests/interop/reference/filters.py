"""Random filters as trees, their SQL, and a model of what they keep.

A filter is ["AND" | "OR", a, b], ["NOT", a] or [operator, path, type, values]. The model has SQL's null logic and
Spark's order of floats: NaN equals NaN and is the greatest, and the two zeros are equal.
"""

import decimal
import math
import operator
import re

from interop.reference.values import family, is_comparable, pool, quoted, value_at, walk

COMPARISONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def random_filter(rng, schema, rows, depth=0):
    if depth < 2 and rng.random() < 0.4:
        connective = rng.choice(["AND", "OR", "NOT"])
        return [connective, *(random_filter(rng, schema, rows, depth + 1) for _ in range(2 - (connective == "NOT")))]
    path, column = rng.choice(list(walk(schema)))
    type_ = column["type"]
    if not is_comparable(type_) or rng.random() < 0.15:
        return [rng.choice(["IS NULL", "IS NOT NULL"]), path, type_, []]

    def value():
        present = value_at(rng.choice(rows), path) if rows and rng.random() < 0.7 else None
        return rng.choice(pool(type_)) if present is None else present

    if type_ == "string" and rng.random() < 0.3:
        return ["LIKE", path, type_, [value()[: rng.choice([1, 2, 3, 20, 200])] + rng.choice(["%", "%", "_", "%c"])]]
    name = rng.choice([*COMPARISONS, "=", "IN", "IN", "BETWEEN", "IS NOT DISTINCT FROM"])
    values = [value() for _ in range({"IN": 3, "BETWEEN": 2}.get(name, 1))]
    if name == "IN" and rng.random() < 0.1:
        values.append(None)
    return [name, path, type_, values]


def to_sql(tree, literal):
    match tree:
        case ["NOT", inner]:
            return f"NOT ({to_sql(inner, literal)})"
        case ["AND" | "OR" as connective, left, right]:
            return f"({to_sql(left, literal)}) {connective} ({to_sql(right, literal)})"
    name, path, type_, values = tree
    literals = [literal(value, type_) for value in values]
    operands = f"({', '.join(literals)})" if name == "IN" else " AND ".join(literals)
    return f"{quoted(path)} {name} {operands}".strip()


def evaluate(tree, row):
    """True, False or None."""
    match tree:
        case ["NOT", inner]:
            result = evaluate(inner, row)
            return None if result is None else not result
        case ["AND" | "OR" as connective, left, right]:
            results, decisive = (evaluate(left, row), evaluate(right, row)), connective == "OR"
            return decisive if decisive in results else None if None in results else not decisive
    name, path, type_, values = tree
    value = value_at(row, path)
    if name in ("IS NULL", "IS NOT NULL"):
        return (value is None) == (name == "IS NULL")
    if value is None:
        return False if name == "IS NOT DISTINCT FROM" else None
    if name == "LIKE":
        return bool(re.fullmatch(re.escape(values[0]).replace("%", ".*").replace("_", "."), value))
    key, others = sort_key(value, type_), [sort_key(other, type_) for other in values if other is not None]
    if name == "IN":
        return key in others or (None if None in values else False)
    if name == "BETWEEN":
        return others[0] <= key <= others[1]
    return COMPARISONS.get(name, operator.eq)(key, others[0])


def sort_key(value, type_):
    if type_ in ("float", "double"):
        return (True, 0) if math.isnan(value) else (False, value)
    return decimal.Decimal(value) if family(type_) == "decimal" else value
