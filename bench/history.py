"""What a history costs a batch, and what a question about one moment costs, on two engines.

Each item starts with one version, or with ten that lie a day apart.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from statistics import median
from typing import Any

import duckdb

from bench import postgres_tables, tables
from bench.bed import Bed, Variables
from bench.contenders import Product
from bench.function import Function
from bench.invocations import race
from bench.report import Result, Target
from bench.workload import TABLE, Workload, item_json, key

CONFIG = {"DYNAMERGE_CONFIG": f"[tables.{TABLE}]\nhistory = true\n"}
LONG = 10
MOMENT = "TIMESTAMP '2023-11-10 00:00:00'"


def fill_sql(versions: int, key_columns: str) -> str:
    """Returns SQL that fills the history with each row's current version and earlier ones."""
    values = f"{key_columns}, amount, email, note, paid, revision, shipping, status"
    at = "_skippr_changed_at - age * INTERVAL '1 day'"
    return f"""
        DELETE FROM _skippr_history_{TABLE};
        INSERT INTO _skippr_history_{TABLE} ({values}, _skippr_order_token, _skippr_changed_at,
            _skippr_loaded_at, _skippr_seen_at, _skippr_deleted, _skippr_expired, _skippr_stream,
            _skippr_digest)
        SELECT {values},
            CAST(1700000000 - age * 86400 AS text) || '000000' || repeat('0', 38) || (99 - age),
            {at}, {at}, {at}, false, false, 2, 2 + age
        FROM generate_series(0, {versions - 1}) AS ages (age), {TABLE} ORDER BY age DESC"""


class ShortHistory(Product):
    versions = 1

    def __init__(self, bed: Bed, rows: int, age_days: int = 0) -> None:
        self.bed, self.file = bed, tables.create(bed, rows, CONFIG, age_days)
        with duckdb.connect(self.file) as database:
            database.execute(fill_sql(self.versions, "pk, sk"))


class LongHistory(ShortHistory):
    versions = LONG


def on_duckdb(bed: Bed) -> Iterator[Result]:
    rows = bed.table_rows
    ms = race(bed, [Product, ShortHistory, LongHistory], rows, bed.batch_records, turns=6, timed=4)
    yield from batches("DuckDB", rows, ms[Product], ms[ShortHistory], ms[LongHistory])
    file = LongHistory(bed, rows).file
    yield settle(bed, "DuckDB", tables.destination(file))
    with duckdb.connect(file) as database:
        yield from questions("DuckDB", rows, lambda sql: database.execute(sql).fetchall())


def on_postgres(bed: Bed) -> Iterator[Result]:
    rows = bed.table_rows
    workload = Workload(rows)
    with ExitStack() as stack:
        schemas = [
            stack.enter_context(postgres_tables.loaded(bed, config))
            for config in ({}, CONFIG, CONFIG)
        ]
        for schema, versions in zip(schemas[1:], (1, LONG), strict=True):
            schema.run(fill_sql(versions, "pk, sk, _skippr_row_key"))
            settled = settle(bed, "PostgreSQL", schema.variables)
            schema.run(f"VACUUM ANALYZE _skippr_history_{TABLE}")
        asked = [settled, *questions("PostgreSQL", rows, schemas[-1].run)]
        samples: dict[Function, list[float]] = {
            stack.enter_context(Function(bed, schema.variables)): [] for schema in schemas
        }
        for turn in range(1 + bed.size(24, quick=2)):
            event = workload.event(bed.batch_records)
            for function in reversed(samples) if turn % 2 else samples:
                samples[function].append(function.invoke(event))
        for schema in schemas:
            schema.check("the function", workload.contents())
    none, short, long = (1000 * median(seconds[1:]) for seconds in samples.values())
    yield from batches("PostgreSQL", rows, none, short, long)
    yield from asked


def batches(engine: str, rows: int, none: float, short: float, long: float) -> Iterator[Result]:
    yield Result(
        f"{engine}: a batch with history, and without", "ms", short, none, Target(high=1.5)
    )
    name = f"{engine}: a batch on {LONG * rows:,} versions, and on {rows:,}"
    yield Result(name, "ms", long, short, Target(high=1.1))


def settle(bed: Bed, engine: str, variables: Variables) -> Result:
    seconds = bed.cli(variables, "merge").seconds
    return Result(f"{engine}: settling {LONG * bed.table_rows:,} versions", "s", seconds)


def questions(engine: str, rows: int, run: Callable[[str], list[Any]]) -> Iterator[Result]:
    """Times each query against a plain table of the same versions."""

    def timed(select: str, expected: int) -> float:
        start = time.perf_counter()
        if (count := run(select)[0][0]) != expected:
            raise RuntimeError(f"{engine} found {count} versions at that moment, not {expected}")
        return time.perf_counter() - start

    run(f"CREATE TABLE plain AS SELECT * FROM {TABLE}_history")
    run("CHECKPOINT" if engine == "DuckDB" else "VACUUM ANALYZE plain")
    is_current = (
        f"_skippr_valid_from <= {MOMENT} "
        f"AND (_skippr_valid_to > {MOMENT} OR _skippr_valid_to IS NULL)"
    )
    one_item = "pk = '{}' AND sk = '{}'".format(*key(rows // 2))
    for name, choice, expected, target in (
        ("one item", one_item, 1, None),
        ("every item", "true", rows, Target(high=3)),
    ):
        select = (
            f"SELECT count(*), max(status), sum(amount) FROM {{}} WHERE {choice} AND {is_current}"
        )
        pairs = [
            [timed(select.format(table), expected) for table in (f"{TABLE}_history", "plain")]
            for _ in range(5)
        ]
        ours, plain = (1000 * median(seconds) for seconds in zip(*pairs, strict=True))
        title = f"{engine}: {name} at one moment, of {LONG * rows:,} versions, and in a plain table"
        yield Result(title, "ms", ours, plain, target)


def backfills(bed: Bed) -> Iterator[Result]:
    """Between two backfills, a tenth of the items change."""
    folder, items = bed.scratch(), bed.table_rows // 10
    file, scan = folder / "bench.duckdb", folder / "items.jsonl"
    config = f"{CONFIG['DYNAMERGE_CONFIG']}keys = ['pk', 'sk']"
    variables = tables.destination(file) | {"DYNAMERGE_CONFIG": config}
    for turn in range(5):
        lines = (f'{{"Item":{item_json(n, 0 if n % 10 else turn)}}}\n' for n in range(items))
        scan.write_text("".join(lines))
        as_of = f"2023-11-{10 + 2 * turn}T00:00:00Z"
        bed.cli(variables, "backfill", TABLE, "--from-files", scan, "--as-of", as_of)
    with duckdb.connect(file) as database:
        stored, versions = (
            database.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0]
            for table in (f"_skippr_history_{TABLE}", f"{TABLE}_history")
        )
    measure = "Rows stored after five backfills, against versions"
    yield Result(measure, "rows", stored, versions, Target(high=1.1))
