"""Results, and how they are printed."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

import duckdb

MB = 1e6


@dataclass(frozen=True)
class Target:
    low: float = 0
    high: float = float("inf")

    def __str__(self) -> str:
        if self.low == self.high:
            return f"{self.low:g}"
        return f"at least {self.low:g}" if self.low else f"at most {self.high:g}"


@dataclass(frozen=True)
class Result:
    """The target applies to the ratio, or to `ours` where there is nothing to compare with."""

    measure: str
    unit: str
    ours: float
    other: float | None = None
    target: Target | None = None
    # If set, the ratio says how many times as fast dynamerge is.
    is_speedup: bool = False

    def judged(self) -> float:
        if self.other is None:
            return self.ours
        return self.other / self.ours if self.is_speedup else self.ours / self.other

    def is_met(self) -> bool:
        return self.target is None or self.target.low <= self.judged() <= self.target.high

    def cells(self) -> list[str]:
        other, ratio, verdict = "", "", ["", ""]
        if self.other is not None:
            other = self.figure(self.other)
            ratio = f"{self.judged():.2f}{' times as fast' if self.is_speedup else ''}"
        if self.target:
            verdict = [str(self.target), "met" if self.is_met() else "**missed**"]
        return [self.measure, self.figure(self.ours), other, ratio, *verdict]

    def figure(self, value: float) -> str:
        return f"{value:,.0f} {self.unit}" if value >= 100 else f"{value:.3g} {self.unit}".strip()


def table(results: list[Result]) -> str:
    head = ["Measure", "dynamerge", "Compared with", "Ratio", "Target", "Result"]
    rows = [head, ["---"] * len(head), *(result.cells() for result in results)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    (threads,) = duckdb.connect().execute("SELECT current_setting('threads')").fetchall()[0]
    return (
        f"Machine: {model[1] if model else platform.machine()}, "
        f"{len(os.sched_getaffinity(0))} cores, {memory:.0f} GiB, Linux {platform.release()}. "
        f"DuckDB {duckdb.__version__} on {threads} threads, Python {platform.python_version()}."
    )
