"""The shape of the results, in memory and as JSON. Older files lack the keys not required."""

from collections.abc import Iterable, Sequence
from typing import Annotated, NotRequired, TypedDict

from msgspec import Meta

from benchmarks.shared.machine import Machine

FORMAT = 1

# `stored.load` has msgspec check a file against these types.
Figure = Annotated[float, Meta(ge=0, le=1e15)]
Count = Annotated[int, Meta(ge=0, le=10**15)]


class Percentiles(TypedDict):
    p50: Figure
    p99: Figure
    max: Figure


class Figures(TypedDict):
    reads_per_s: Figure
    errors: Count
    torn: Count
    read_us: Percentiles
    lag_ms: Percentiles
    fairness: Figure
    peak_mb: Figure
    cpu_percent: NotRequired[Figure]  # of one core, for the whole process
    unserved: NotRequired[Count]  # requests that were still waiting when the run ended
    late_ms: NotRequired[Percentiles]  # from an event's due time to the server's commit


class Sample(Figures):
    """One run."""

    error_messages: dict[str, Count]
    reads_by_reader: list[Count]
    calibration_s: Figure
    raw_read_us: list[Figure]
    raw_lag_ms: list[Figure]


class Load(TypedDict):
    source: str
    agents: Count
    readers: Count
    writers: Count
    rate: Figure
    duration: Figure
    seed: int
    switch_interval: Figure
    requests: NotRequired[Figure]
    start: NotRequired[str]


class Settings(Load):
    repeats: Count


class Result(Load, Figures):
    """All the runs of one strategy under one workload."""

    workload: str
    strategy: str
    spread: Figure
    samples: Annotated[list[Sample], Meta(min_length=1)]


Results = Annotated[list[Result], Meta(min_length=1)]


class Document(TypedDict):
    format: int
    machine: Machine
    settings: Settings
    warnings: list[str]
    results: Results
    sweeps: dict[str, Results]
    probes: NotRequired[list[Result]]  # the runs of the search behind the verdict
    other_pythons: list["Document"]


def percentiles(values: Iterable[float]) -> Percentiles:
    ranked = sorted(values) or [0.0]
    return {
        "p50": ranked[len(ranked) // 2],
        "p99": ranked[len(ranked) * 99 // 100],
        "max": ranked[-1],
    }


def pick(results: Iterable[Result], workload: str, strategy: str) -> Result | None:
    return next(
        (r for r in results if (r["workload"], r["strategy"]) == (workload, strategy)), None
    )


def by_workload(results: Sequence[Result]) -> dict[str, list[Result]]:
    names = dict.fromkeys(result["workload"] for result in results)
    return {name: [r for r in results if r["workload"] == name] for name in names}
