"""Runs src/encoding_speed.rs."""

import json
import subprocess
from collections.abc import Iterator
from functools import cache

from bench.bed import Bed
from bench.report import Result, Target
from bench.workload import Workload


def against_one_pass(bed: Bed) -> Iterator[Result]:
    ms = timings(bed)
    measure = "From an event to rows, against a pass of serde_json"
    yield Result(measure, "ms", ms["encoding"], ms["pass"], Target(high=3))


@cache
def timings(bed: Bed) -> dict[str, float]:
    """Returns the milliseconds for encoding an event, and for a pass that keeps nothing."""
    event = Workload(bed.table_rows).event(bed.batch_records)
    found = json.loads(subprocess.check_output([bed.bin_dir / "encoding-speed"], input=event))
    if found["rows"] != bed.batch_records:
        raise RuntimeError(f"encoding-speed made {found['rows']} rows, not {bed.batch_records}")
    return {name: 1000 * found[name] for name in ("encoding", "pass")}
