"""DuckDB with its Iceberg extension, which it loads from packages and never downloads."""

from importlib.resources import files
from pathlib import Path

import duckdb


def connect() -> duckdb.DuckDBPyConnection:
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(config=settings)
    for name in ("avro", "iceberg"):
        package = Path(str(files(f"duckdb_extension_{name}")))
        connection.load_extension(str(next(package.rglob(f"{name}.duckdb_extension"))))
    return connection
