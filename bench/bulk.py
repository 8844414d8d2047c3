"""`apply` of many records into DuckDB."""

import shutil
from collections.abc import Iterator

from bench import tables
from bench.bed import Bed, Run
from bench.report import MB, Result, Target
from bench.workload import Workload

# The ratios allowed for ten times the records. Both leave room for noise and the table's growth.
LINEAR = Target(high=12)
FLAT = Target(high=1.5)


def apply_scaling(bed: Bed) -> Iterator[Result]:
    """The large run is made once, between two small ones."""
    few = bed.size(50, quick=2) * bed.batch_records
    before, large, after = (apply(bed, records) for records in (few, 10 * few, few))
    measure = f"`apply` of {10 * few:,} records, against {few:,}"
    seconds = (before.seconds + after.seconds) / 2
    peak = (before.peak_bytes + after.peak_bytes) / 2
    yield Result(f"{measure}: time", "s", large.seconds, seconds, LINEAR)
    yield Result(f"{measure}: peak memory", "MB", large.peak_bytes / MB, peak / MB, FLAT)


def apply(bed: Bed, records: int) -> Run:
    file, workload = tables.copy(bed, bed.table_rows), Workload(bed.table_rows)
    events = file.with_name("events.json")
    with events.open("wb") as lines:
        for _ in range(records // bed.batch_records):
            lines.write(workload.event(bed.batch_records) + b"\n")
    run = bed.cli(tables.destination(file), "apply", events)
    tables.check("apply", file, workload.contents())
    shutil.rmtree(file.parent)
    return run
