"""Seeded random tables and filters."""

import operator
from datetime import timedelta
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from testkit import DeltaTable, IcebergTable, orders
from testkit.iceberg_model import EQUALITY_DELETES
from testkit.rows import FIRST_ORDER_AT, REGIONS

IDS = 300
STEPS = 14
SPECS = [[], ["region"], ["bucket[3](id)"], ["hour(placed_at)"], ["truncate[100](id)", "truncate[1](region)"]]
COMPARISONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class History:
    """Applies random operations that both formats have."""

    def __init__(self, random, table):
        self.random, self.table, self.revision = random, table, 0

    def run(self, *more_steps):
        self.append()
        steps = [self.append, self.delete, self.delete, self.compact, self.overwrite, *more_steps]
        for _ in range(STEPS):
            self.random.choice(steps if self.table.files() else [self.append])()
        return self.table

    def rows(self):
        """Ids from a narrow range, so that bounds can prune."""
        start, self.revision = self.random.randrange(IDS - 100), self.revision + 1
        return orders(sorted(self.random.sample(range(start, start + 100), self.random.randint(1, 80))), self.revision)

    def layout(self):
        return {"row_group_size": self.random.choice([7, 30, None]), "page_rows": self.random.choice([3, None])}

    def some_files(self):
        files = self.table.files()
        return self.random.sample(files, self.random.randint(1, min(len(files), 4)))

    def some_positions(self):
        sizes = {file: len(file.rows) for file in self.some_files()}
        return {file: self.random.sample(range(size), self.random.randint(1, size)) for file, size in sizes.items()}

    def append(self):
        self.table.append(self.rows(), **self.layout())

    def compact(self):
        self.table.compact(self.some_files())

    def overwrite(self):
        self.table.commit(*self.table.data_files(self.rows()), remove=self.some_files()[:1])


class DeltaHistory(History):
    def delete(self):
        self.table.delete(self.some_positions(), self.random.choice("uip"))

    def restore(self):
        (file, *_) = self.some_files()
        if self.table.versions[-1][file].vector:
            self.table.commit(file, remove=[file], operation="RESTORE")


class IcebergHistory(History):
    def rows(self):
        rows = super().rows()
        if "grade" not in self.table.schema.names:
            return rows
        return rows.append_column("grade", [[self.random.choice([None, 1, 2, 3]) for _ in range(len(rows))]])

    def layout(self):
        return {"format": "avro"} if self.random.random() < 0.15 else super().layout()

    def delete(self):
        self.table.delete(self.some_positions(), **self.layout())

    def upsert(self):
        self.table.upsert(self.rows(), self.random.choice([["id"], ["region", "id"]]), **self.layout())

    def delete_keys(self):
        rows = self.rows().slice(0, 10)
        keys = self.random.choice([["id"], ["note"], [rows.column_names[-1], "region"]])
        beside = self.random.choice([None, *self.some_files()])
        self.table.commit(self.table.equality_deletes(rows.slice(0, 10 if keys == ["id"] else 2), keys, beside))

    def take_back_keys(self):
        if files := self.table.files(EQUALITY_DELETES):
            self.table.commit(remove=[self.random.choice(files)], operation="overwrite")

    def evolve_schema(self):
        if "grade" not in self.table.schema.names:
            self.table.add_column("grade", pa.int32(), self.random.choice([None, 2]))
        elif self.table.schema.field("grade").type == pa.int32():
            self.table.promote_column("grade", pa.int64())
        else:
            self.table.drop_column("grade")
        self.append()

    def evolve_spec(self):
        self.table.partition_by(*self.random.choice(SPECS))

    def upgrade(self):
        self.table.upgrade(3)
        self.append()


def random_iceberg(path, random):
    table = IcebergTable(path, version=random.choice([2, 2, 3]), partition_by=random.choice(SPECS))
    history = IcebergHistory(random, table)
    deletes = [history.upsert, history.upsert, history.delete_keys, history.delete_keys, history.take_back_keys]
    return history.run(*deletes, history.evolve_schema, history.evolve_schema, history.evolve_spec, history.upgrade)


def random_delta(path, random):
    table = DeltaTable(path, partition_by=random.choice([[], ["region"]]), column_mapping=random.random() < 0.5)
    history = DeltaHistory(random, table)
    return history.run(history.restore, table.checkpoint)


def random_filter(random, depth=2):
    """The same condition as SQL and as a pyarrow expression."""
    if depth == 0 or random.random() < 0.3:
        return _random_test(random)
    (left_sql, left), (right_sql, right) = (random_filter(random, depth - 1) for _ in range(2))
    return random.choice(
        [
            (f"({left_sql} AND {right_sql})", left & right),
            (f"({left_sql} OR {right_sql})", left | right),
            (f"NOT ({left_sql})", ~left),
        ]
    )


def _random_test(random):
    values = {
        "id": lambda: random.randrange(IDS),
        "_pos": lambda: random.randrange(40),
        "region": lambda: random.choice([*REGIONS, "f"]),
        "amount": lambda: random.randrange(10_000) / 100,
        "placed_at": lambda: FIRST_ORDER_AT + timedelta(minutes=random.randrange(0, IDS, 30)),
        "note": lambda: f"order {random.randrange(30)}",
    }
    name = random.choice(list(values))
    column, few = pc.field(name), [values[name]() for _ in range(3)]
    symbol, literals = random.choice(list(COMPARISONS)), [f"'{value}'" for value in few]
    tests = [
        (f"{name} {symbol} {literals[0]}", COMPARISONS[symbol](column, few[0])),
        (f"{name} IN ({', '.join(literals)})", reduce(operator.or_, (column == value for value in few))),
        (f"{name} BETWEEN {literals[0]} AND {literals[1]}", (column >= few[0]) & (column <= few[1])),
    ]
    if name == "note":
        tests += [("note IS NULL", column.is_null()), (f"note LIKE '{few[0]}%'", pc.starts_with(column, few[0]))]
    return random.choice(tests)
