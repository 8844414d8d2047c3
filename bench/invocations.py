"""A warm invocation on DuckDB, beside other ways to apply the same events to the same table."""

import shutil
from collections.abc import Iterator
from statistics import median

from bench import tables
from bench.bed import Bed
from bench.contenders import Contender, Dlt, Floor, Product, PythonHandler
from bench.report import Result, Target
from bench.workload import Workload

Kind = type[Contender]


def against_alternatives(bed: Bed) -> Iterator[Result]:
    """A hot table's rows are as recent as the batch, and a cold one's are a month older."""
    kinds: list[Kind] = [Product, Floor, PythonHandler, Dlt]
    for table, age_days in ("cold", 30), ("hot", 0):
        ms = race(bed, kinds, bed.table_rows, bed.batch_records, 6, 4, age_days)
        ours, name = ms[Product], f"DuckDB, {table}: a batch, against"
        yield Result(f"{name} the floor", "ms", ours, ms[Floor], Target(high=1.5))
        yield Result(f"{name} a Python handler", "ms", ours, ms[PythonHandler], is_speedup=True)
        yield Result(f"{name} dlt", "ms", ours, ms[Dlt], Target(low=12), is_speedup=True)


def batch_sizes(bed: Bed) -> Iterator[Result]:
    for records, timed in (1, 8), (100, 8), (bed.size(10_000, quick=200), 3):
        ms = race(bed, [Product, Floor], bed.table_rows, records, turns=4, timed=timed)
        measure = f"DuckDB, hot: a batch of {records:,}, against the floor"
        yield Result(measure, "ms", ms[Product], ms[Floor])


def large_table(bed: Bed) -> Iterator[Result]:
    rows = 10 * bed.table_rows
    ms = race(bed, [Product, Floor], rows, bed.batch_records, turns=2, timed=3)
    measure = f"DuckDB, hot: a batch on {rows:,} rows, against the floor"
    yield Result(measure, "ms", ms[Product], ms[Floor])


def race(
    bed: Bed, kinds: list[Kind], rows: int, records: int, turns: int, timed: int, age_days: int = 0
) -> dict[Kind, float]:
    """Median milliseconds per event.

    The contenders alternate by turns of several events, since the function lets go of the file
    after a second of idleness. The first event of a turn only warms up.
    """
    workload = Workload(rows)
    samples: dict[Contender, list[float]] = {kind(bed, rows, age_days): [] for kind in kinds}
    for turn in range(bed.size(turns, quick=2)):
        events = [workload.event(records) for _ in range(1 + bed.size(timed, quick=1))]
        for contender in reversed(samples) if turn % 2 else samples:
            samples[contender].extend(contender.take_turn(events)[1:])
    for contender in samples:
        tables.check(type(contender).__name__, contender.file, workload.contents(), contender.table)
        shutil.rmtree(contender.file.parent)
    return {type(contender): 1000 * median(seconds) for contender, seconds in samples.items()}
