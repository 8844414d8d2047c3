"""Runs the benchmarks, on Linux, and prints their results as Markdown."""

import argparse
import pickle
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path

from bench import (
    bulk,
    chart,
    encoding,
    exports,
    hashing,
    history,
    iceberg,
    inbox,
    invocations,
    lookups,
    postgres,
    remote,
    removal,
    report,
    writers,
)
from bench.bed import ROOT, Bed

PARTS: dict[str, Callable[[Bed], Iterator[report.Result]]] = {
    "invocation": invocations.against_alternatives,
    "batches": invocations.batch_sizes,
    "large-table": invocations.large_table,
    "encoding": encoding.against_one_pass,
    "apply": bulk.apply_scaling,
    "backfill": exports.on_duckdb,
    "backfill-scaling": exports.scaling,
    "backfill-postgres": exports.on_postgres,
    "backfill-clickhouse": exports.on_clickhouse,
    "worker": exports.on_one_core,
    "memory": remote.peak_memory,
    "requests": remote.requests_per_batch,
    "clickhouse": remote.against_raw_insert,
    "postgres": postgres.against_alternatives,
    "history": history.on_duckdb,
    "postgres-history": history.on_postgres,
    "history-rows": history.backfills,
    "lookups": lookups.on_postgres,
    "erase": removal.many_keys,
    "stops": removal.stops,
    "hashing": hashing.on_duckdb,
    "postgres-hashing": hashing.on_postgres,
    "inbox": inbox.against_direct_writes,
    "backlog": inbox.backlog,
    "bill": inbox.bill,
    "iceberg-merge": iceberg.merges,
    "iceberg-backfill": iceberg.backfill,
    "iceberg-scan": iceberg.wear,
    "writers": writers.both_modes,
}
# Each part's last results are kept here, so that the chart survives a run of only some parts.
KEPT = ROOT / "target/bench"
CHART = ROOT / "docs/performance.svg"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--only", default="", help=f"some of {','.join(PARTS)}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the harness")
    parser.add_argument("--bin-dir", type=Path, default=Path("target/release"))
    arguments = parser.parse_args()
    names = arguments.only.split(",") if arguments.only else list(PARTS)
    if unknown := [name for name in names if name not in PARTS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(PARTS)}")

    results: list[report.Result] = []
    broken = []
    with tempfile.TemporaryDirectory(prefix="dynamerge-bench-") as folder:
        bed = Bed(Path(folder), arguments.bin_dir, arguments.quick)
        for name in names:
            start = time.perf_counter()
            try:
                # Stand-ins log to stdout, which is for the report.
                with redirect_stdout(sys.stderr):
                    found = list(PARTS[name](bed))
                results.extend(found)
                if not arguments.quick:
                    keep(name, found)
            except Exception:
                # The other parts' figures are still worth having.
                traceback.print_exc()
                broken.append(name)
            print(f"{name}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
    print(report.table(results), report.machine(), sep="\n\n")
    if arguments.quick:
        print("\nThe sizes were tiny, so these figures say nothing about the targets.")
    if broken:
        print(f"error: These parts did not finish: {', '.join(broken)}.", file=sys.stderr)
    return 1 if broken else 0


def keep(name: str, results: list[report.Result]) -> None:
    """Saves a part's results, and draws the chart if every part has some."""
    KEPT.mkdir(parents=True, exist_ok=True)
    (KEPT / name).write_bytes(pickle.dumps(results))
    files = [KEPT / part for part in PARTS]
    if all(file.exists() for file in files):
        CHART.write_text(
            chart.draw([it for file in files for it in pickle.loads(file.read_bytes())])
        )


if __name__ == "__main__":
    sys.exit(main())
