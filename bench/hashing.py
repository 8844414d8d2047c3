"""What `hash_parts` costs a batch, on two engines. The partition key of every item is hashed."""

import hmac
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median

import duckdb

from bench import postgres_tables, tables
from bench.bed import Bed
from bench.contenders import Product
from bench.function import Function
from bench.invocations import race
from bench.report import Result, Target
from bench.workload import TABLE, Workload, key

HASH_KEY = "a key that only benchmarks use"
CONFIG = {
    "DYNAMERGE_CONFIG": f"[tables.{TABLE}]\nhash_parts.pk = 'CUSTOMER#${{customer}}'\n"
    # The first order has the number of its customer, which looks like a copy.
    "public = ['sk']\n",
    "DYNAMERGE_HASH_KEY": HASH_KEY,
}


def keys_csv(rows: int) -> str:
    """Returns each partition key with its stored form. Five items share one."""

    def line(clear: str) -> str:
        label, customer = clear.split("#")
        digest = hmac.digest(HASH_KEY.encode(), customer.encode(), "sha256")
        return f"{clear},{label}#{digest.hex()}\n"

    return "".join(line(key(number)[0]) for number in range(0, rows, 5))


class Hashed(Product):
    variables = CONFIG

    def __init__(self, bed: Bed, rows: int, age_days: int = 0) -> None:
        self.bed, self.file = bed, tables.create(bed, rows, CONFIG, age_days)
        keys = bed.scratch() / "keys.csv"
        keys.write_text(keys_csv(rows))
        with duckdb.connect(self.file) as database:
            database.execute(
                f"""CREATE TEMP TABLE hashed AS
                    SELECT t.* REPLACE (k.stored AS pk) FROM {TABLE} AS t
                    JOIN read_csv('{keys}', header = false, names = ['clear', 'stored']) AS k
                    ON t.pk = k.clear ORDER BY sk;
                DELETE FROM {TABLE}; CHECKPOINT; INSERT INTO {TABLE} FROM hashed"""
            )


def on_duckdb(bed: Bed) -> Iterator[Result]:
    ms = race(bed, [Product, Hashed], bed.table_rows, bed.batch_records, turns=8, timed=4)
    yield result("DuckDB", ms[Hashed], ms[Product])


def on_postgres(bed: Bed) -> Iterator[Result]:
    workload, keys = Workload(bed.table_rows), bed.scratch() / "keys.csv"
    keys.write_text(keys_csv(bed.table_rows))
    with ExitStack() as stack:
        plain, hashed = (stack.enter_context(postgres_tables.loaded(bed, c)) for c in ({}, CONFIG))
        hashed.run("CREATE TEMP TABLE keys (clear text, stored text)")
        with keys.open() as file:
            hashed.cursor.copy_expert("COPY keys FROM STDIN (FORMAT csv)", file)
        hashed.run(
            f"""UPDATE {TABLE} SET pk = stored,
            _skippr_row_key = {postgres_tables.row_key_sql("stored")} FROM keys WHERE pk = clear"""
        )
        # Both tables are rewritten, so that neither has more free space than the other.
        for schema in plain, hashed:
            schema.run(f"VACUUM FULL ANALYZE {TABLE}")
        samples: dict[Function, list[float]] = {
            stack.enter_context(Function(bed, plain.variables)): [],
            stack.enter_context(Function(bed, hashed.variables | CONFIG)): [],
        }
        for turn in range(1 + bed.size(32, quick=2)):
            event = workload.event(bed.batch_records)
            for function in reversed(samples) if turn % 2 else samples:
                samples[function].append(function.invoke(event))
        for schema in plain, hashed:
            schema.check("the function", workload.contents())
    without, with_parts = (1000 * median(seconds[1:]) for seconds in samples.values())
    yield result("PostgreSQL", with_parts, without)


def result(engine: str, with_parts: float, without: float) -> Result:
    name = f"{engine}: a batch with hash_parts, and without"
    return Result(name, "ms", with_parts, without, Target(high=1.1))
