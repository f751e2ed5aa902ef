"""The figures by which a workload is judged."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from benchmarks.contention.results import Figures, Result, is_known
from benchmarks.contention.workloads import API

_CLEAR = 1.15  # a smaller ratio is called a draw


class Measure(NamedTuple):
    heading: str
    of: Callable[[Figures], float]
    more_is_better: bool = False
    logarithmic: bool = False
    is_known: Callable[[Figures], bool] = lambda _: True

    def beats(self, one: Figures, other: Figures) -> bool:
        """Whether `one` is clearly better."""
        high, low = (one, other) if self.more_is_better else (other, one)
        return self.of(high) > _CLEAR * self.of(low)


READS = Measure("reads/s", lambda f: f["reads_per_s"], more_is_better=True)
CPU = Measure("CPU (%)", lambda f: f["cpu_percent"])


def _delay(key: Literal["read_us", "lag_ms"], which: Literal["p50", "p99"]) -> Measure:
    name, per_ms = ("read", 1000) if key == "read_us" else ("lag", 1)
    return Measure(
        f"{name} {which} (ms)",
        lambda f: f[key][which] / per_ms,
        logarithmic=True,
        is_known=lambda f: is_known(f[key], which),
    )


def delay(key: Literal["read_us", "lag_ms"], results: Sequence[Result]) -> list[Measure]:
    """The p99 if all the results have enough values for it, or else the median, or else nothing."""
    choices = (_delay(key, "p99"), _delay(key, "p50"))
    return [measure for measure in choices if all(map(measure.is_known, results))][:1]


def judging(results: Sequence[Result]) -> list[Measure]:
    """For one workload. On a schedule all strategies read at one rate, so the cost counts."""
    reading = [CPU, *delay("read_us", results)] if results[0]["workload"] == API else [READS]
    return [*reading, *delay("lag_ms", results)]
