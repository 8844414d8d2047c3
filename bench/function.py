"""A fake of Lambda's Runtime API, on loopback, which drives a real function."""

import json
import socket
import subprocess
import time
from http.client import parse_headers
from pathlib import Path
from typing import Self

from bench.bed import Bed, Variables

TIMEOUT_SECONDS = 300


class Function:
    def __init__(self, bed: Bed, variables: Variables) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(0.5)
        self.log = bed.scratch() / "log"
        environment = bed.environment(variables) | {
            "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{self.listener.getsockname()[1]}",
            "AWS_LAMBDA_FUNCTION_NAME": "bench",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "512",
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
        }
        with self.log.open("wb") as log:
            self.process = subprocess.Popen([bed.function], env=environment, stdout=log, stderr=log)
        self.waiting, _ = self.request()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.waiting.close()
        self.listener.close()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def invoke(self, event: bytes, timeout_seconds: int = TIMEOUT_SECONDS) -> float:
        """Returns the seconds from sending the event to the answer. Fails if any record fails."""
        deadline = int((time.time() + timeout_seconds) * 1000)
        headers = (
            f"Lambda-Runtime-Aws-Request-Id: bench\r\nLambda-Runtime-Deadline-Ms: {deadline}\r\n"
        )
        start = time.perf_counter()
        reply(self.waiting, "200 OK", headers, event)
        connection, answer = self.request()
        seconds = time.perf_counter() - start
        reply(connection, "202 Accepted")
        self.waiting, _ = self.request()
        if json.loads(answer).get("batchItemFailures") != []:
            raise RuntimeError(f"the function answered {answer!r}:\n{self.last_words()}")
        return seconds

    def holds(self, file: Path) -> bool:
        descriptors = Path(f"/proc/{self.process.pid}/fd").iterdir()
        try:
            return any(descriptor.readlink() == file.resolve() for descriptor in descriptors)
        except FileNotFoundError:
            # The process is closing files at this moment.
            return True

    def request(self) -> tuple[socket.socket, bytes]:
        while self.process.poll() is None:
            try:
                connection, _ = self.listener.accept()
            except TimeoutError:
                continue
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with connection.makefile("rb") as stream:
                if stream.readline():
                    length = int(parse_headers(stream).get("Content-Length", 0))
                    return connection, stream.read(length)
        raise RuntimeError(f"the function ended:\n{self.last_words()}")

    def last_words(self) -> str:
        return self.log.read_text()[-2000:]


def reply(connection: socket.socket, status: str, headers: str = "", body: bytes = b"") -> None:
    framing = f"Connection: close\r\nContent-Length: {len(body)}\r\n"
    with connection:
        connection.sendall(f"HTTP/1.1 {status}\r\n{headers}{framing}\r\n".encode())
        connection.sendall(body)
