"""Ways to apply an event to a DuckDB table. Each has its own copy, and DuckDB's default threads.

Only the function pays for receiving the event over HTTP. The others run in this process.
"""

import importlib
import json
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import duckdb
import pyarrow as pa
from boto3.dynamodb.types import TypeDeserializer

from bench import tables
from bench.bed import Bed
from bench.function import Function
from bench.workload import KEYS, TABLE, Workload, token

if TYPE_CHECKING:
    from dlt import Pipeline

Row = dict[str, Any]

ARROW_ROW = pa.schema(
    dict.fromkeys((*KEYS, "email", "note", "shipping", "status"), pa.string())
    | dict.fromkeys(("amount", "revision"), pa.decimal128(38, 9))
    | dict.fromkeys(("paid", "deleted"), pa.bool_())
    | {"_skippr_order_token": pa.string(), "_skippr_changed_at": pa.timestamp("us")}
)
UNGUARDED_SQL = f"""
    BEGIN;
    DELETE FROM {TABLE} AS t USING staged AS s WHERE t.pk = s.pk AND t.sk = s.sk;
    INSERT INTO {TABLE} BY NAME
        SELECT * EXCLUDE (deleted), make_timestamp(epoch_us(now())) AS _skippr_loaded_at
        FROM staged WHERE NOT deleted;
    COMMIT"""


def decode(event: bytes) -> list[Row]:
    """Returns the last change of each key. Old images are never deserialized."""
    deserialize = TypeDeserializer().deserialize
    rows = {}
    for record in json.loads(event)["Records"]:
        change = record["dynamodb"]
        image = change.get("NewImage") or change["Keys"]
        row = {name: deserialize(value) for name, value in image.items()}
        seconds = change["ApproximateCreationDateTime"]
        row["deleted"] = record["eventName"] == "REMOVE"
        row["_skippr_order_token"] = token(seconds * 10**6, change["SequenceNumber"])
        row["_skippr_changed_at"] = datetime.fromtimestamp(seconds, UTC)
        rows[row["pk"], row["sk"]] = row
    return list(rows.values())


def to_arrow(event: bytes) -> pa.Table:
    rows = decode(event)
    for row in rows:
        if "shipping" in row:
            row["shipping"] = json.dumps(row["shipping"], separators=(",", ":"))
    return pa.Table.from_pylist(rows, ARROW_ROW)


class Contender(ABC):
    table = TABLE

    def __init__(self, bed: Bed, rows: int, age_days: int) -> None:
        self.bed = bed
        self.file = tables.copy(bed, rows, age_days)

    @abstractmethod
    def take_turn(self, events: Iterable[bytes]) -> list[float]:
        """Opens the file, applies the events back to back, and closes it. Returns their times."""


class Product(Contender):
    variables: ClassVar[dict[str, str]] = {}

    def take_turn(self, events: Iterable[bytes]) -> list[float]:
        with Function(self.bed, tables.destination(self.file) | self.variables) as function:
            seconds = [function.invoke(event) for event in events]
            # The function checkpoints DuckDB when it closes the file, as the other contenders do.
            while function.holds(self.file):
                time.sleep(0.02)
        return seconds


class InProcess(Contender):
    def take_turn(self, events: Iterable[bytes]) -> list[float]:
        seconds = []
        with duckdb.connect(self.file) as database:
            for event in events:
                self.prepare(database, event)
                start = time.perf_counter()
                self.apply(database, event)
                seconds.append(time.perf_counter() - start)
        return seconds

    def prepare(self, database: duckdb.DuckDBPyConnection, event: bytes) -> None:
        """Does the work for an event that is not timed."""

    @abstractmethod
    def apply(self, database: duckdb.DuckDBPyConnection, event: bytes) -> None: ...


class Floor(InProcess):
    """The baseline: an unguarded DELETE and INSERT of rows that are already staged and typed."""

    def prepare(self, database: duckdb.DuckDBPyConnection, event: bytes) -> None:
        database.register("decoded", to_arrow(event))
        database.execute(
            "CREATE OR REPLACE TEMP TABLE staged AS "
            "SELECT * REPLACE (shipping::JSON AS shipping) FROM decoded"
        )

    def apply(self, database: duckdb.DuckDBPyConnection, event: bytes) -> None:
        database.execute(UNGUARDED_SQL)


class PythonHandler(InProcess):
    """A handler made of boto3's deserializer, Arrow, and the baseline's SQL."""

    def apply(self, database: duckdb.DuckDBPyConnection, event: bytes) -> None:
        database.register("staged", to_arrow(event))
        database.execute(UNGUARDED_SQL)


class Dlt(InProcess):
    """dlt's default merge of deserialized items, on an open connection, into a table of its own."""

    table = f"loaded.{TABLE}"

    def __init__(self, bed: Bed, rows: int, age_days: int) -> None:
        self.file = bed.scratch() / "dlt.duckdb"
        self.connection: duckdb.DuckDBPyConnection | None = None
        self.take_turn([Workload(1).event(1)])
        with duckdb.connect(self.file) as database:
            original = tables.original(bed, rows, age_days)
            database.execute(f"ATTACH '{original}' AS original (READ_ONLY)")
            database.execute(f"DELETE FROM {self.table}")
            database.execute(
                f"""INSERT INTO {self.table} BY NAME
                SELECT * EXCLUDE (_skippr_loaded_at, _skippr_rescued),
                    false AS deleted, '0' AS _dlt_load_id, sk AS _dlt_id
                FROM original.{TABLE}"""
            )

    def prepare(self, database: duckdb.DuckDBPyConnection, event: bytes) -> None:
        if database is self.connection:
            return
        dlt = dlt_module(self.file.parent)
        self.connection = database
        self.pipeline = dlt.pipeline(
            "bench", destination=dlt.destinations.duckdb(database), dataset_name="loaded"
        )

    def apply(self, database: duckdb.DuckDBPyConnection, event: bytes) -> None:
        merge_with_dlt(self.pipeline, event, TABLE)


def dlt_module(folder: Path) -> ModuleType:
    # dlt reads these as it is imported.
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    os.environ["DLT_DATA_DIR"] = str(folder)
    return importlib.import_module("dlt")


def merge_with_dlt(pipeline: "Pipeline", event: bytes, table: str) -> None:
    pipeline.run(
        decode(event),
        table_name=table,
        write_disposition="merge",
        primary_key=KEYS,
        columns={
            "deleted": {"data_type": "bool", "hard_delete": True},
            "shipping": {"data_type": "json"},
        },
    )
