"""What the Iceberg and Delta histories share: Spark's statements, and the record of steps and answers."""

import json
import random

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from interop.reference import rows
from interop.reference.filters import random_filter, to_sql
from interop.reference.values import field, quoted, random_type, random_value, spark_literal, struct_of

JAVA_ERRORS = (Py4JJavaError, PySparkException)
KEYS = 40


def first_line(error):
    if not isinstance(error, Py4JJavaError):
        return str(error).strip().splitlines()[0][:400]
    cause = error.java_exception
    while cause.getCause() is not None:
        cause = cause.getCause()
    return cause.toString().splitlines()[0][:400]


def random_query(rng, schema, live):
    names = [column["name"] for column in schema["fields"]]
    columns = rng.sample(names, rng.randint(1, min(4, len(names))))
    return {"columns": columns, "filter": random_filter(rng, schema, live) if rng.random() < 0.85 else None}


class History:
    """Writes the table `warehouse/name`, and beside it `name.json` with what the reference readers returned.

    The name is the seed. A subclass gives `create`, `plan`, `schema`, `target`, `observe` and `finish`.
    """

    def __init__(self, spark, warehouse, name):
        self.spark, self.name, self.directory = spark, name, warehouse / name
        self.rng = random.Random(name)
        self.steps, self.views, self.live = [], [], []

    def write(self):
        self.create()
        for step in self.plan():
            entry = {"step": step.__name__}
            self.steps.append(entry)
            try:
                entry["detail"] = step()
            except JAVA_ERRORS as error:
                # Random steps meet the writers' own limits and bugs. The table stays valid, so the history goes on.
                entry["refused"] = first_line(error)
            self.observe()
        self.finish()
        record = {"table": str(self.directory), "steps": self.steps, "views": self.views}
        path = self.directory.with_suffix(".json")
        path.write_text(json.dumps(record))
        return path

    def random_schema(self, primitives):
        rng = self.rng
        others = [field(f"c{index}", random_type(rng, primitives)) for index in range(rng.randint(3, 6))]
        nested = struct_of(field("k", "int"), field("v", random_type(rng, primitives, depth=1)))
        return struct_of(field("id", "int", required=True), field("n", "int"), field("s", nested), *others)

    def random_rows(self, count):
        schema = self.schema()
        keys = sorted(self.rng.sample(range(KEYS), count))
        return [random_value(self.rng, schema, required=True) | {"id": key} for key in keys]

    def source(self, count):
        columns = self.schema()["fields"]
        literals = ([spark_literal(row[c["name"]], c["type"]) for c in columns] for row in self.random_rows(count))
        tuples = ", ".join(f"({', '.join(row)})" for row in literals)
        return f"SELECT * FROM VALUES {tuples} AS source({', '.join(quoted([c['name']]) for c in columns)})"

    def condition(self):
        """Keeps to a part of the rows, so that files get deletes and are not just dropped."""
        part = f"id % {self.rng.randint(3, 4)} = {self.rng.randrange(3)}"
        if self.rng.random() < 0.7:
            return part
        return f"{part} AND ({to_sql(random_filter(self.rng, self.schema(), []), spark_literal)})"

    def run(self, statement):
        self.spark.sql(statement)
        return statement[:300]

    def insert(self):
        return self.run(f"INSERT INTO {self.target()} {self.source(self.rng.randint(8, 16))}")

    def delete(self):
        return self.run(f"DELETE FROM {self.target()} WHERE {self.condition()}")

    def update(self):
        column = self.rng.choice([column for column in self.schema()["fields"] if column["name"] != "id"])
        value = spark_literal(random_value(self.rng, column["type"]), column["type"])
        return self.run(f"UPDATE {self.target()} SET `{column['name']}` = {value} WHERE {self.condition()}")

    def merge(self):
        return self.run(
            f"MERGE INTO {self.target()} t USING ({self.source(8)}) u ON t.id = u.id "
            "WHEN MATCHED AND u.id % 3 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        )

    def ask_spark(self, relation, query):
        """The query with Spark's `rows`, or with its `error`."""
        where = f" WHERE {to_sql(query['filter'], spark_literal)}" if query["filter"] else ""
        sql = f"SELECT {', '.join(quoted([name]) for name in query['columns'])} FROM {relation}{where}"
        try:
            # toArrow() casts these batches, which fails on a variant under a null struct.
            batches = self.spark.sql(sql)._collect_as_arrow()
            return query | {"rows": [row for batch in batches for row in rows.from_arrow(batch)]}
        except JAVA_ERRORS as error:
            return query | {"error": first_line(error)}

    def spark_answers(self, relation, schema):
        """A full scan, and then a random query."""
        full = self.ask_spark(relation, {"columns": [column["name"] for column in schema["fields"]], "filter": None})
        # Its own generator, so that the history does not depend on which rows came back or in what order.
        rng = random.Random(f"{self.name} {len(self.views)}")
        query = self.ask_spark(relation, random_query(rng, schema, full.get("rows", [])))
        return {"spark": full, "queries": [query]}
