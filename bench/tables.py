"""The DuckDB files that contenders start from."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import duckdb

from bench.bed import Bed, Variables
from bench.workload import START_MICROS, TABLE, Contents, Workload, rows_sql, token


def destination(file: Path) -> Variables:
    return {"DYNAMERGE_DESTINATION": f"duckdb:{file}"}


def copy(bed: Bed, rows: int, age_days: int = 0) -> Path:
    return Path(shutil.copy(original(bed, rows, age_days), bed.scratch()))


@cache
def original(bed: Bed, rows: int, age_days: int) -> Path:
    return create(bed, rows, {}, age_days)


def create(bed: Bed, rows: int, config: Variables, age_days: int = 0) -> Path:
    """dynamerge makes the tables, and SQL fills the target with rows of this age."""
    micros = START_MICROS - age_days * 86_400 * 10**6
    check_versions(bed)
    folder = bed.scratch()
    file, event = folder / "bench.duckdb", folder / "event.json"
    event.write_bytes(Workload(1).event(1))
    bed.cli(destination(file) | config, "apply", event)
    with duckdb.connect(file) as database:
        database.execute(f"DELETE FROM {TABLE}")
        database.execute(
            f"""INSERT INTO {TABLE} BY NAME SELECT *,
                printf('{token(micros, 0)[:-10]}%s', sk[7:]) AS _skippr_order_token,
                make_timestamp({micros}) AS _skippr_changed_at,
                make_timestamp({micros}) AS _skippr_loaded_at
            FROM ({rows_sql(rows)})"""
        )
    return file


def check(who: str, file: Path, expected: Contents, table: str = TABLE) -> None:
    with duckdb.connect(file) as database:
        query = f"SELECT count(*), sum(revision)::HUGEINT FROM {table}"
        expected.check(who, *database.execute(query).fetchall()[0])


def check_versions(bed: Bed) -> None:
    """Fails unless both DuckDB versions match. A subprocess keeps the two builds apart."""
    ask = (
        "import ctypes, sys; version = ctypes.CDLL(sys.argv[1]).duckdb_library_version;"
        "version.restype = ctypes.c_char_p; print(version().decode())"
    )
    library = bed.bin_dir / "libduckdb.so"
    linked = subprocess.check_output([sys.executable, "-c", ask, library], text=True).strip()
    if linked != f"v{duckdb.__version__}":
        raise RuntimeError(f"dynamerge has DuckDB {linked}; pin that in requirements/bench.txt")
