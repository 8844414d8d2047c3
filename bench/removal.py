"""`erase` of many keys, and the time for which `erase`, `prune` and `migrate` stop the writers.

Each target has a settled history.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from bench import history, postgres_tables, tables
from bench.bed import Bed, Run, Variables
from bench.report import Result, Target
from bench.workload import START_MICROS, TABLE, Workload, key

# Ten times the rows may take ten times as long, with room for noise.
LINEAR = Target(high=12)


@dataclass(frozen=True)
class Subject:
    variables: Variables
    # Runs a command, and gives the seconds for which no other writer could write.
    stopped_by: Callable[[Callable[[], Run]], float]


@contextmanager
def on_duckdb(bed: Bed, rows: int, versions: int) -> Iterator[Subject]:
    """A command keeps the file to itself from its start to its end."""
    file = tables.create(bed, rows, history.CONFIG)
    with duckdb.connect(file) as database:
        database.execute(history.fill_sql(versions, "pk, sk"))
    bed.cli(tables.destination(file), "merge")
    yield Subject(tables.destination(file) | history.CONFIG, lambda run: run().seconds)


@contextmanager
def on_postgres(bed: Bed, rows: int, versions: int) -> Iterator[Subject]:
    """The state is watched for its lock."""

    def stopped_by(run: Callable[[], Run]) -> float:
        seconds = 0.0
        with ThreadPoolExecutor() as pool:
            running = pool.submit(run)
            while not running.done():
                start = time.perf_counter()
                time.sleep(0.01)
                if '"holder"' in schema.run(f"SELECT upkeep FROM _skippr_state_{TABLE}")[0][0]:
                    seconds += time.perf_counter() - start
            running.result()
        if not seconds:
            raise RuntimeError("the command's lock was never seen")
        return seconds

    with postgres_tables.loaded(bed, history.CONFIG, rows) as schema:
        schema.run(history.fill_sql(versions, "pk, sk, _skippr_row_key"))
        bed.cli(schema.variables, "merge")
        schema.run(f"VACUUM ANALYZE _skippr_history_{TABLE}")
        yield Subject(schema.variables | history.CONFIG, stopped_by)


ENGINES: dict[str, Callable[[Bed, int, int], AbstractContextManager[Subject]]] = {
    "DuckDB": on_duckdb,
    "PostgreSQL": on_postgres,
}


def delete(bed: Bed, subject: Subject, numbers: range) -> Path:
    """Deletes these items, and returns a file of their keys."""
    folder, workload = bed.scratch(), Workload(0)
    records = (workload.removal(number, START_MICROS // 10**6 + 60) for number in numbers)
    (folder / "event.json").write_text(f'{{"Records":[{",".join(records)}]}}')
    bed.cli(subject.variables, "apply", folder / "event.json")
    keys = folder / "keys.csv"
    keys.write_text("pk,sk\n" + "".join("{},{}\n".format(*key(number)) for number in numbers))
    return keys


def erase(bed: Bed, subject: Subject, keys: Path) -> Run:
    run = bed.cli(subject.variables, "erase", TABLE, "--keys-from", keys, "--yes")
    if run.lines[-1]["items"] != len(keys.read_text().splitlines()) - 1:
        raise RuntimeError(f"erase reported {run.lines[-1]}")
    return run


def many_keys(bed: Bed) -> Iterator[Result]:
    rows, many = bed.table_rows, bed.size(10_000, quick=40)
    for engine, prepare in ENGINES.items():
        with prepare(bed, rows, 1) as subject:
            choices = range(1, 2), range(0, rows, rows // many), range(2, 3)
            before, ours, after = (
                erase(bed, subject, delete(bed, subject, numbers)).seconds for numbers in choices
            )
        measure = f"{engine}: `erase` of {many:,} keys, against one"
        yield Result(measure, "s", ours, (before + after) / 2, Target(high=3))


def stops(bed: Bed) -> Iterator[Result]:
    few = bed.size(20_000, quick=200)
    for engine, prepare in ENGINES.items():
        times = []
        for rows in 10 * few, few:
            with prepare(bed, rows, 2) as subject:
                times.append(stop_times(bed, subject))
        for command in times[0]:
            measure = f"{engine}: writers wait for `{command}`, {10 * few:,} rows against {few:,}"
            yield Result(measure, "s", times[0][command], times[1][command], LINEAR)


def stop_times(bed: Bed, subject: Subject) -> dict[str, float]:
    keys, variables = delete(bed, subject, range(1)), subject.variables
    private = variables | {"DYNAMERGE_CONFIG": variables["DYNAMERGE_CONFIG"] + "exclude = ['note']"}
    prune = ("prune", TABLE, "--older-than", "30d", "--history", "--yes")
    return {
        "erase": subject.stopped_by(lambda: erase(bed, subject, keys)),
        "migrate": subject.stopped_by(lambda: bed.cli(private, "migrate", TABLE, "--yes")),
        "prune": subject.stopped_by(lambda: bed.cli(private, *prune)),
    }
