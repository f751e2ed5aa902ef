"""The reading threads: busy ones, or the workers of an API server."""

import collections
import itertools
import random
import threading
import time
from collections.abc import Sequence

from benchmarks.contention import workloads
from benchmarks.contention.settings import Cell
from benchmarks.contention.strategies import Strategy
from benchmarks.contention.workloads import WORKLOADS, Request
from benchmarks.shared.agents import Chassis

_MOST_LATENCIES = 4000


class Reader(threading.Thread):
    """`origin` and `stop_at` are on the monotonic clock, and are set before the thread starts."""

    def __init__(self, cell: Cell, strategy: Strategy) -> None:
        super().__init__()
        self._cell, self._strategy = cell, strategy
        self.origin = self.stop_at = 0.0
        self.reads = self.torn = self.unserved = 0
        self.errors: collections.Counter[str] = collections.Counter()
        self.latencies: list[float] = []
        self.slowest = 0.0

    def wind_up(self) -> None:
        """Called when the measured time is over."""


class BusyReader(Reader):
    """Begins each read as soon as the last has ended."""

    def __init__(self, cell: Cell, strategy: Strategy, number: int) -> None:
        super().__init__(cell, strategy)
        chance = random.Random(f"{cell.seed}/{number}")
        chassis = (Chassis(chance.randrange(cell.chassis)) for _ in range(1024))
        self._keys = [workloads.key_for(cell.workload, each) for each in chassis]

    def wind_up(self) -> None:
        self.stop_at = 0

    def run(self) -> None:
        read, strategy, clock = WORKLOADS[self._cell.workload], self._strategy, time.monotonic
        if self._cell.readers_begin:
            time.sleep(max(self.origin + self._cell.readers_begin - clock(), 0))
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
                    if len(self.latencies) >= _MOST_LATENCIES:
                        del self.latencies[::2]
                        stride *= 2
            before = after


class Worker(Reader):
    """Takes the next request whenever it is free. Latency counts from when that was due."""

    def __init__(self, cell: Cell, strategy: Strategy, queue: collections.deque[Request]) -> None:
        super().__init__(cell, strategy)
        self._queue = queue

    def run(self) -> None:
        while request := self._take():
            if (pause := self.origin + request.due - time.monotonic()) > 0:
                time.sleep(pause)
            counts = request.due >= self._cell.warm_up
            if time.monotonic() >= self.stop_at:
                self.unserved += counts  # its wait so far still counts, or overload would pay
            elif self._serve(request):
                self.reads += counts
            if counts:
                self.latencies.append(time.monotonic() - self.origin - request.due)
        self.slowest = max(self.latencies, default=0.0)

    def _take(self) -> Request | None:
        try:
            return self._queue.popleft()
        except IndexError:
            return None

    def _serve(self, request: Request) -> bool:
        try:
            self.torn += not WORKLOADS[request.workload](self._strategy, request.key)
        except Exception as error:
            self.errors[f"{type(error).__name__}: {error}"] += 1
            return False
        return True


def make(cell: Cell, strategy: Strategy) -> Sequence[Reader]:
    if cell.workload == workloads.API:
        queue = collections.deque(workloads.requests(cell))
        return [Worker(cell, strategy, queue) for _ in range(cell.readers)]
    return [BusyReader(cell, strategy, number) for number in range(cell.readers)]
