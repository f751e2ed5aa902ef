"""Whether the time and the memory of a load grow in step with the database."""

import gc
import resource
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.shared.database import PATIENCE, filled_sandbox
from benchmarks.shared.processes import in_fresh_process
from benchmarks.shared.scoreboard import Row
from benchmarks.shared.text import duration, number
from rwcache import ovn

_REPEATS = 3
_NEARLY_LINEAR = 1.5  # a quadratic cost would give 10


def measure(small: int, large: int) -> Iterator[Row]:
    medians = []
    for chassis in (large, small):
        with filled_sandbox(chassis) as lab:
            runs = [in_fresh_process(_load, lab.sb, chassis) for _ in range(_REPEATS)]
        medians.append([statistics.median(figures) for figures in zip(*runs, strict=True)])
    names = ("load time", "memory after it", "peak memory")
    for name, text, many, few in zip(names, (duration, _mb, _mb), *medians, strict=True):
        work, ratio = f"{name}, per chassis of {large:,}", (many / large) / (max(few, 1e-9) / small)
        figures = f"{text(many)} / {text(few)} in all"
        yield Row(work, f"of {small:,}", figures, ratio, _NEARLY_LINEAR, at_most=True)


def _mb(size: float) -> str:
    return f"{number(size / 1e6)} MB"


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def _load(sb: str, chassis: int) -> tuple[float, float, float]:
    """Memory is what the whole process has gained, rows and all."""
    before, start = _resident(), time.perf_counter()
    with ovn.connect(sb, timeout=PATIENCE) as site:
        elapsed = time.perf_counter() - start
        if len(site.agents) != 2 * chassis:
            raise RuntimeError("the load was not complete")
        gc.collect()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return elapsed, _resident() - before, peak - before
