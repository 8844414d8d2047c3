"""Iceberg tables in a local folder: merges, a first backfill, and how quick a table stays."""

import os
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import duckdb
import pyarrow
from pyiceberg.catalog.sql import SqlCatalog

from bench import exports
from bench.bed import Bed, Run, Variables, one_core, peak_bytes
from bench.exports import timed
from bench.function import Function
from bench.report import MB, Result, Target
from bench.workload import TABLE, Contents, Workload, rows_sql
from testbed.duckdb_iceberg import connect

FUNCTION_MB = 1769
SCAN = "SELECT max(COLUMNS(*)) FROM iceberg_scan(?)"


class Lake:
    """A folder with a table that `backfill` has loaded."""

    def __init__(self, bed: Bed, rows: int) -> None:
        self.bed, self.folder, self.workload = bed, bed.scratch(), Workload(rows)
        self.table = str(self.folder / TABLE)
        self.variables: Variables = {"DYNAMERGE_DESTINATION": f"iceberg:{self.folder}"}
        self.load: Run = exports.backfill(bed, self.variables, rows)
        self.check(Contents(rows, rows))

    def check(self, expected: Contents) -> None:
        query = "SELECT count(*), sum(revision)::HUGEINT FROM iceberg_scan(?)"
        expected.check("Iceberg", *connect().execute(query, [self.table]).fetchall()[0])

    def merge(self, merges: int, records: int) -> tuple[list[float], int]:
        """Returns each merge's seconds, and the function's peak memory."""
        with Function(self.bed, self.variables | exports.CONFIG) as function:
            events = (self.workload.event(records, int(time.time())) for _ in range(merges))
            result = list(map(function.invoke, events)), peak_bytes(function.process.pid)
        self.check(self.workload.contents(first_revision=1))
        return result


def merges(bed: Bed) -> Iterator[Result]:
    """The function has one core, as at 1,769 MB. Its first merge only warms up."""
    rows, records = 10 * bed.table_rows, 10 * bed.batch_records
    seconds, loads = [], []
    for count in rows, 10 * rows:
        lake = Lake(bed, count)
        with one_core():
            times, peak = lake.merge(6, records)
        seconds.append(median(times[1:]))
        loads.append(lake.load)
        shutil.rmtree(lake.folder)
    measure = f"Iceberg: a merge of {records:,} changes into"
    theirs = upsert(bed, rows, records)
    yield Result(
        f"{measure} {rows:,} rows, against pyiceberg", "s", seconds[0], theirs, Target(low=10), True
    )
    measure = f"{measure} {10 * rows:,} rows"
    yield Result(f"{measure}, against {rows:,}", "s", seconds[1], seconds[0], Target(high=10))
    yield Result(f"{measure}: peak memory", "MB", peak / MB, None, Target(high=FUNCTION_MB))
    measure = f"{10 * rows:,} items into Iceberg, against {rows:,}"
    yield Result(f"{measure}: time", "s", loads[1].seconds, loads[0].seconds)
    yield Result(
        f"{measure}: peak memory", "MB", loads[1].peak_bytes / MB, loads[0].peak_bytes / MB
    )


def upsert(bed: Bed, rows: int, records: int) -> float:
    """pyiceberg gets typed rows and every core. It joins on the one column that is unique here,
    since its filter for a key of two columns has a term for each row."""
    folder = bed.scratch()
    catalog = SqlCatalog("bench", uri=f"sqlite:///{folder}/catalog", warehouse=f"file://{folder}")
    catalog.create_namespace("bench")
    database = duckdb.connect()
    database.execute(f"CREATE TABLE items AS {rows_sql(rows)}")

    def rows_of(query: str) -> pyarrow.Table:
        return database.execute(query).to_arrow_table()

    table = catalog.create_table(f"bench.{TABLE}", rows_of("FROM items LIMIT 0").schema)
    table.append(rows_of("FROM items"))
    seconds = []
    for turn in range(1, 4):
        sample = f"USING SAMPLE reservoir({records} ROWS) REPEATABLE ({turn})"
        changes = rows_of(f"SELECT * REPLACE ({turn} AS revision) FROM items {sample}")
        start = time.perf_counter()
        updated = table.upsert(changes, join_cols=["sk"]).rows_updated
        seconds.append(time.perf_counter() - start)
        if updated != records:
            raise RuntimeError(f"pyiceberg updated {updated} rows, not {records}")
    shutil.rmtree(folder)
    return median(seconds)


def backfill(bed: Bed) -> Iterator[Result]:
    count, ours, theirs = exports.items(bed), [], []
    files = [str(file) for file in sorted(exports.export(bed, count, 0).glob("data/*"))]

    def read_json(file: Path) -> None:
        query = f"COPY ({exports.READ_JSON}) TO '{file}' (FORMAT parquet, COMPRESSION zstd)"
        duckdb.connect().execute(query, [files])

    for _ in range(exports.TURNS):
        ours.append(Lake(bed, count).load.seconds)
        file = bed.scratch() / "rows.parquet"
        theirs.append(timed(partial(read_json, file)))
        totals = duckdb.execute(f"SELECT count(*), sum(revision)::HUGEINT FROM '{file}'")
        Contents(count, count).check("read_json", *totals.fetchall()[0])
    measure = "The export into Iceberg, against read_json into Parquet"
    yield Result(measure, "s", median(ours), median(theirs), Target(high=1.3))


def wear(bed: Bed) -> Iterator[Result]:
    """`migrate --rename` makes the fresh copy, with the same rows in one file."""
    lake, merges = Lake(bed, bed.table_rows), bed.size(1_000, quick=5)
    lake.merge(merges, bed.batch_records)
    kept = lake.folder.with_name(f"{lake.folder.name}-worn")
    shutil.copytree(lake.table, kept, copy_function=os.link)
    renamed = {name: f"{text}target = 'fresh'" for name, text in exports.CONFIG.items()}
    bed.cli(lake.variables | renamed, "migrate", TABLE, "--rename", "--yes")
    kept.rename(lake.table)
    database, times = connect(), dict[str, list[float]]()

    def scan(table: str) -> None:
        database.execute(SCAN, [table]).fetchall()

    for _ in range(9):
        for table in lake.table, str(lake.folder / "fresh"):
            times.setdefault(table, []).append(timed(partial(scan, table)))
    worn, fresh = (1000 * median(seconds) for seconds in times.values())
    measure = f"Iceberg: a full scan after {merges:,} merges, against a fresh copy"
    yield Result(measure, "ms", worn, fresh, Target(high=1.5))
