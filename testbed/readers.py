"""Reads a folder of Iceberg tables with other projects' readers.

Usage: python -m testbed.readers FOLDER JOB.json

A job with "tables" names each table's columns, as [NAME, IS_BINARY]. The answer has each reader's
rows of each table, as text. A job with "views" has statements for Athena, which sqlglot parses and
translates for DuckDB. The answer has the first column of each of the job's "queries".
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import chdb
import pyarrow
import sqlglot
from pyiceberg.table import StaticTable
from sqlglot import exp

from testbed.duckdb_iceberg import connect

Columns = list[tuple[str, bool]]


def by_pyiceberg(folder: Path, _columns: Columns) -> pyarrow.Table:
    return StaticTable.from_metadata(str(folder)).scan().to_arrow()


def by_duckdb(folder: Path, _columns: Columns) -> pyarrow.Table:
    return connect().execute("SELECT * FROM iceberg_scan(?)", [str(folder)]).to_arrow_table()


def by_clickhouse(folder: Path, columns: Columns) -> pyarrow.Table:
    """ClickHouse has one type for text and bytes, so bytes travel as hexadecimal."""
    replaced = ", ".join(f"hex(`{name}`) AS `{name}`" for name, is_binary in columns if is_binary)
    shown = f"* REPLACE ({replaced})" if replaced else "*"
    result = chdb.query(f"SELECT {shown} FROM icebergLocal('{folder}/')", "ArrowStream")
    return pyarrow.ipc.open_stream(result.bytes()).read_all()


def texts(table: pyarrow.Table, columns: Columns) -> list[tuple[str | None, ...]]:
    def cells(column: pyarrow.ChunkedArray) -> list[str | None]:
        if pyarrow.types.is_timestamp(column.type):
            column = column.cast(pyarrow.timestamp("us"))
        values = column.to_pylist()
        return [v if v is None else v.hex() if isinstance(v, bytes) else str(v) for v in values]

    return list(zip(*(cells(table[name]) for name, _ in columns), strict=True))


def run_views(folder: Path, views: list[str], queries: list[str]) -> dict[str, Any]:
    """The views of a list's members are only parsed, since DuckDB's JSON is not Athena's."""
    connection = connect()
    for table in folder.glob("[!.]*"):
        connection.execute(f"CREATE TABLE {table.name} AS FROM iceberg_scan('{table}')")
    parsed = [sqlglot.parse_one(view, read="trino") for view in views]
    for view in parsed:
        if not view.find(exp.Unnest):
            connection.execute(view.sql("duckdb"))
    rows = [[row[0] for row in connection.execute(query).fetchall()] for query in queries]
    return {"parsed": sum(isinstance(view, exp.Create) for view in parsed), "rows": rows}


def main(folder: Path, job: dict[str, Any]) -> dict[str, Any]:
    if "views" in job:
        return run_views(folder, job["views"], job["queries"])
    # ClickHouse reads no file outside its working folder.
    os.chdir(folder)
    readers = {"clickhouse": by_clickhouse, "duckdb": by_duckdb, "pyiceberg": by_pyiceberg}
    return {
        reader: {
            name: texts(read(folder / name, columns), columns)
            for name, columns in job["tables"].items()
        }
        for reader, read in readers.items()
    }


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text()))))
