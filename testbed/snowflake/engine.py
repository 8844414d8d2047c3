"""Runs each request in a session of its own, one at a time."""

import threading

import duckdb
from sqlglot import exp
from sqlglot.dialects import Snowflake
from sqlglot.errors import SqlglotError

from testbed.json_macros import MACROS
from testbed.snowflake.errors import SqlError, from_engine
from testbed.snowflake.translate import to_duckdb

Rows = list[list[str | None]]


class Engine:
    def __init__(self, database: str, schema: str) -> None:
        self.lock = threading.Lock()
        self.database = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
        self.database.execute(f"ATTACH ':memory:' AS \"{database}\"")
        self.database.execute(f'CREATE SCHEMA "{database}"."{schema}"')
        self.database.execute(MACROS)
        self.database.execute("SET enable_external_access = false")

    def run(self, sql: str, count: int, binds: list[str]) -> list[Rows]:
        """Returns each statement's rows. Ending the session rolls back what it left open."""
        with self.lock, self.database.cursor() as session:
            statements = parse(sql, count)
            if binds and len(statements) > 1:
                raise SqlError("002049", "42601", "Bind variable ? not set.")
            results = []
            is_open = False
            for statement in statements:
                if is_open and isinstance(statement, exp.Create | exp.Alter | exp.Drop):
                    session.commit()
                    is_open = False
                if isinstance(statement, exp.Transaction | exp.Commit | exp.Rollback):
                    is_open = isinstance(statement, exp.Transaction)
                try:
                    results.append(execute(session, statement, binds))
                except (duckdb.Error, SqlglotError) as cause:
                    print(statement.key, str(cause)[:500], flush=True)
                    error = from_engine(cause)
                    if len(statements) > 1:
                        error = error.within_script(statement.key.upper())
                    raise error from cause
            return results


def parse(sql: str, count: int) -> list[exp.Expr]:
    try:
        statements = [statement for statement in Snowflake().parse(sql) if statement]
    except SqlglotError as error:
        raise from_engine(error) from error
    if count not in (0, len(statements)):
        raise SqlError(
            "000008",
            "0A000",
            f"Actual statement count {len(statements)} did not match "
            f"the desired statement count {count}.",
        )
    return statements


def execute(session: duckdb.DuckDBPyConnection, statement: exp.Expr, binds: list[str]) -> Rows:
    rows = []
    for sql in to_duckdb(statement):
        rows = session.execute(sql, binds).fetchall()
    return [[None if value is None else as_text(value) for value in row] for row in rows]


def as_text(value: object) -> str:
    """Snowflake's JSON results are reported to cut doubles short."""
    return f"{value:.10g}" if isinstance(value, float) else str(value)
