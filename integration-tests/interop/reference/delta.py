"""Random Delta histories."""

import itertools
import json

from interop.reference.history import History
from interop.reference.values import (
    family,
    field,
    is_comparable,
    precision_and_scale,
    quoted,
    random_type,
    spark_column,
    spark_type,
    struct_of,
    walk,
)

PRIMITIVES = [
    *("boolean", "byte", "short", "int", "long", "float", "double", "decimal(7,2)", "decimal(18,0)", "decimal(30,10)"),
    *("string", "string", "binary", "date", "timestamp", "timestamptz", "variant"),
]
PROPERTIES = {
    "delta.enableDeletionVectors": ["true"],
    "delta.enableTypeWidening": ["true"],
    "delta.feature.timestampNtz": ["supported"],
    "delta.enableRowTracking": ["true", "true", "false"],
    "delta.columnMapping.mode": ["none", "name", "id"],
    "delta.randomizeFilePrefixes": ["true", "false"],
    "delta.checkpointInterval": ["4", "100"],
    "delta.checkpointPolicy": ["classic", "v2"],
    "delta.checkpoint.writeStatsAsJson": ["true", "false"],
    "delta.dataSkippingNumIndexedCols": ["32", "32", "2"],
}
WIDER = {
    "byte": ["short", "int", "double", "decimal(12,2)"],
    "short": ["int", "long"],
    "int": ["long", "double", "decimal(12,2)"],
    "long": ["decimal(22,1)"],
    "float": ["double"],
    "date": ["timestamp"],
}


def wider(type_):
    if family(type_) == "decimal":
        precision, scale = precision_and_scale(type_)
        return [f"decimal({precision + 4},{scale + extra})" for extra in (0, 2) if precision <= 34]
    return WIDER.get(family(type_), [])


def from_spark(type_):
    """A type from Spark's JSON."""
    match family(type_):
        case "struct":
            return struct_of(*(field(child["name"], from_spark(child["type"])) for child in type_["fields"]))
        case "array":
            return {"type": "list", "element": from_spark(type_["elementType"])}
        case "map":
            return {"type": "map", "key": from_spark(type_["keyType"]), "value": from_spark(type_["valueType"])}
    return {"integer": "int", "timestamp": "timestamptz", "timestamp_ntz": "timestamp"}.get(type_, type_)


class DeltaHistory(History):
    LENGTH = 5

    def create(self):
        rng = self.rng
        self.fresh, self.seen = itertools.count(), set()
        self.properties = {key: rng.choice(choices) for key, choices in PROPERTIES.items()}
        # A shallow clone names its source's data files and vectors by absolute paths.
        self.is_clone = rng.random() < 0.35
        self.path = self.directory.with_name(f"{self.name} source") if self.is_clone else self.directory
        columns = self.random_schema(PRIMITIVES)["fields"]
        # Spark writes a binary partition value as if it were UTF-8, and so changes it.
        keys = [c["name"] for c in columns[1:] if is_comparable(c["type"]) and c["type"] != "binary"]
        partition = f"PARTITIONED BY ({rng.choice(keys)})" if rng.random() < 0.6 else ""
        properties = ", ".join(f"'{key}' = '{value}'" for key, value in self.properties.items())
        self.spark.conf.set("parquet.page.row.count.limit", rng.choice(["2", "20000"]))
        self.spark.conf.set("spark.sql.parquet.outputTimestampType", rng.choice(["INT96", "TIMESTAMP_MICROS"]))
        self.run(
            f"CREATE TABLE {self.target()} ({', '.join(map(spark_column, columns))}) USING delta {partition} "
            f"TBLPROPERTIES ({properties})"
        )

    def plan(self):
        weights = {self.insert: 2, self.delete: 2, self.update: 2, self.merge: 1.5, self.compact: 1, self.restore: 0.7}
        weights |= {self.add_column: 1, self.widen_column: 2}
        if self.properties["delta.columnMapping.mode"] != "none":
            weights |= {self.rename_column: 1, self.drop_column: 1}
        yield from [self.insert, self.delete]
        if self.is_clone:
            yield self.clone
        yield from self.rng.choices(list(weights), list(weights.values()), k=self.LENGTH)

    def target(self):
        return f"delta.`{self.path}`"

    def schema(self):
        return from_spark(json.loads(self.spark.table(self.target()).schema.json()))

    def version(self):
        return max(int(commit.stem) for commit in self.path.glob("_delta_log/" + "[0-9]" * 20 + ".json"))

    def clone(self):
        statement = self.run(f"CREATE TABLE delta.`{self.directory}` SHALLOW CLONE {self.target()}")
        self.path = self.directory
        return statement

    def compact(self):
        return self.run(self.rng.choice(["OPTIMIZE {}", "REORG TABLE {} APPLY (PURGE)"]).format(self.target()))

    def restore(self):
        return self.run(f"RESTORE TABLE {self.target()} TO VERSION AS OF {max(0, self.version() - 2)}")

    def alter(self, change):
        return self.run(f"ALTER TABLE {self.target()} {change}")

    def pick(self, wanted):
        return self.rng.choice([(path, c["type"]) for path, c in walk(self.schema()) if wanted(path, c["type"])])

    def add_column(self):
        structs = [path for path, column in walk(self.schema()) if family(column["type"]) == "struct"]
        path = (*self.rng.choice([(), *structs]), f"a{next(self.fresh)}")
        type_ = random_type(self.rng, PRIMITIVES[:-1], depth=1)
        return self.alter(f"ADD COLUMN {quoted(path)} {spark_type(type_)} FIRST")

    def widen_column(self):
        path, type_ = self.pick(lambda path, type_: path != ("id",) and wider(type_))
        return self.alter(f"ALTER COLUMN {quoted(path)} TYPE {spark_type(self.rng.choice(wider(type_)))}")

    def rename_column(self):
        path, _ = self.pick(lambda path, _: path != ("id",))
        return self.alter(f"RENAME COLUMN {quoted(path)} TO `r{next(self.fresh)} é`")

    def drop_column(self):
        path, _ = self.pick(lambda path, _: path != ("id",))
        return self.alter(f"DROP COLUMN {quoted(path)}")

    def features(self):
        """How the vectors of the newest commit are named."""
        actions = map(json.loads, (self.path / f"_delta_log/{self.version():020}.json").read_text().splitlines())
        vectors = filter(None, (action.get("add", {}).get("deletionVector") for action in actions))
        forms = {(vector["storageType"], len(vector["pathOrInlineDv"]) > 20) for vector in vectors}
        names = {("u", False): "relative", ("u", True): "prefixed", ("p", True): "absolute"}
        return sorted(f"{names[form]} Delta vector" for form in forms)

    def observe(self):
        """Reads each version while it is the newest, which spares Spark a replay of the log."""
        if self.path != self.directory or self.version() in self.seen:
            return
        self.seen.add(self.version())
        metadata = {"_file": "file_path", "_pos": "row_index"}
        if self.properties["delta.enableRowTracking"] == "true":
            metadata |= {"_row_id": "row_id", "_last_updated_sequence_number": "row_commit_version"}
        columns = [field(name, "string" if name == "_file" else "long") for name in metadata]
        schema = struct_of(*self.schema()["fields"], *columns)
        aliases = ", ".join(f"_metadata.{source} AS {name}" for name, source in metadata.items())
        answers = self.spark_answers(f"(SELECT *, {aliases} FROM {self.target()})", schema)
        select = {"snapshot": self.version()}
        self.views.append({"select": select, "schema": schema, "features": self.features(), **answers})

    def finish(self):
        self.views.append(self.views[-1] | {"select": {}, "queries": []})
