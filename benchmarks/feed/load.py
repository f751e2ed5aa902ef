"""The time and the memory of a first load."""

import gc
import resource
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.shared.database import PATIENCE, filled_sandbox
from benchmarks.shared.processes import in_fresh_process
from benchmarks.shared.scoreboard import Row
from benchmarks.shared.text import duration, megabytes
from rwcache import ovn

_REPEATS = 3


def measure(chassis: int) -> Iterator[Row]:
    with filled_sandbox(chassis) as lab:
        runs = [in_fresh_process(_load, lab.sb, chassis) for _ in range(_REPEATS)]
    seconds, kept, peak = map(statistics.median, zip(*runs, strict=True))
    yield Row(f"loading {chassis:,} chassis", "", duration(seconds))
    yield Row("  memory after it", "", megabytes(kept))
    yield Row("  peak memory", "", megabytes(peak))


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
