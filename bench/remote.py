"""The function on the remote warehouses' stand-ins. Only ClickHouse's has the vendor's engine."""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from statistics import median
from urllib.parse import urlencode, urlsplit

from bench import encoding
from bench.bed import Bed, peak_bytes
from bench.function import Function
from bench.proxy import CountingProxy
from bench.report import MB, Result, Target
from bench.serving import serving
from bench.stand_ins import RemoteTable
from bench.workload import token

REQUESTS = {"Snowflake": 1, "BigQuery": 1, "Synapse": 1, "ClickHouse": 3}
# The format names its columns, or an insert would expect the guard column, which a SELECT omits.
FORMAT = "RowBinaryWithNamesAndTypes"
STEADY_BATCHES = 2
# The number of records that fills Lambda's largest payload.
LARGEST_BATCH = 4_850


def requests_per_batch(bed: Bed) -> Iterator[Result]:
    for warehouse, wanted in REQUESTS.items():
        table = RemoteTable(bed, warehouse)
        proxy = CountingProxy(table.port)
        with serving(proxy) as port, Function(bed, table.variables(port)) as function:
            function.invoke(table.workload.event(20))
            proxy.reset()
            for _ in range(STEADY_BATCHES):
                function.invoke(table.workload.event(bed.batch_records))
        table.check()
        measure = f"Requests per steady-state batch: {warehouse}"
        yield Result(measure, "", proxy.requests / STEADY_BATCHES, target=Target(wanted, wanted))


class ClickHouse:
    """A direct client of the server, with a table of the target's engine for raw inserts."""

    def __init__(self, table: RemoteTable) -> None:
        self.table, self.raw, self.url = table, f"{table.name}_raw", urlsplit(table.url)
        self.connection = HTTPConnection("127.0.0.1", table.port)

    def run(self, query: str, data: bytes = b"") -> bytes:
        parameters = urlencode({"database": self.url.path[1:], "query": query})
        login = {
            "X-ClickHouse-User": self.url.username or "",
            "X-ClickHouse-Key": self.table.secret,
        }
        self.connection.request("POST", f"/?{parameters}", data, login)
        reply = self.connection.getresponse()
        if reply.status != 200:
            raise RuntimeError(reply.read().decode())
        return reply.read()

    def raw_insert(self, rows: bytes) -> float:
        self.run(f"CREATE TABLE IF NOT EXISTS {self.raw} AS {self.table.name}")
        start = time.perf_counter()
        self.run(f"INSERT INTO {self.raw} SETTINGS async_insert = 0 FORMAT {FORMAT}", rows)
        return time.perf_counter() - start

    def totals(self, name: str) -> list[int]:
        totals = self.run(f"SELECT count(), toInt64(sum(revision)) FROM {name} FINAL FORMAT TSV")
        return [int(total) for total in totals.split()]

    def close(self) -> None:
        self.connection.close()


def against_raw_insert(bed: Bed) -> Iterator[Result]:
    """The raw insert sends the same rows, as RowBinary already, to a table of the same engine."""
    table, ours, theirs = RemoteTable(bed, "ClickHouse"), [], []
    with closing(ClickHouse(table)) as server, Function(bed, table.variables()) as function:
        for _ in range(1 + bed.size(23, quick=2)):
            event = table.workload.event(bed.batch_records)
            ours.append(function.invoke(event))
            seconds = json.loads(event)["Records"][0]["dynamodb"]["ApproximateCreationDateTime"]
            is_new = f"_skippr_order_token >= toUInt256('{token(seconds * 10**6, 0)}')"
            rows = server.run(f"SELECT * FROM {table.name} WHERE {is_new} FORMAT {FORMAT}")
            theirs.append(server.raw_insert(rows))
        table.workload.contents(began_full=False).check(
            "the raw insert", *server.totals(server.raw)
        )
    table.check()
    floor = 1000 * median(theirs[1:]) + encoding.timings(bed)["pass"]
    measure = "ClickHouse: a batch, against its insert and a pass of serde_json"
    yield Result(measure, "ms", 1000 * median(ours[1:]), floor, Target(high=2))


def peak_memory(bed: Bed) -> Iterator[Result]:
    """Measures over several batches, since memory that is not released adds up."""
    table = RemoteTable(bed, "ClickHouse")
    with Function(bed, table.variables()) as function:
        for _ in range(3):
            event = table.workload.event(bed.size(LARGEST_BATCH, quick=50))
            function.invoke(event)
        peak = peak_bytes(function.process.pid)
    table.check()
    measure = f"The function's peak memory, on batches of {len(event) / MB:.0f} MB into ClickHouse"
    yield Result(measure, "MB", peak / MB, target=Target(high=64))
