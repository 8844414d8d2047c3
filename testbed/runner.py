"""Starts and stops the stand-ins. scripts/services runs this, and describes a service's file."""

import argparse
import hashlib
import http.client
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

import psutil

from testbed.workspace import ROOT, RUN, TOOLS, locked, write_atomically

DEFINITIONS = ROOT / "testbed/services"
START_SECONDS = 300
STOP_SECONDS = 5
PROBE_SECONDS = 30


class ServiceError(Exception):
    pass


@dataclass
class Definition:
    command: list[str]
    requirements: list[str] = field(default_factory=list)
    install: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    ready: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    exports: dict[str, str] = field(default_factory=dict)
    exports_from_files: dict[str, str] = field(default_factory=dict)


@dataclass
class State:
    pid: int = 0
    fingerprint: str = ""
    ports: dict[str, int] = field(default_factory=dict)


def reserve_port(preferred: int, reservations: ExitStack) -> int:
    listener = reservations.enter_context(socket.socket())
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(("127.0.0.1", preferred))
    except OSError:
        listener.bind(("127.0.0.1", 0))
    return int(listener.getsockname()[1])


class Service:
    def __init__(self, name: str) -> None:
        self.name = name
        self.file = DEFINITIONS / f"{name}.toml"
        self.folder = RUN / name
        self.data = self.folder / "data"
        self.log = self.folder / "log"
        self.variables = self.folder / "variables.env"
        self.state_file = self.folder / "state.json"
        self.state = State()

    def start(self) -> None:
        try:
            definition = Definition(**tomllib.loads(self.file.read_text()))
        except (OSError, TypeError, tomllib.TOMLDecodeError) as error:
            raise ServiceError(f"cannot read {self.file.relative_to(ROOT)}: {error}") from error
        with locked(self.folder / "lock"):
            self.load_state()
            fingerprint = self.fingerprint(definition)
            unchanged = self.state.fingerprint == fingerprint and self.variables.exists()
            if unchanged and self.running() and self.answers(definition):
                return
            self.end_process()
            self.install(definition)
            try:
                self.wait_until_ready(definition, self.launch(definition, fingerprint))
                self.export(definition)
            except BaseException:
                self.end_process()
                raise
            print(f"{self.name}: ready on port {self.state.ports['port']}", file=sys.stderr)

    def stop(self) -> None:
        with locked(self.folder / "lock"):
            self.load_state()
            self.end_process()

    def load_state(self) -> None:
        with suppress(FileNotFoundError):
            self.state = State(**json.loads(self.state_file.read_text()))

    def fingerprint(self, definition: Definition) -> str:
        paths = [self.file]
        paths += [ROOT / f"scripts/requirements/{name}.txt" for name in definition.requirements]
        for pattern in definition.sources:
            for match in sorted(ROOT.glob(pattern)):
                paths += [match, *sorted(match.rglob("*"))]
        digest = hashlib.sha256()
        for path in paths:
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(path.read_bytes())
        return digest.hexdigest()

    def expand(self, text: str) -> str:
        try:
            return Template(text).substitute(self.state.ports, data=self.data, tools=TOOLS)
        except (KeyError, ValueError) as error:
            raise ServiceError(f"unknown placeholder in {text!r}") from error

    def install(self, definition: Definition) -> None:
        commands = [["scripts/tool", name] for name in definition.requirements]
        if definition.install:
            commands.append([self.expand(word) for word in definition.install])
        with locked(RUN / "install.lock"):
            for command in commands:
                if subprocess.run(command, cwd=ROOT, check=False).returncode != 0:
                    raise ServiceError(f"`{shlex.join(command)}` failed")

    def launch(self, definition: Definition, fingerprint: str) -> subprocess.Popen[bytes]:
        self.data.mkdir()
        port_names = {"port", *re.findall(r"\$\{?(port_\w+)", repr(definition))}
        with ExitStack() as reservations:
            self.state.ports = {
                name: reserve_port(self.state.ports.get(name, 0), reservations)
                for name in sorted(port_names)
            }
        environment = {
            **os.environ,
            "AWS_EC2_METADATA_DISABLED": "true",
            "PYTHONUNBUFFERED": "1",
            **{name: self.expand(value) for name, value in definition.environment.items()},
            "DYNAMERGE_SERVICE": str(self.folder),
        }
        with self.log.open("wb") as log:
            process = subprocess.Popen(
                [self.expand(word) for word in definition.command],
                cwd=ROOT,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.state.pid, self.state.fingerprint = process.pid, fingerprint
        write_atomically(self.state_file, json.dumps(asdict(self.state)))
        return process

    def wait_until_ready(self, definition: Definition, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self.answers(definition):
            if process.poll() is not None or time.monotonic() > deadline:
                tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-20:])
                raise ServiceError(f"did not become ready. The end of {self.log}:\n{tail}")
            time.sleep(0.1)

    def answers(self, definition: Definition) -> bool:
        url = urlsplit(self.expand(definition.ready))
        port = url.port or self.state.ports["port"]
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PROBE_SECONDS)
        try:
            connection.connect()
            if not definition.ready:
                return True
            connection.request("GET", url._replace(scheme="", netloc="").geturl() or "/")
            return connection.getresponse().status < 500
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    def export(self, definition: Definition) -> None:
        values = {name: self.expand(value) for name, value in definition.exports.items()}
        for name, path in definition.exports_from_files.items():
            values[name] = Path(self.expand(path)).read_text().strip()
        lines = [f"{name}={shlex.quote(value)}\n" for name, value in values.items()]
        write_atomically(self.variables, "".join(lines))

    def running(self) -> bool:
        """Returns whether the service runs. DYNAMERGE_SERVICE guards against a reused pid."""
        if not self.state.pid:
            return False
        try:
            mark = psutil.Process(self.state.pid).environ().get("DYNAMERGE_SERVICE")
        except psutil.Error:
            return False
        return bool(mark == str(self.folder))

    def end_process(self) -> None:
        self.variables.unlink(missing_ok=True)
        for request in [signal.SIGTERM, signal.SIGKILL]:
            if self.running():
                with suppress(ProcessLookupError):
                    os.killpg(self.state.pid, request)
            deadline = time.monotonic() + STOP_SECONDS
            while self.running() and time.monotonic() < deadline:
                time.sleep(0.05)
        shutil.rmtree(self.data, ignore_errors=True)


def gather_variables() -> None:
    with locked(RUN / "variables.lock"):
        text = ""
        for path in sorted(RUN.glob("*/variables.env")):
            # Another call may be stopping that service.
            with suppress(FileNotFoundError):
                text += path.read_text()
        write_atomically(TOOLS / "services.env", text)


def perform(action: str, name: str) -> bool:
    service = Service(name)
    try:
        service.start() if action == "start" else service.stop()
    except (ServiceError, OSError) as error:
        print(f"error: {name}: {error}", file=sys.stderr)
        return False
    finally:
        gather_variables()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/services")
    parser.add_argument("action", choices=["start", "stop"])
    parser.add_argument("names", nargs="*", metavar="NAME")
    arguments = parser.parse_args()
    known = {path.stem for path in DEFINITIONS.glob("*.toml")}
    if arguments.action == "stop":
        # A service may still be running after its definition file was removed.
        known |= {path.parent.name for path in RUN.glob("*/state.json")}
    names = set(arguments.names) or known
    for name in names - known:
        parser.error(f"there is no service {name!r}. Choose from: {', '.join(sorted(known))}")
    with ThreadPoolExecutor(len(names)) as pool:
        outcomes = list(pool.map(lambda name: perform(arguments.action, name), sorted(names)))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
