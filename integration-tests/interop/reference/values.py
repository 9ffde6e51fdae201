"""Types, random values and SQL literals.

A type is written as in Iceberg's metadata. A value is JSON, in one form for every writer and reader: dates and times
are counts of their unit, decimals are text, bytes are hex, structs are objects and maps are lists of pairs.
"""

import datetime
import decimal
import json
import math
import struct

NAN, INFINITY = math.nan, math.inf
HOUR = 3_600_000_000
MICROS = [-24 * HOUR - 1, -1, 0, 1_709_251_199_999_999, 1_709_251_200_000_000, 1_709_251_200_000_500 + HOUR]

# Few values, so that keys collide and filters match, and mostly those at which a reader goes wrong.
POOLS = {
    "boolean": [False, True],
    "byte": [-128, -1, 0, 5, 127],
    "short": [-32768, -1, 0, 300, 32767],
    "int": [-(2**31), -11, -1, 0, 7, 10, 2**31 - 1],
    "long": [-(2**63), -11, -1, 0, 7, 2**32 + 7, 2**63 - 1],
    "float": [-INFINITY, -1.5, -0.0, 0.0, struct.unpack("f", struct.pack("f", 0.1))[0], 2.25, NAN],
    "double": [-1e300, -1.5, -0.0, 0.0, 0.1, 2.25, INFINITY, NAN],
    "string": ["", "a", "ab", "abc", "a b/c=d%20", "null", "é日本🙂", "x" * 40 + "1", "x" * 40 + "2"],
    "binary": ["", "00", "0001", "7f", "80ff01", "ff" * 20],
    "fixed[3]": ["000000", "000102", "7fffff", "800000", "ffffff"],
    "uuid": [f"{first}-0000-4000-8000-00000000000a" for first in ("00000000", "7fffffff", "80000000", "f79c3e09")],
    "date": [-366, -1, 0, 19782, 19783, 20089, 2932896],
    "time": [0, 1, 12 * HOUR, 24 * HOUR - 1],
    "timestamp": [*MICROS, 253_402_300_799_999_999],
    "timestamptz": [*MICROS, 253_402_300_799_999_999],
    "timestamp_ns": [-1, 1, 999, *(1000 * micros + 1 for micros in MICROS)],
    "timestamptz_ns": [-1, 1, 999, *(1000 * micros + 999 for micros in MICROS)],
    "variant": ["1", '"text"', '{"a": [1, 2.5, null], "b": true}'],
    "geometry": [struct.pack("<BIdd", 1, 1, x, 2.0).hex() for x in (-1.0, 30.5)],
    "unknown": [None],
}
SPARK_NAMES = {"timestamp": "timestamp_ntz", "timestamptz": "timestamp", "uuid": "string", "fixed[3]": "binary"}
NOT_COMPARABLE = ("variant", "geometry", "unknown")


def family(type_):
    return type_["type"] if isinstance(type_, dict) else type_.split("(")[0]


def precision_and_scale(type_):
    return tuple(int(part) for part in type_.removeprefix("decimal(").removesuffix(")").split(","))


def pool(type_):
    if family(type_) != "decimal":
        return POOLS[family(type_)]
    precision, scale = precision_and_scale(type_)
    unscaled = [10 - 10**precision, -129, -1, 0, 128, 1050, 10**precision - 1]
    return [format(decimal.Decimal(f"{digits}e-{scale}"), "f") for digits in unscaled]


def field(name, type_, required=False):
    return {"name": name, "type": type_, "required": required}


def struct_of(*fields):
    return {"type": "struct", "fields": list(fields)}


def random_type(rng, primitives, depth=0):
    shape = rng.choices(["primitive", "struct", "list", "map"], [10, 2, 1, 1])[0] if depth < 2 else "primitive"
    if shape == "struct":
        return struct_of(*(field(name, random_type(rng, primitives, depth + 1)) for name in "xy"))
    storable = [type_ for type_ in primitives if type_ not in NOT_COMPARABLE]
    if shape == "list":
        return {"type": "list", "element": random_type(rng, storable, depth + 1), "element-required": False}
    if shape == "map":
        key, value = rng.choice(["string", "int"]), random_type(rng, storable, depth + 1)
        return {"type": "map", "key": key, "value": value, "value-required": False}
    return rng.choice([type_ for type_ in primitives if depth == 0 or type_ != "unknown"])


def random_value(rng, type_, required=False):
    if not required and rng.random() < 0.15:
        return None
    match family(type_):
        case "struct":
            return {child["name"]: random_value(rng, child["type"], child["required"]) for child in type_["fields"]}
        case "list":
            return [random_value(rng, type_["element"]) for _ in range(rng.randrange(3))]
        case "map":
            return [
                [key, random_value(rng, type_["value"])] for key in rng.sample(pool(type_["key"]), rng.randrange(3))
            ]
    return rng.choice(pool(type_))


def walk(struct_type, parent=()):
    """Yields (path, field) for each field that is reached through structs alone."""
    for child in struct_type["fields"]:
        path = (*parent, child["name"])
        yield path, child
        if family(child["type"]) == "struct":
            yield from walk(child["type"], path)


def is_comparable(type_):
    return isinstance(type_, str) and family(type_) not in NOT_COMPARABLE


def value_at(row, path):
    for name in path:
        row = None if row is None else row[name]
    return row


def quoted(path):
    return ".".join(f"`{name}`" for name in path)


def as_text(value, type_):
    """The text that SQL casts to the value."""
    epoch = datetime.datetime(1970, 1, 1)
    if type_ == "date":
        return (epoch + datetime.timedelta(days=value)).date().isoformat()
    if type_.startswith("time"):
        digits = 9 if type_.endswith("_ns") else 6
        seconds, fraction = divmod(value, 10**digits)
        moment = epoch + datetime.timedelta(seconds=seconds)
        return f"{moment.time() if type_ == 'time' else moment}.{fraction:0{digits}}"
    return value if isinstance(value, str) else json.dumps(value)


def scanfleet_literal(value, type_):
    if value is None:
        return "NULL"
    if type_ in ("binary", "fixed[3]"):
        return f"X'{value}'"
    text = as_text(value, type_)
    if type_ in ("date", "timestamp", "timestamp_ns"):
        return f"{type_.removesuffix('_ns').upper()} '{text}'"
    is_text = type_ in ("string", "uuid") or type_.startswith("time") or text.endswith(("NaN", "Infinity"))
    return f"'{text}'" if is_text else text


def spark_type(type_):
    match family(type_):
        case "struct":
            return f"struct<{', '.join(spark_column(child) for child in type_['fields'])}>"
        case "list":
            return f"array<{spark_type(type_['element'])}>"
        case "map":
            return f"map<{spark_type(type_['key'])}, {spark_type(type_['value'])}>"
        case "unknown":
            return "void"
    return SPARK_NAMES.get(type_, type_)


def spark_column(column):
    return f"`{column['name']}` {spark_type(column['type'])}"


def spark_literal(value, type_):
    if value is None:
        return f"CAST(NULL AS {spark_type(type_)})"
    match family(type_):
        case "struct":
            pairs = (f"'{f['name']}', {spark_literal(value[f['name']], f['type'])}" for f in type_["fields"])
            return f"named_struct({', '.join(pairs)})"
        case "list":
            items = (spark_literal(item, type_["element"]) for item in value)
            return f"CAST(array({', '.join(items)}) AS {spark_type(type_)})"
        case "map":
            pairs = (f"{spark_literal(k, type_['key'])}, {spark_literal(v, type_['value'])}" for k, v in value)
            return f"CAST(map({', '.join(pairs)}) AS {spark_type(type_)})"
        case "binary" | "fixed[3]":
            return f"X'{value}'"
        case "variant":
            return f"parse_json('{value}')"
    return f"CAST('{as_text(value, type_)}' AS {spark_type(type_)})"
