"""The figures by which a workload is judged."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.contention.results import Figures
from benchmarks.contention.workloads import API

_CLEAR = 1.15  # a smaller ratio is called a draw


class Measure(NamedTuple):
    name: str
    unit: str
    of: Callable[[Figures], float]
    more_is_better: bool = False
    logarithmic: bool = False

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def rank(self, figures: Figures) -> float:
        """Lowest for the best."""
        return -self.of(figures) if self.more_is_better else self.of(figures)

    def beats(self, one: Figures, other: Figures) -> bool:
        """Whether `one` is clearly better."""
        high, low = (one, other) if self.more_is_better else (other, one)
        return self.of(high) > _CLEAR * self.of(low)


READS = Measure("reads/s", "", lambda f: f["reads_per_s"], more_is_better=True)
CPU = Measure("CPU", "%", lambda f: f["cpu_percent"])
LATENCY = Measure("read p99", "ms", lambda f: f["read_us"]["p99"] / 1000, logarithmic=True)
LAG = Measure("lag p99", "ms", lambda f: f["lag_ms"]["p99"], logarithmic=True)


def for_workload(name: str) -> tuple[Measure, ...]:
    """On a schedule all strategies read at one rate, so what counts is the cost."""
    return (CPU, LATENCY, LAG) if name == API else (READS, LAG)


def ratio(ours: float, theirs: float) -> float:
    return ours / max(theirs, 1e-9)
