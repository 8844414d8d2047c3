"""A warm invocation on PostgreSQL, beside other ways to apply the same events to the same rows."""

import csv
import io
import json
import time
from collections.abc import Callable, Iterator
from statistics import median

from bench import postgres_tables
from bench.bed import Bed
from bench.contenders import decode, dlt_module, merge_with_dlt
from bench.function import Function
from bench.postgres_tables import COLUMNS, Schema
from bench.report import Result, Target
from bench.workload import TABLE, Workload

# Takes an event, and gives the seconds that it needed.
Contender = Callable[[bytes], float]

NAMES = COLUMNS.split(", ")
ASSIGNMENTS = ", ".join(f"{name} = excluded.{name}" for name in [*NAMES[2:], "_skippr_loaded_at"])
UNGUARDED_SQL = f"""
    DELETE FROM floor AS t USING staged AS s WHERE s.deleted AND t.pk = s.pk AND t.sk = s.sk;
    INSERT INTO floor SELECT {COLUMNS}, now() FROM staged WHERE NOT deleted
        ON CONFLICT (pk, sk) DO UPDATE SET {ASSIGNMENTS};
    COMMIT"""


def against_alternatives(bed: Bed) -> Iterator[Result]:
    workload = Workload(bed.table_rows)
    with postgres_tables.loaded(bed) as schema, Function(bed, schema.variables) as function:
        contenders = {TABLE: function.invoke, "floor": floor(schema), "by_dlt": by_dlt(bed, schema)}
        samples: dict[str, list[float]] = {table: [] for table in contenders}
        for turn in range(1 + bed.size(24, quick=2)):
            event = workload.event(bed.batch_records)
            for table in reversed(contenders) if turn % 2 else contenders:
                samples[table].append(contenders[table](event))
        for table in contenders:
            schema.check(table, workload.contents(), table)
    ours, bare, dlt = (1000 * median(seconds[1:]) for seconds in samples.values())
    yield Result("PostgreSQL: a batch, against the floor", "ms", ours, bare, Target(high=1.5))
    yield Result(
        "PostgreSQL: a batch, against dlt", "ms", ours, dlt, Target(low=5), is_speedup=True
    )


def floor(schema: Schema) -> Contender:
    """COPY of rows that are CSV already, then an unguarded DELETE and INSERT … ON CONFLICT."""
    schema.run(
        f"""CREATE TABLE floor AS SELECT {COLUMNS}, _skippr_loaded_at FROM {TABLE};
        ALTER TABLE floor ADD PRIMARY KEY (pk, sk);
        CREATE TEMP TABLE staged ON COMMIT DELETE ROWS AS
            SELECT {COLUMNS}, false AS deleted FROM floor WITH NO DATA"""
    )
    schema.run("VACUUM ANALYZE floor")

    def apply(event: bytes) -> float:
        text = io.StringIO()
        for row in decode(event):
            row["shipping"] = json.dumps(row["shipping"]) if "shipping" in row else None
            csv.writer(text).writerow([row.get(name) for name in [*NAMES, "deleted"]])
        text.seek(0)
        start = time.perf_counter()
        schema.run("BEGIN")
        schema.cursor.copy_expert("COPY staged FROM STDIN (FORMAT csv)", text, size=1 << 20)
        schema.run(UNGUARDED_SQL)
        return time.perf_counter() - start

    return apply


def by_dlt(bed: Bed, schema: Schema) -> Contender:
    """dlt's default merge, into a table that has an index on the key, which dlt would not make."""
    dlt = dlt_module(bed.scratch())
    destination = dlt.destinations.postgres(schema.login)
    pipeline = dlt.pipeline("postgres", destination=destination, dataset_name=schema.name)

    def apply(event: bytes) -> float:
        start = time.perf_counter()
        merge_with_dlt(pipeline, event, "by_dlt")
        return time.perf_counter() - start

    apply(Workload(1).event(1))
    schema.run(
        f"""TRUNCATE by_dlt;
        INSERT INTO by_dlt ({COLUMNS}, deleted, _dlt_load_id, _dlt_id)
            SELECT {COLUMNS}, false, '0', sk FROM {TABLE};
        CREATE INDEX ON by_dlt (pk, sk)"""
    )
    schema.run("VACUUM ANALYZE by_dlt")
    return apply
