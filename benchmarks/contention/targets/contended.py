"""Targets for busy readers beside a writer.

Each compares neighbouring runs, in many short pairs, because a shared machine changes its speed
within seconds.
"""

import statistics
from collections.abc import Iterator, Sequence

from benchmarks.contention import campaign
from benchmarks.contention.results import Sample
from benchmarks.contention.settings import Cell
from benchmarks.contention.targets.trial import Trial
from benchmarks.shared import machine
from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.text import number

Runs = Sequence[Sample]

_LOCK, _VERSION = "rwcache", "rwcache-version"
_WAYS = {_LOCK: "under read()", _VERSION: "on a version"}
_SAME_LAG = 2  # a stall that feeds on itself costs ten times or more


def _run(workload: str, strategies: Sequence[str], trial: Trial, count: int) -> list[Runs]:
    cells = [Cell(workload=workload, strategy=s, duration=trial.duration) for s in strategies]
    return [result["samples"] for result in campaign.run(cells, count).values()]


def _speed(work: str, ours: Runs, copy: Runs, target: float | None) -> Row:
    rates = [[max(run["reads_per_s"], 1e-9) for run in side] for side in (ours, copy)]
    times = [(1 / a, 1 / b) for a, b in zip(*rates, strict=True)]
    figures = " / ".join(number(statistics.median(side)) for side in rates)
    return compare(f"reads/s {work}", "copy", times, target)._replace(figures=figures)


def _lags(ours: Runs, theirs: Runs) -> list[tuple[float, float]]:
    pairs = zip(ours, theirs, strict=True)
    return [(a["lag_ms"]["p99"] / 1000, b["lag_ms"]["p99"] / 1000) for a, b in pairs]


def _lower_lag(against: str, ours: Runs, theirs: Runs, target: float | None) -> Row:
    return compare("  p99 lag, times lower", against, _lags(ours, theirs), target)


def _faults(*sides: Runs) -> Row:
    count = sum(run["errors"] + run["torn"] for side in sides for run in side)
    return Row("our exceptions and torn reads", "", "", count, 0, at_most=True, unit="")


def scan(trial: Trial) -> Iterator[Row]:
    order = (_LOCK, "copy", _VERSION, "copy-polite")
    lock, copy, version, polite = _run("scan", order, trial, 4 * trial.repeats - 1)
    yield _speed(_WAYS[_LOCK], lock, copy, trial.goal(1, pure=0.9))
    yield _lower_lag("copy", lock, copy, trial.goal(5, pure=4))
    yield _lower_lag("copy-polite", lock, polite, None)
    yield _speed(_WAYS[_VERSION], version, copy, trial.goal(1.15))
    yield _lower_lag("copy", version, copy, trial.goal(4))
    yield _lower_lag("copy-polite", version, polite, None)
    yield _faults(lock, version)


def slow_scan(trial: Trial) -> Iterator[Row]:
    version, copy = _run("slow-scan", (_VERSION, "copy"), trial, 2 * trial.repeats - 1)
    yield _speed(_WAYS[_VERSION], version, copy, trial.goal(0.95))
    yield compare(
        "  p99 lag, times higher", "copy", _lags(version, copy), trial.goal(2), at_most=True
    )
    yield _faults(version)


def by_id(trial: Trial) -> Iterator[Row]:
    ours, copy = _run("by-id", (_LOCK, "copy"), trial, 3 * trial.repeats - 2)
    yield _speed("with get()", ours, copy, trial.goal(0.95))
    yield _lower_lag("copy", ours, copy, None)
    yield _faults(ours)


def start(trial: Trial) -> Iterator[Row]:
    """The control is a run whose readers meet a steady stream of writes from their first read."""
    bad_starts = {"quiet": "a quiet spell", "stall": "a stall"}
    cells = {
        (strategy, how): Cell(strategy=strategy, start=how, duration=trial.duration)
        for strategy in _WAYS
        for how in ("quiet", "writers-first", "stall")
    }
    results = campaign.run(cells.values(), 2 * trial.repeats - 1)
    for strategy, way in _WAYS.items():
        steady = results[cells[strategy, "writers-first"]]["samples"]
        for how, name in bad_starts.items():
            lags = _lags(results[cells[strategy, how]]["samples"], steady)
            yield compare(f"{way}, after {name}", "steady writes", lags, _SAME_LAG, at_most=True)


def without_the_gil(trial: Trial) -> Iterator[Row]:
    way = _WAYS[_VERSION]
    if machine.describe()["gil"]:
        yield Row(f"reads/s {way}", "copy", "needs --python python3.14t", None, trial.goal(1.3))
        return
    version, copy = _run("scan", (_VERSION, "copy"), trial, 3 * trial.repeats - 2)
    yield _speed(way, version, copy, trial.goal(1.3))
    yield _lower_lag("copy", version, copy, trial.goal(1))
    yield _faults(version)
