"""Runs statements on chdb, one at a time."""

import base64
import re
import threading
from tempfile import NamedTemporaryFile

from chdb.state.sqlitelike import Connection

# The product's INSERT statements end with this text, and their rows follow it.
FORMAT = b" FORMAT RowBinaryWithNamesAndTypes\n"
# chdb's build of 24.8 leaves this function out.
BASE64 = re.compile(rb"base64Decode\('([^']*)'\)")


def as_hex(call: re.Match[bytes]) -> bytes:
    return f"unhex('{base64.b64decode(call[1]).hex()}')".encode()


class Engine:
    def __init__(self, folder: str, database: str) -> None:
        self.lock = threading.Lock()
        self.connection = Connection(folder)
        self.connection.query(f"CREATE DATABASE {database}")
        self.connection.query(f"USE {database}")

    def run(self, text: bytes, output_format: str, settings: dict[str, str]) -> bytes:
        values = ", ".join(f"{name} = '{value}'" for name, value in settings.items())
        with self.lock, NamedTemporaryFile() as rows:
            self.connection.query(f"SET {values}")
            if re.match(rb"\s*INSERT", text) and FORMAT in text:
                insert, _, data = text.partition(FORMAT)
                rows.write(data)
                rows.flush()
                text = insert + f" FROM INFILE '{rows.name}'".encode() + FORMAT
            else:
                text = BASE64.sub(as_hex, text)
            return bytes(self.connection.query(text.decode(), output_format).bytes())
