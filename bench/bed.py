"""What every benchmark uses: the binaries, a scratch folder and a loopback environment."""

import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parent.parent

Size = TypeVar("Size")
Variables = dict[str, str]


@dataclass(frozen=True)
class Run:
    lines: list[Any]
    seconds: float
    peak_bytes: int


class Bed:
    def __init__(self, folder: Path, bin_dir: Path, is_quick: bool) -> None:
        self.folder = folder
        self.bin_dir = bin_dir.resolve()
        self.function = self.bin_dir / "dynamerge-lambda"
        self.is_quick = is_quick
        self.table_rows = self.size(500_000, quick=2_000)
        self.batch_records = self.size(1_000, quick=20)
        # Bound but not listening, so that any call to AWS is refused.
        self.no_aws = socket.socket()
        self.no_aws.bind(("127.0.0.1", 0))

    def size(self, full: Size, quick: Size) -> Size:
        return quick if self.is_quick else full

    def scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def environment(self, variables: Variables) -> Variables:
        return variables | {
            "HOME": str(self.folder),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.no_aws.getsockname()[1]}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "bench",
            "AWS_SECRET_ACCESS_KEY": "bench",
        }

    def cli(self, variables: Variables, *arguments: str | Path) -> Run:
        """Runs `dynamerge --json`, which must succeed."""
        command = [self.bin_dir / "dynamerge", *arguments, "--json"]
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as log:
            start, peak = time.perf_counter(), 0
            process = subprocess.Popen(
                command, env=self.environment(variables), stdout=out, stderr=log
            )
            # The peak that wait4 reports would include this process's, from before the exec.
            while process.poll() is None:
                peak = max(peak, peak_bytes(process.pid))
                time.sleep(0.01)
            seconds = time.perf_counter() - start
            out.seek(0)
            log.seek(0)
            if process.returncode:
                raise RuntimeError(f"dynamerge {arguments[0]} failed:\n{log.read().decode()}")
            return Run([json.loads(line) for line in out], seconds, peak)


def peak_bytes(pid: int) -> int:
    """Returns the peak resident memory so far, or 0 once the process has ended."""
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) * 1024 if peak else 0


@contextmanager
def one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
