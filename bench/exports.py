"""`backfill --from-export`, beside other ways to load the same items."""

import base64
import gzip
import io
import json
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import cache, partial
from hashlib import md5
from pathlib import Path
from statistics import median

import duckdb
from boto3.dynamodb.types import TypeDeserializer

from bench import postgres_tables, tables
from bench.bed import Bed, Run, Variables, one_core
from bench.contenders import Row, dlt_module
from bench.remote import FORMAT, ClickHouse
from bench.report import MB, Result, Target
from bench.stand_ins import RemoteTable
from bench.workload import KEYS, TABLE, Contents, arn, item_json

LINES_PER_FILE = 62_500
# With this much more text, an item is just below DynamoDB's limit.
LARGE = 400_000
TURNS = 3
# An export does not say which attributes are the key.
CONFIG: Variables = {"DYNAMERGE_CONFIG": f'[tables."*"]\nkeys = {json.dumps(KEYS)}\n'}

TEXT, NUMBER = "STRUCT(S VARCHAR)", "STRUCT(N VARCHAR)"
ITEM = f"""STRUCT(pk {TEXT}, sk {TEXT}, amount {NUMBER}, email {TEXT}, note {TEXT},
    paid STRUCT("BOOL" BOOLEAN), revision {NUMBER}, status {TEXT},
    shipping STRUCT(M STRUCT(city {TEXT}, street {TEXT}, zip {TEXT})))"""
# Numbers are cast through a narrow decimal, which DuckDB parses far faster than a wide one.
READ_JSON = f"""
    SELECT Item.pk.S AS pk, Item.sk.S AS sk,
        Item.amount.N::DECIMAL(18,9)::DECIMAL(38,9) AS amount, Item.email.S AS email,
        Item.note.S AS note, Item.paid.BOOL AS paid,
        Item.revision.N::DECIMAL(18,9)::DECIMAL(38,9) AS revision, Item.status.S AS status,
        json_object('city', Item.shipping.M.city.S, 'street', Item.shipping.M.street.S,
            'zip', Item.shipping.M.zip.S) AS shipping
    FROM read_json(?, format = 'newline_delimited', columns = {{Item: '{ITEM}'}})"""


def items(bed: Bed) -> int:
    return bed.size(500_000, quick=400)


def backfill(bed: Bed, variables: Variables, count: int, table: str = TABLE, text: int = 0) -> Run:
    folder = export(bed, count, text)
    return bed.cli(variables | CONFIG, "backfill", table, "--from-export", folder)


def into_duckdb(bed: Bed, count: int, text: int = 0) -> Run:
    file = bed.scratch() / "bench.duckdb"
    run = backfill(bed, tables.destination(file), count, text=text)
    tables.check("backfill", file, Contents(count, count))
    shutil.rmtree(file.parent)
    return run


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def on_duckdb(bed: Bed) -> Iterator[Result]:
    count, ours, theirs = items(bed), [], []
    files = sorted(export(bed, count, 0).glob("data/*"))

    def read_json(file: Path) -> None:
        with duckdb.connect(file) as database:
            database.execute(f"CREATE TABLE {TABLE} AS {READ_JSON}", [list(map(str, files))])

    for _ in range(TURNS):
        ours.append(into_duckdb(bed, count).seconds)
        file = bed.scratch() / "bench.duckdb"
        theirs.append(timed(partial(read_json, file)))
        tables.check("read_json", file, Contents(count, count))
    seconds, measure = median(ours), f"An export of {count:,} items into DuckDB"
    yield Result(f"{measure}, against read_json", "s", seconds, median(theirs), Target(high=1.2))
    by_dlt = with_dlt(bed, files, count)
    yield Result(f"{measure}, against dlt", "s", seconds, by_dlt, Target(low=6), is_speedup=True)


def with_dlt(bed: Bed, files: list[Path], count: int) -> float:
    """Times dlt's plain append of deserialized items, which compares nothing with stored rows."""
    folder, deserialize = bed.scratch(), TypeDeserializer().deserialize

    def rows() -> Iterator[list[Row]]:
        for file in files:
            found = (
                json.loads(line)["Item"] for line in gzip.decompress(file.read_bytes()).splitlines()
            )
            yield [{name: deserialize(value) for name, value in item.items()} for item in found]

    dlt, file = dlt_module(folder), folder / "dlt.duckdb"
    pipeline = dlt.pipeline(
        "export", destination=dlt.destinations.duckdb(str(file)), dataset_name="loaded"
    )
    columns = {"shipping": {"data_type": "json"}}
    seconds = timed(
        lambda: pipeline.run(
            rows(), table_name=TABLE, columns=columns, loader_file_format="parquet"
        )
    )
    tables.check("dlt", file, Contents(count, count), f"loaded.{TABLE}")
    return seconds


def scaling(bed: Bed) -> Iterator[Result]:
    """The large run is made once, between two small ones. DuckDB's cache is in the same process."""
    loads: list[tuple[str, int, Callable[[Bed, int], Run]]] = [
        ("items into DuckDB", items(bed), into_duckdb),
        ("items of 400 KB into DuckDB", bed.size(500, quick=3), partial(into_duckdb, text=LARGE)),
        ("items into ClickHouse", items(bed), into_clickhouse),
    ]
    for name, few, load in loads:
        before, large, after = (load(bed, count) for count in (few, 10 * few, few))
        measure = f"{10 * few:,} {name}, against {few:,}"
        seconds = (before.seconds + after.seconds) / 2
        yield Result(f"{measure}: time", "s", large.seconds, seconds, Target(high=11))
        peaks = large.peak_bytes / MB, (before.peak_bytes + after.peak_bytes) / 2 / MB
        yield Result(f"{measure}: peak memory", "MB", *peaks, Target(high=1.3))


def into_clickhouse(bed: Bed, count: int) -> Run:
    table = RemoteTable(bed, "ClickHouse")
    run = backfill(bed, table.variables(), count, table.name)
    with closing(ClickHouse(table)) as server:
        Contents(count, count).check("backfill", *server.totals(table.name))
        server.run(f"DROP TABLE {table.name}")
    return run


def on_postgres(bed: Bed) -> Iterator[Result]:
    """COPY takes the same rows, as text already, into an empty table with the same key."""
    count, ours, theirs = items(bed), [], []
    for _ in range(TURNS):
        with postgres_tables.empty(bed) as schema:
            ours.append(backfill(bed, schema.variables, count).seconds)
            schema.check("backfill", Contents(count, count))
            rows = io.BytesIO()
            schema.cursor.copy_expert(f"COPY {TABLE} TO STDOUT", rows)
            schema.run(f"CREATE TABLE floor (LIKE {TABLE} INCLUDING ALL)")
            rows.seek(0)
            theirs.append(
                timed(partial(schema.cursor.copy_expert, "COPY floor FROM STDIN", rows, 1 << 20))
            )
            schema.check("COPY", Contents(count, count), "floor")
    measure = "The export into PostgreSQL, against COPY"
    yield Result(measure, "s", median(ours), median(theirs), Target(high=1.6))


def on_clickhouse(bed: Bed) -> Iterator[Result]:
    """One insert takes the same rows, as RowBinary already, into a table of the same engine."""
    count, ours, theirs = items(bed), [], []
    for _ in range(TURNS):
        table = RemoteTable(bed, "ClickHouse")
        ours.append(backfill(bed, table.variables(), count, table.name).seconds)
        with closing(ClickHouse(table)) as server:
            # The rows are read in the export's order, since sorting them is part of the work.
            rows = server.run(f"SELECT * FROM {table.name} ORDER BY sk FORMAT {FORMAT}")
            theirs.append(server.raw_insert(rows))
            for name in table.name, server.raw:
                Contents(count, count).check(name, *server.totals(name))
                server.run(f"DROP TABLE {name}")
    measure = "The export into ClickHouse, against one insert"
    yield Result(measure, "s", median(ours), median(theirs), Target(high=2))


def on_one_core(bed: Bed) -> Iterator[Result]:
    """Times the load of an `--in-aws` worker on one core, leaving the other to the warehouse."""
    count = items(bed)
    export(bed, count, 0)
    with one_core():
        seconds = into_clickhouse(bed, count).seconds
    yield Result("The export into ClickHouse, on one core", "items/s", count / seconds)


def data_file(folder: Path, text: int, numbers: range) -> dict[str, object]:
    """Writes one file of an export, and returns its line of the manifest."""

    def line(number: int) -> str:
        item = item_json(number, 1)
        if text:
            body = md5(item.encode()).hexdigest() * (text // 32)
            item = f'{item[:-1]},"body":{{"S":"{body}"}}}}'
        return f'{{"Item":{item}}}\n'

    lines = "".join(map(line, numbers)).encode()
    data, name = gzip.compress(lines, compresslevel=1), f"data/{numbers.start}.json.gz"
    (folder / name).write_bytes(data)
    checksum = base64.b64encode(md5(data).digest()).decode()
    return {"itemCount": len(numbers), "md5Checksum": checksum, "dataFileS3Key": name}


@cache
def export(bed: Bed, count: int, text: int) -> Path:
    """Writes an export. `text` is how many bytes each item has beyond the usual ones."""
    folder, per_file = bed.scratch(), LINES_PER_FILE // (1 + text // 400)
    (folder / "data").mkdir()
    parts = (range(first, min(first + per_file, count)) for first in range(0, count, per_file))
    with ProcessPoolExecutor() as processes:
        files = list(processes.map(partial(data_file, folder, text), parts))
    summary = {
        "exportArn": f"{arn(TABLE)}/export/bench",
        "tableArn": arn(TABLE),
        "exportTime": "2024-01-01T00:00:00.000Z",
        "outputFormat": "DYNAMODB_JSON",
        "itemCount": count,
    }
    (folder / "manifest-summary.json").write_text(json.dumps(summary))
    (folder / "manifest-files.json").write_text("\n".join(map(json.dumps, files)))
    return folder
