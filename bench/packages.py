"""The packaged function for a remote warehouse: its memory, its start-up and its size."""

import platform
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench.bed import Bed, peak_bytes
from bench.function import Function
from bench.report import MB, Result, Target
from bench.stand_ins import RemoteTable

# The number of records that fills Lambda's largest payload.
LARGEST_BATCH = 4_850


def bootstrap(bed: Bed) -> Path:
    architecture = platform.machine().replace("aarch64", "arm64")
    return bed.package_dir / f"dynamerge-lambda-clickhouse-{architecture}/bootstrap"


def peak_memory(bed: Bed) -> Iterator[Result]:
    """Measures over several batches, since memory that is not released adds up."""
    table = RemoteTable(bed, "ClickHouse")
    with Function(bed, table.variables(), bootstrap(bed)) as function:
        for _ in range(3):
            event = table.workload.event(bed.size(LARGEST_BATCH, quick=50))
            function.invoke(event)
        peak = peak_bytes(function.process.pid)
    table.check()
    measure = f"The ClickHouse function's peak memory on a {len(event) / MB:.1f} MB batch"
    yield Result(measure, "MB", peak / MB, target=Target(high=64))


def start_up(bed: Bed) -> Iterator[Result]:
    """Measures the time from starting the process to its first request for an event."""
    variables = RemoteTable(bed, "ClickHouse").variables()
    samples: dict[Path, list[float]] = {
        bootstrap(bed): [],
        bed.bin_dir / "examples/empty_function": [],
    }
    for _ in range(bed.size(51, quick=3)):
        for program, seconds in samples.items():
            with Function(bed, variables, program) as function:
                seconds.append(function.start_up_seconds)
    ours, empty = (1000 * median(seconds) for seconds in samples.values())
    yield Result("Its start-up, against an empty Rust function", "ms", ours, empty, Target(high=2))


def zip_sizes(bed: Bed) -> Iterator[Result]:
    zips = sorted(bed.package_dir.glob("dynamerge-lambda-*.zip"))
    if not zips:
        raise RuntimeError(f"{bed.package_dir} holds no zip; run `make package`")
    for file in zips:
        # No size limit applies to the zip with DuckDB's engine, or to the one for five warehouses.
        target = None if "duckdb" in file.name or "remote" in file.name else Target(high=10)
        yield Result(f"`{file.name}`", "MB", file.stat().st_size / MB, target=target)
