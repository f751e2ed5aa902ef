"""Measures one cell. Run it in a process of its own."""

import collections
import gc
import resource
import statistics
import sys
import time
from collections.abc import Sequence

from benchmarks.contention import readers, sources
from benchmarks.contention.readers import Reader
from benchmarks.contention.results import ENOUGH, Sample, percentiles
from benchmarks.contention.settings import Cell
from benchmarks.contention.strategies import STRATEGIES, Strategy
from benchmarks.shared import machine
from benchmarks.shared.agents import population

_LEAD = 0.02  # for the threads to start
_FEWEST_BATCHES = 2  # readers go on a little, if they have met almost no write
_OVERTIME = 0.3


def measure(cell: Cell, remote: str | None, strategy: Strategy | None = None) -> Sample:
    sys.setswitchinterval(cell.switch_interval)
    gc.freeze()  # the imports, which the collection below need not visit
    calibration = machine.calibrate()
    baseline = _peak_mb()
    strategy = strategy or STRATEGIES[cell.strategy]([] if remote else population(cell.chassis))
    source = sources.Ovsdb(cell, strategy, remote) if remote else sources.Memory(cell, strategy)
    threads = readers.make(cell, strategy)
    gc.collect()
    gc.freeze()
    elapsed, cores = _run(cell, source, threads)

    counts = [reader.reads for reader in threads]
    latencies = [seconds * 1e6 for reader in threads for seconds in reader.latencies]
    lags = _counted_ms(source.lags, cell)
    errors = sum((reader.errors for reader in threads), collections.Counter[str]())
    sample: Sample = {
        "reads_per_s": sum(counts) / elapsed,
        "errors": errors.total(),
        "error_messages": dict(errors.most_common(5)),
        "torn": sum(reader.torn for reader in threads),
        "read_us": percentiles(latencies) | {"max": max(r.slowest for r in threads) * 1e6},
        "lag_ms": percentiles(lags),
        "fairness": min(counts) / statistics.fmean(counts) if any(counts) else 0.0,
        "peak_mb": _peak_mb() - baseline,
        "cpu_percent": 100 * cores,
        "unserved": sum(reader.unserved for reader in threads),
        "reads_by_reader": counts,
        "calibration_s": calibration,
        "raw_read_us": _thinned(latencies),
        "raw_lag_ms": _thinned(lags),
    }
    if source.lateness:
        lateness = _counted_ms(source.lateness, cell)
        sample["late_ms"], sample["raw_late_ms"] = percentiles(lateness), _thinned(lateness)
    return sample


def _run(cell: Cell, source: sources.Source, threads: Sequence[Reader]) -> tuple[float, float]:
    """Return how long the measured part took, and how many cores it kept busy."""
    origin = time.monotonic() + _LEAD + cell.readers * 0.0002
    begin = origin + cell.warm_up
    end = begin + cell.duration
    source.start(origin)
    for reader in threads:
        reader.origin, reader.stop_at = origin, end + _OVERTIME
        reader.start()
    time.sleep(max(begin - time.monotonic(), 0))
    woken, cpu_before = time.monotonic(), time.process_time()
    time.sleep(max(end - time.monotonic(), 0))
    while source.batches < _FEWEST_BATCHES and time.monotonic() < end + _OVERTIME:
        time.sleep(0.01)
    for reader in threads:
        reader.wind_up()
    for reader in threads:
        reader.join()
    cpu, now = time.process_time() - cpu_before, time.monotonic()
    source.finish()
    return now - begin, cpu / (now - woken)


def _counted_ms(delays: Sequence[sources.Delay], cell: Cell) -> list[float]:
    """Those after the warm-up; or all, if events are so rare that none came then."""
    counted = [delay for delay in delays if delay.due >= cell.warm_up]
    return [delay.seconds * 1e3 for delay in counted or delays]


def _thinned(values: Sequence[float]) -> list[float]:
    """A run that has too few values for a p99 keeps them all, so that repeats can be pooled."""
    return [round(value, 3) for value in values[:: len(values) // ENOUGH["p99"] + 1]]


def _peak_mb() -> float:
    per_megabyte = 1 << 20 if sys.platform == "darwin" else 1 << 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / per_megabyte
