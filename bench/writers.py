"""64 function processes on one target in PostgreSQL, writing directly and through the inbox.

A 65th merges the inbox. Only the shards and the schedule are played: each shard hands over a full
batch when it is due and, as on Lambda, the one before is acknowledged.

In a burst, every batch is due at once, and throughput counts until all are in the target. At a
steady pace, lag runs from a change's own time to its row's `_skippr_loaded_at`.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from bench import postgres_tables
from bench.bed import Bed
from bench.function import Function
from bench.report import Result
from bench.workload import TABLE, Workload

BATCHES_EACH = 3
# In seconds.
BATCH_INTERVAL = 8
MERGE_INTERVAL = 4
SECONDS_TO_MAKE_A_RECORD = 5e-5
MERGE = b'{"merge":true}'


@dataclass(frozen=True)
class Figures:
    acknowledged: float
    throughput: float
    median_lag: float
    longest_lag: float


def both_modes(bed: Bed) -> Iterator[Result]:
    writers = bed.size(64, quick=4)
    direct, inbox = (trial(bed, writers, uses_inbox) for uses_inbox in (False, True))
    name = f"{writers} writers, inbox against direct"
    yield Result(f"{name}: acknowledged", "records/s", inbox.acknowledged, direct.acknowledged)
    yield Result(f"{name}: in the target", "records/s", inbox.throughput, direct.throughput)
    name += f", at {writers * bed.batch_records / BATCH_INTERVAL:,.0f} records/s"
    yield Result(f"{name}: median lag", "s", inbox.median_lag, direct.median_lag)
    yield Result(f"{name}: longest lag", "s", inbox.longest_lag, direct.longest_lag)


def trial(bed: Bed, count: int, uses_inbox: bool) -> Figures:
    workload, batches = Workload(bed.table_rows), count * BATCHES_EACH
    records = batches * bed.batch_records
    with ExitStack() as stack:
        schema = stack.enter_context(postgres_tables.loaded(bed))
        config = f"[tables.{TABLE}]\ninbox = {str(uses_inbox).lower()}\n"
        merger, *writers = (
            stack.enter_context(Function(bed, schema.variables | {"DYNAMERGE_CONFIG": config}))
            for _ in range(1 + count)
        )
        for writer in writers:
            writer.invoke(workload.event(1))

        def play(interval: float) -> tuple[float, float, float]:
            """Returns the start time, and the seconds until all is acknowledged, and merged."""
            start = round(time.time() + 1 + records * SECONDS_TO_MAKE_A_RECORD, 3)
            times = [round(start + interval * number / count, 3) for number in range(batches)]
            events = [(due, workload.event(bed.batch_records, due)) for due in times]
            if time.time() > start:
                raise RuntimeError("the events were not ready in time")
            with ThreadPoolExecutor(count) as pool:
                jobs = [pool.submit(write, w, events[n::count]) for n, w in enumerate(writers)]
                due = start
                while uses_inbox and not all(job.done() for job in jobs):
                    due += MERGE_INTERVAL if interval else 0.1
                    write(merger, [(due, MERGE)])
                acknowledged = max(job.result() for job in jobs)
            merged = write(merger, [(0, MERGE)]) if uses_inbox else acknowledged
            schema.check("the writers", workload.contents())
            return start, acknowledged - start, merged - start

        _, until_acknowledged, until_merged = play(0)
        start, *_ = play(BATCH_INTERVAL)
        [(median, longest)] = schema.run(
            f"""SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY lag), max(lag) FROM (
                SELECT extract(epoch FROM _skippr_loaded_at - _skippr_changed_at)::float AS lag
                FROM {TABLE} WHERE _skippr_changed_at >= to_timestamp({start})) AS changed"""
        )
    return Figures(records / until_acknowledged, records / until_merged, median, longest)


def write(function: Function, events: list[tuple[float, bytes]]) -> float:
    """Sends each event when it is due. Returns the time of the last answer."""
    for due, event in events:
        time.sleep(max(0, due - time.time()))
        function.invoke(event)
    return time.time()
