"""Measures one cell, in a process of its own."""

import collections
import gc
import itertools
import random
import resource
import statistics
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any

from benchmarks.contention import sources
from benchmarks.contention.settings import Cell
from benchmarks.contention.strategies import STRATEGIES, Strategy
from benchmarks.contention.workloads import WORKLOADS, key_for
from benchmarks.shared import machine
from benchmarks.shared.agents import Chassis, population

Sample = dict[str, Any]

_KEPT = 500  # raw latencies and lags in each sample
_LEAD = 0.02  # for the threads to start
_FEWEST_BATCHES = 2  # readers go on a little, if they have met almost no write
_OVERTIME = 0.3


class Reader(threading.Thread):
    def __init__(self, cell: Cell, strategy: Strategy, number: int) -> None:
        super().__init__()
        chance = random.Random(f"{cell.seed}/{number}")
        chassis = (Chassis(chance.randrange(cell.chassis)) for _ in range(1024))
        self._keys = [key_for(cell.workload, each) for each in chassis]
        self._cell, self._strategy = cell, strategy
        self.origin = 0.0
        self.stop_at = 0.0
        self.reads = self.torn = 0
        self.errors: collections.Counter[str] = collections.Counter()
        self.latencies: list[float] = []
        self.slowest = 0.0

    def run(self) -> None:
        read, strategy, clock = WORKLOADS[self._cell.workload], self._strategy, time.monotonic
        time.sleep(max(self.origin - clock(), 0))
        counts_from = self.origin + self._cell.warm_up
        stride = 1
        before = clock()
        for key in itertools.cycle(self._keys):
            if before >= self.stop_at:
                return
            try:
                whole = read(strategy, key)
            except Exception as error:
                self.errors[f"{type(error).__name__}: {error}"] += 1
                before = clock()
                continue
            after = clock()
            self.torn += not whole
            if after >= counts_from:
                self.reads += 1
                if after - before > self.slowest:
                    self.slowest = after - before
                if self.reads % stride == 0:  # an even sample, in bounded memory
                    self.latencies.append(after - before)
                    if len(self.latencies) >= 4000:
                        del self.latencies[::2]
                        stride *= 2
            before = after


def measure(cell: Cell, remote: str | None) -> Sample:
    sys.setswitchinterval(cell.switch_interval)
    calibration = machine.calibrate()
    baseline = _peak_mb()
    strategy = STRATEGIES[cell.strategy]([] if remote else population(cell.chassis))
    source = sources.Ovsdb(cell, strategy, remote) if remote else sources.Memory(cell, strategy)
    readers = [Reader(cell, strategy, number) for number in range(cell.readers)]
    gc.collect()
    gc.freeze()

    origin = time.monotonic() + _LEAD + cell.readers * 0.0002
    end = origin + cell.warm_up + cell.duration
    source.start(origin)
    for reader in readers:
        reader.origin, reader.stop_at = origin, end + _OVERTIME
        reader.start()
    time.sleep(max(end - time.monotonic(), 0))
    while source.batches < _FEWEST_BATCHES and time.monotonic() < end + _OVERTIME:
        time.sleep(0.01)
    for reader in readers:
        reader.stop_at = 0
    for reader in readers:
        reader.join()
    elapsed = time.monotonic() - origin - cell.warm_up
    source.finish()

    counts = [reader.reads for reader in readers]
    latencies = [seconds * 1e6 for reader in readers for seconds in reader.latencies]
    lags = [lag * 1e3 for due, lag in source.lags if due >= cell.warm_up]
    lags = lags or [lag * 1e3 for _, lag in source.lags]
    errors = sum((reader.errors for reader in readers), collections.Counter[str]())
    return {
        "reads_per_s": sum(counts) / elapsed,
        "errors": errors.total(),
        "error_messages": dict(errors.most_common(5)),
        "torn": sum(reader.torn for reader in readers),
        "read_us": _percentiles(latencies) | {"max": max(r.slowest for r in readers) * 1e6},
        "lag_ms": _percentiles(lags),
        "fairness": min(counts) / statistics.fmean(counts) if any(counts) else 0.0,
        "peak_mb": _peak_mb() - baseline,
        "reads_by_reader": counts,
        "calibration_s": calibration,
        "raw_read_us": _thinned(latencies),
        "raw_lag_ms": _thinned(lags),
    }


def _percentiles(values: Sequence[float]) -> dict[str, float]:
    ranked = sorted(values) or [0.0]
    return {
        "p50": ranked[len(ranked) // 2],
        "p99": ranked[len(ranked) * 99 // 100],
        "max": ranked[-1],
    }


def _thinned(values: Sequence[float]) -> list[float]:
    return [round(value, 3) for value in values[:: len(values) // _KEPT + 1]]


def _peak_mb() -> float:
    per_megabyte = 1 << 20 if sys.platform == "darwin" else 1 << 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / per_megabyte
