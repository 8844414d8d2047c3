"""Runs a command beside Trino, the engine that Athena is built on. It has Java's Iceberg library.

Usage: python -m testbed.trino HOME COMMAND...

Run it with MiniStack's Python. HOME is the conda environment with trino-server. Trino cannot sign
for AWS, so it gets a MiniStack of its own that takes no login. Its catalogue `lake` is the table
bucket there, and `memory` holds views. The command gets both addresses in its variables.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen


def configure(folder: Path, home: Path, port: int, aws: str) -> None:
    settings: dict[str, dict[str, object]] = {
        "config": {
            "coordinator": "true",
            "discovery.uri": f"http://127.0.0.1:{port}",
            "http-server.http.port": port,
            "http-server.log.enabled": "false",
            "node.bind-ip": "127.0.0.1",
            "node.internal-address": "127.0.0.1",
            "node.environment": "test",
            "plugin.dir": folder / "plugin",
            "web-ui.enabled": "false",
        },
        "etc/catalog/memory": {"connector.name": "memory"},
        "etc/catalog/lake": {
            "connector.name": "iceberg",
            "iceberg.catalog.type": "rest",
            "iceberg.rest-catalog.uri": f"{aws}/iceberg",
            "iceberg.rest-catalog.warehouse": "arn:aws:s3tables:us-east-1:000000000000:bucket/lake",
            "hive.s3.endpoint": aws,
            "hive.s3.path-style-access": "true",
            "hive.s3.aws-access-key": "testing",
            "hive.s3.aws-secret-key": "testing",
        },
    }
    (folder / "etc/catalog").mkdir(parents=True)
    for name, values in settings.items():
        lines = (f"{key}={value}\n" for key, value in values.items())
        (folder / f"{name}.properties").write_text("".join(lines))
    # Loading all fifty plugins would take minutes.
    (folder / "plugin").mkdir()
    for plugin in "iceberg", "memory":
        (folder / "plugin" / plugin).symlink_to(home / "opt/trino-server/plugin" / plugin)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


def is_ready(url: str) -> bool:
    try:
        with urlopen(url, timeout=5) as reply:
            return not json.load(reply).get("starting")
    except OSError:
        return False


@contextmanager
def serving(
    command: Sequence[str | Path], folder: Path, variables: dict[str, str], ready: str
) -> Iterator[None]:
    with tempfile.TemporaryFile("w+") as log:
        environment = os.environ | variables
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            while not is_ready(ready):
                if server.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{log.read()[-4000:]}\nerror: {command[-1]} did not start.")
                time.sleep(1)
            yield
        finally:
            server.kill()
            server.wait()


def main(home: Path, command: list[str]) -> int:
    ports = free_port(), free_port()
    aws, trino = (f"http://127.0.0.1:{port}" for port in ports)
    emulator = [sys.executable, "-m", "testbed.stacks"]
    java: list[str | Path] = [home / "bin/java", "-Xmx2G", "-XX:+UseG1GC"]
    java += ["-Djdk.attach.allowAttachSelf=true", "-Dconfig=config.properties"]
    java += ["-cp", home / "opt/trino-server/lib/*", "io.trino.server.TrinoServer"]
    with tempfile.TemporaryDirectory() as folder:
        configure(Path(folder), home, ports[1], aws)
        variables = {"BIND_HOST": "127.0.0.1", "GATEWAY_PORT": str(ports[0])}
        variables |= {"IOT_MTLS_ENABLED": "0", "SFTP_ENABLED": "0"}
        variables |= {"S3_DATA_DIR": f"{folder}/s3", "STATE_DIR": f"{folder}/state"}
        with (
            serving(emulator, Path.cwd(), variables, f"{aws}/_ministack/health"),
            serving(java, Path(folder), {}, f"{trino}/v1/info"),
        ):
            addresses = {"DYNAMERGE_TEST_MINISTACK": aws, "DYNAMERGE_TEST_TRINO": trino}
            return subprocess.call(command, env=os.environ | addresses)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
