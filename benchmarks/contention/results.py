"""The shape of the results, in memory and as JSON. Older files lack the keys not required."""

from collections.abc import Iterable, Sequence
from typing import Literal, NewType, NotRequired, TypedDict

from benchmarks.shared.machine import Machine

FORMAT = 1
ENOUGH = {"p50": 10, "p99": 500}  # values, so that five lie above the percentile

Seed = NewType("Seed", int)  # the only number that may be negative or huge


class Percentiles(TypedDict):
    p50: float
    p99: float
    max: float
    count: NotRequired[int]  # of the values


class Figures(TypedDict):
    reads_per_s: float
    errors: int
    torn: int
    read_us: Percentiles
    lag_ms: Percentiles
    fairness: float
    peak_mb: float
    cpu_percent: NotRequired[float]  # of one core, for the whole process
    unserved: NotRequired[int]  # requests that were still waiting when the run ended
    late_ms: NotRequired[Percentiles]  # from an event's due time to the server's commit


class Sample(Figures):
    """One run."""

    error_messages: dict[str, int]
    reads_by_reader: list[int]
    calibration_s: float
    raw_read_us: list[float]
    raw_lag_ms: list[float]
    raw_late_ms: NotRequired[list[float]]


class Load(TypedDict):
    source: str
    agents: int
    readers: int
    writers: int
    rate: float
    duration: float
    seed: Seed
    switch_interval: float
    requests: NotRequired[float]
    start: NotRequired[str]


class Settings(Load):
    repeats: int


class Result(Load, Figures):
    """All the runs of one strategy under one workload."""

    workload: str
    strategy: str
    spread: float
    samples: list[Sample]


class Document(TypedDict):
    format: int
    machine: Machine
    settings: Settings
    warnings: list[str]
    results: list[Result]
    sweeps: dict[str, list[Result]]
    probes: NotRequired[list[Result]]  # the runs of the search behind the verdict
    other_pythons: list["Document"]


def percentiles(values: Sequence[float]) -> Percentiles:
    ranked = sorted(values) or [0.0]
    return {
        "p50": ranked[len(ranked) // 2],
        "p99": ranked[len(ranked) * 99 // 100],
        "max": ranked[-1],
        "count": len(values),
    }


def is_known(figures: Percentiles, which: Literal["p50", "p99"]) -> bool:
    """Whether it rests on enough values to be shown. Files from before 2.0 do not say."""
    return figures.get("count", ENOUGH[which]) >= ENOUGH[which]


def pick(results: Iterable[Result], workload: str, strategy: str) -> Result | None:
    return next(
        (r for r in results if (r["workload"], r["strategy"]) == (workload, strategy)), None
    )


def by_workload(results: Sequence[Result]) -> dict[str, list[Result]]:
    names = dict.fromkeys(result["workload"] for result in results)
    return {name: [r for r in results if r["workload"] == name] for name in names}
