"""Random Iceberg histories."""

import itertools
import json
import math

from interop.reference.history import JAVA_ERRORS, History, first_line
from interop.reference.values import (
    family,
    field,
    is_comparable,
    pool,
    precision_and_scale,
    random_type,
    struct_of,
    walk,
)

PRIMITIVES = [
    *("boolean", "int", "long", "float", "double", "decimal(7, 2)", "decimal(18, 0)", "decimal(30, 10)"),
    *("string", "string", "binary", "fixed[3]", "uuid", "date", "timestamp", "timestamptz"),
]
PROPERTIES = {
    "write.delete.mode": ["merge-on-read"],
    "write.update.mode": ["merge-on-read"] * 5 + ["copy-on-write"],
    "write.merge.mode": ["merge-on-read"],
    "write.delete.granularity": ["file", "partition"],
    "write.format.default": ["parquet"] * 5 + ["avro"],
    "write.metadata.compression-codec": ["none", "none", "gzip"],
    "write.metadata.metrics.default": ["full", "truncate(16)", "truncate(2)", "counts", "none"],
    "write.avro.compression-codec": ["gzip", "zstd", "snappy", "uncompressed"],
    "write.parquet.compression-codec": ["zstd", "snappy", "gzip", "uncompressed"],
    "write.parquet.page-row-limit": ["2", "20000"],
    "write.parquet.row-group-size-bytes": ["300", "134217728"],
    "write.parquet.row-group-check-min-record-count": ["2"],
    "write.parquet.row-group-check-max-record-count": ["4"],
    "commit.manifest.min-count-to-merge": ["2", "100"],
}
POSITION = [field("_file", "string"), field("_pos", "long"), field("_spec_id", "int")]
LINEAGE = [field("_row_id", "long"), field("_last_updated_sequence_number", "long")]


def with_ids(type_, ids):
    match family(type_):
        case "struct":
            return struct_of(*(f | {"id": next(ids), "type": with_ids(f["type"], ids)} for f in type_["fields"]))
        case "list":
            return type_ | {"element-id": next(ids), "element": with_ids(type_["element"], ids)}
        case "map":
            return type_ | {"key-id": next(ids), "value-id": next(ids), "value": with_ids(type_["value"], ids)}
    return type_


def transforms(type_):
    match family(type_):
        case "int" | "long" | "decimal":
            return ["identity", "bucket[2]", "truncate[10]"]
        case "string" | "binary":
            return ["identity", "bucket[3]", "truncate[2]"]
        case "date":
            return ["identity", "bucket[2]", "year", "month", "day"]
        case "timestamp" | "timestamptz" | "timestamp_ns" | "timestamptz_ns":
            return ["identity", "bucket[2]", "year", "month", "day", "hour"]
        case "boolean" | "float" | "double":
            return ["identity"]
    return ["identity", "bucket[2]"]


def promoted(type_):
    if family(type_) == "decimal":
        precision, scale = precision_and_scale(type_)
        return f"decimal({min(38, precision + 12)}, {scale})" if precision < 38 else None
    return {"int": "long", "float": "double"}.get(family(type_))


class JavaHistory(History):
    """Written and read by Iceberg's Java library alone, so it may have the types that Spark lacks."""

    LENGTH = 14
    V2_TYPES = (*PRIMITIVES, "time", "time")
    V3_TYPES = (*V2_TYPES, *["timestamp_ns", "timestamptz_ns"] * 4, "variant", "unknown", "geometry")

    def create(self):
        rng = self.rng
        self.version = rng.choice([1, 2, 2, 2, 3, 3])
        self.branch, self.seen, self.partitioned_by, self.keys = "main", set(), set(), []
        self.fresh = itertools.count()
        schema = with_ids(self.random_schema(self.primitives()), itertools.count(1))
        properties = {key: rng.choice(choices) for key, choices in PROPERTIES.items()}
        properties["format-version"] = str(self.version)
        self.table = self.spark._jvm.interop.IcebergTable.create(
            self.spark._jsc.hadoopConfiguration(), str(self.directory), json.dumps(schema), json.dumps(properties)
        )

    def primitives(self):
        return self.V3_TYPES if self.version == 3 else self.V2_TYPES

    def weights(self):
        return {
            self.append: 2,
            self.upsert: 3,
            self.delete_keys: 4,
            self.delete_positions: 3,
            self.rewrite_file: 1,
            self.rewrite_manifests: 0.5,
            self.add_column: 1.5,
            self.drop_column: 1.5,
            self.rename_column: 1,
            self.promote_column: 1.5,
            self.add_partition_field: 1,
            self.drop_partition_field: 1,
            self.switch_branch: 1,
            self.tag_and_roll_back: 0.3,
        }

    def plan(self):
        rng = self.rng
        yield from [self.add_partition_field] * rng.choice([0, 1, 1, 2])
        yield self.append
        if self.version == 1:
            yield from [rng.choice([self.drop_partition_field, self.add_column]), self.append, self.upgrade]
        upgrade_at = rng.randrange(3, self.LENGTH + 3)
        steps, weights = zip(*self.weights().items(), strict=True)
        for index in range(self.LENGTH):
            if index == upgrade_at and self.version == 2:
                yield self.upgrade
            yield rng.choices(steps, weights)[0]

    def schema(self):
        return json.loads(self.table.schema())

    def columns(self, wanted):
        return [(path, column) for path, column in walk(self.schema()) if wanted(column)]

    def pick(self, wanted):
        """A column, by preference one that equality deletes have used."""
        columns = self.columns(wanted)
        keys = [(path, column) for path, column in columns if column["id"] in self.keys]
        return self.rng.choice(keys if keys and self.rng.random() < 0.7 else columns or [(None, None)])

    def commit(self):
        return self.table.newCommit(self.branch, self.rng.choice(["parquet"] * 4 + ["avro"]))

    def append(self):
        self.commit().addRows(json.dumps(self.random_rows(self.rng.randint(12, 30)))).commit()

    def upsert(self):
        """As Flink does: an equality delete for each key, and a position delete for a key written twice."""
        rows = self.rows_like_live(6)
        repeated = [new | {"id": old["id"]} for old, new in zip(rows, self.random_rows(2), strict=False)]
        key = self.columns(lambda column: column["name"] == "id")[0][1]["id"]
        self.keys.append(key)
        commit = self.commit().deleteKeys(json.dumps(rows), json.dumps([key]), -1, False)
        commit.addRows(json.dumps(rows + repeated)).deleteAddedRows(len(repeated)).commit()

    def delete_keys(self):
        rng = self.rng
        columns = self.columns(lambda c: is_comparable(c["type"]) and c["type"] not in ("float", "double"))
        keys = [column["id"] for _, column in rng.sample(columns, min(len(columns), rng.choice([1, 1, 2, 3])))]
        self.keys += keys
        # Spec 0 is unpartitioned, so its deletes are global.
        spec = rng.choice([0, -1, rng.randrange(self.table.specCount())])
        rows = self.rows_like_live(len(keys))
        self.commit().deleteKeys(json.dumps(rows), json.dumps(keys), spec, rng.random() < 0.2).commit()
        return f"fields {keys} in spec {spec}"

    def rows_like_live(self, count):
        """Rows of the current schema that mostly have the values of live ones."""
        rows = self.random_rows(count)
        for row in rows[: len(self.live)]:
            live = self.rng.choice(self.live)
            row.update({name: live[name] for name in row if name in live})
        return rows

    def delete_positions(self):
        chosen = [[row["_file"], row["_pos"]] for row in self.live if self.rng.random() < 0.2]
        self.commit().deletePositions(json.dumps(chosen)).commit()

    def rewrite_file(self):
        if self.live:
            self.table.rewriteKeepingSequenceNumber(self.branch, self.rng.choice(self.live)["_file"])

    def rewrite_manifests(self):
        self.table.rewriteManifests()

    def upgrade(self):
        self.version += 1
        self.table.upgrade(self.version)

    def add_column(self):
        rng = self.rng
        parent, _ = rng.choice([((), None), *self.columns(lambda column: family(column["type"]) == "struct")])
        type_ = random_type(rng, self.primitives(), depth=len(parent))
        has_default = self.version == 3 and is_comparable(type_) and rng.random() < 0.7
        # Iceberg writes a default of NaN or infinity, and then cannot read the metadata.
        finite = [v for v in pool(type_) if not isinstance(v, float) or math.isfinite(v)] if has_default else [None]
        default = rng.choice(finite)
        return self.add(parent, f"a{next(self.fresh)}", type_, default)

    def add(self, parent, name, type_, default=None):
        column = with_ids(struct_of(field(name, type_)), itertools.count(1))
        self.table.addColumn(".".join(parent) or None, json.dumps(column), json.dumps(default))
        return f"{(*parent, name)} {type_} default {default}"

    def drop_column(self):
        path, column = self.pick(
            lambda c: is_comparable(c["type"]) and c["name"] not in ("id", "x") and c["id"] not in self.partitioned_by
        )
        if path:
            self.table.dropColumn(".".join(path))
            if self.rng.random() < 0.4 or path[-1] == "k":
                self.add(path[:-1], path[-1], column["type"])
        return path

    def rename_column(self):
        path, _ = self.pick(lambda column: column["name"] != "id")
        self.table.renameAndMoveFirst(".".join(path), f"r{next(self.fresh)}{self.rng.choice(['', ' é-'])}")
        return path

    def promote_column(self):
        path, column = self.pick(lambda column: promoted(column["type"]))
        if path:
            self.table.promoteColumn(".".join(path), promoted(column["type"]))
        return path

    def add_partition_field(self):
        path, column = self.rng.choice(self.columns(lambda column: is_comparable(column["type"])))
        transform = "bucket[2]" if path == ("id",) else self.rng.choice(transforms(column["type"]))
        self.partitioned_by.add(column["id"])
        self.table.addPartitionField(f"p{next(self.fresh)}", ".".join(path), transform)
        return f"{transform} of {path} {column['type']}"

    def drop_partition_field(self):
        return self.table.dropPartitionField()

    def switch_branch(self):
        self.branch = "side" if self.branch == "main" else "main"
        self.table.ensureBranch(self.branch)
        return self.branch

    def tag_and_roll_back(self):
        self.branch = "main"
        self.table.tagAndRollBack(f"tag{next(self.fresh)}")

    def observe(self):
        """Reads each snapshot while it is new. scanfleet reads it later, through the last metadata file."""
        for snapshot in json.loads(self.table.snapshots()):
            if snapshot not in self.seen:
                self.seen.add(snapshot)
                self.view({"snapshot": snapshot}, snapshot, self.schema())
        head = {"snapshot": self.table.head(self.branch)}
        live = next((view["model"].get("rows", []) for view in self.views if view["select"] == head), [])
        # Files have random names, which must not steer the history.
        self.live = sorted(live, key=lambda row: json.dumps([row[name] for name in row if not name.startswith("_")]))

    def finish(self):
        if self.seen:
            self.view({}, self.table.head("main"), self.schema())
        for name, (snapshot, schema) in json.loads(self.table.refs()).items():
            self.view({"ref": name}, snapshot, schema)

    def view(self, select, snapshot, table_schema):
        schema = struct_of(*table_schema["fields"], *POSITION, *(LINEAGE if self.version == 3 else []))
        features = json.loads(self.table.features(snapshot, table_schema["schema-id"]))
        view = {"select": select, "schema": schema, "features": features, "queries": []}
        for reader, read in (("model", self.table.readWithModel), ("java", self.table.readWithGenericReader)):
            try:
                view[reader] = {"rows": json.loads(read(snapshot, table_schema["schema-id"]))}
            except JAVA_ERRORS as error:
                view[reader] = {"error": first_line(error)}
        self.views.append(view | self.other_answers(select, schema))

    def other_answers(self, select, schema):
        return {}


class SparkHistory(JavaHistory):
    """Written by Spark and the Java library in turn, and read by both."""

    LENGTH = 11
    V2_TYPES = tuple(PRIMITIVES)
    V3_TYPES = (*PRIMITIVES, "variant", "unknown")

    def weights(self):
        statements = {self.insert: 1, self.delete: 3, self.update: 2, self.merge: 2}
        return super().weights() | statements | {self.append: 1, self.compact: 1, self.compact_deletes: 0.5}

    def target(self):
        return f"iceberg.{self.name}" + ("" if self.branch == "main" else f".branch_{self.branch}")

    def compact(self):
        options = f"'rewrite-all', 'true', 'use-starting-sequence-number', '{self.rng.choice(['true', 'false'])}'"
        where = self.rng.choice(["id >= 0", "id < 10"])
        call = f"rewrite_data_files(table => '{self.name}', where => '{where}', options => map({options}))"
        return self.run(f"CALL iceberg.system.{call}")

    def compact_deletes(self):
        call = f"rewrite_position_delete_files(table => '{self.name}', options => map('rewrite-all', 'true'))"
        return self.run(f"CALL iceberg.system.{call}")

    def other_answers(self, select, schema):
        version = "".join(f" VERSION AS OF {value!r}" for value in select.values())
        answers = self.spark_answers(f"iceberg.{self.name}{version}", schema)
        if not select and self.table.specCount() > 1:
            # Only at the end, since the type of _partition grows with each spec. _deleted brings back deleted rows.
            columns = [*answers["spark"]["columns"], "_partition", "_deleted"]
            answers["flagged"] = self.ask_spark(f"iceberg.{self.name}", {"columns": columns, "filter": None})
        return answers
