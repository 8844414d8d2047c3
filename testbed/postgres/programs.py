"""Starts PostgreSQL's own programs, as an unprivileged user."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from testbed.postgres.accounts import verifier
from testbed.workspace import TOOLS

PROGRAMS = TOOLS / "postgres-programs"
# PostgreSQL refuses to run as root.
USER = "nobody" if os.getuid() == 0 else None
ADMIN = "admin"
ENVIRONMENT = {
    "LD_LIBRARY_PATH": ":".join(map(str, PROGRAMS.glob("root/usr/lib/*-linux-gnu"))),
    "LC_ALL": "C",
}


def program(name: str) -> Path:
    return (PROGRAMS / name).resolve()


def hand_over(folder: Path) -> None:
    if USER:
        for path in folder, *folder.rglob("*"):
            shutil.chown(path, USER)


class Cluster:
    def __init__(self, folder: Path, port: int, password: str) -> None:
        self.folder, self.port, self.password = folder, port, password
        self.settings: dict[str, object] = {
            "listen_addresses": "127.0.0.1",
            "port": port,
            "unix_socket_directories": "",
            "max_connections": 200,
            "log_min_messages": "fatal",
        }

    def create(self, host_rules: str) -> None:
        secret = self.folder.with_name("password")
        secret.write_text(self.password)
        options = f"-U {ADMIN} --pwfile {secret} -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        command = [str(program("initdb")), "-D", str(self.folder), *options.split()]
        subprocess.run(command, user=USER, env=ENVIRONMENT, cwd="/", check=True)
        (self.folder / "pg_hba.conf").write_text(host_rules)

    def copy(self, folder: Path, port: int) -> "Cluster":
        hand_over(Path(shutil.copytree(self.folder, folder)))
        return Cluster(folder, port, self.password)

    def start(self) -> None:
        settings = [f"--{name}={value}" for name, value in self.settings.items()]
        command = [str(program("postgres")), "-D", str(self.folder), *settings]
        self.process = subprocess.Popen(command, user=USER, env=ENVIRONMENT, cwd="/")

    def run(self, script: str) -> None:
        url = f"postgres://{ADMIN}:{self.password}@127.0.0.1:{self.port}/postgres"
        command = [str(program("psql")), "-X", "-q", "-v", "ON_ERROR_STOP=1", url]
        subprocess.run(command, input=script.encode(), env=ENVIRONMENT, check=True)

    def __enter__(self) -> Self:
        self.start()
        while self.process.poll() is None:
            try:
                self.run("")
                return self
            except subprocess.CalledProcessError:
                time.sleep(0.1)
        raise RuntimeError(f"the server of {self.folder} did not start")

    def __exit__(self, *_: object) -> None:
        self.process.send_signal(signal.SIGINT)
        self.process.wait()


@contextmanager
def running_pooler(folder: Path, port: int, cluster: Cluster) -> Iterator[None]:
    """Runs pgbouncer in transaction mode, with so few connections that clients must share them."""
    users, settings = folder / "users.txt", folder / "pgbouncer.ini"
    users.write_text(f'"tester" "{verifier(cluster.password)}"\n')
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={cluster.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {users}\npool_mode = transaction\n"
        "default_pool_size = 8\nserver_round_robin = 1\n"
        "log_connections = 0\nlog_disconnections = 0\n"
    )
    command = [str(program("pgbouncer")), *(["-u", USER] if USER else []), str(settings)]
    with subprocess.Popen(command, env=ENVIRONMENT) as process:
        try:
            yield
        finally:
            process.kill()
