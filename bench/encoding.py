"""Runs src/tests/encoding_speed.rs, in the profile of the binaries."""

import json
import os
import subprocess
from collections.abc import Iterator
from functools import cache

from bench.bed import ROOT, Bed
from bench.report import Result, Target
from bench.workload import Workload


def against_one_pass(bed: Bed) -> Iterator[Result]:
    ms = timings(bed)
    measure = "From an event to rows, against a pass of serde_json"
    yield Result(measure, "ms", ms["encoding"], ms["pass"], Target(high=3))


@cache
def timings(bed: Bed) -> dict[str, float]:
    """Returns the milliseconds for encoding an event, and for a pass that keeps nothing."""
    event = bed.scratch() / "event.json"
    event.write_bytes(Workload(bed.table_rows).event(bed.batch_records))
    profile = "test" if bed.bin_dir.name == "debug" else "release"
    command = (
        f"cargo test --profile {profile} --locked --no-default-features --features full "
        "--lib encoding_speed -- --ignored --nocapture"
    )
    variables = {"DUCKDB_LIB_DIR": str(ROOT / ".tools/duckdb"), **os.environ}
    output = subprocess.check_output(
        command.split(), cwd=ROOT, env=variables | {"DYNAMERGE_BENCH_EVENT": str(event)}, text=True
    )
    found = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    if [figures["rows"] for figures in found] != [bed.batch_records]:
        raise RuntimeError(f"encoding_speed did not encode {bed.batch_records} rows:\n{output}")
    return {name: 1000 * found[0][name] for name in ("encoding", "pass")}
