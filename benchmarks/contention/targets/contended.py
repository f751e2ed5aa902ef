"""Busy readers beside a writer.

Each ratio is from neighbouring runs, in many short pairs, because a shared machine changes its
speed within seconds.
"""

import dataclasses
import statistics
from collections.abc import Iterator

from benchmarks.contention import campaign, strategies
from benchmarks.contention.results import Result, is_known
from benchmarks.contention.settings import Cell
from benchmarks.contention.targets.cases import Trial
from benchmarks.shared import machine
from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.text import number

_LOCK, _VERSION = "rwcache", "rwcache-version"
_WAYS = {_LOCK: "under read()", _VERSION: "on a version"}


def _lag(work: str, against: str, ours: Result, theirs: Result) -> Row:
    runs = list(zip(ours["samples"], theirs["samples"], strict=True))
    if not all(is_known(run["lag_ms"], "p99") for pair in runs for run in pair):
        return Row(work, against, "too few events")
    lags = [(a["lag_ms"]["p99"] / 1000, b["lag_ms"]["p99"] / 1000) for a, b in runs]
    return compare(work, against, lags, delay=True)


def _duels(base: Cell, trial: Trial, *duels: tuple[str, str]) -> Iterator[Row]:
    """Each duel is one of our strategies and a rival."""
    cells = {
        name: dataclasses.replace(base, strategy=name, duration=trial.duration)
        for duel in duels
        for name in duel
    }
    results = campaign.run(cells.values(), 3 * trial.repeats - 2)
    for way, rival in duels:
        ours, theirs = results[cells[way]], results[cells[rival]]
        rates = [[max(run["reads_per_s"], 1e-9) for run in r["samples"]] for r in (ours, theirs)]
        times = [(1 / a, 1 / b) for a, b in zip(*rates, strict=True)]
        figures = " / ".join(number(statistics.median(side)) for side in rates)
        work = f"reads/s {'with get()' if base.workload == 'by-id' else _WAYS[way]}"
        yield compare(work, rival, times)._replace(figures=figures)
        yield _lag("  p99 lag", rival, ours, theirs)
    faults = sum(r["errors"] + r["torn"] for r in results.values() if r["strategy"] in _WAYS)
    yield Row("our exceptions and torn reads", "", f"{faults:,}")


def scan(trial: Trial) -> Iterator[Row]:
    return _duels(Cell(), trial, (_LOCK, "copy"), (_VERSION, "copy"), (_VERSION, "copy-polite"))


def on_a_version(workload: str, trial: Trial) -> Iterator[Row]:
    return _duels(Cell(workload=workload), trial, (_VERSION, "copy"))


def by_id(trial: Trial) -> Iterator[Row]:
    return _duels(Cell(workload="by-id"), trial, (_LOCK, "copy"))


def start(trial: Trial) -> Iterator[Row]:
    """The control is a run whose readers meet a steady stream of writes from their first read."""
    starts = ("quiet", "writers-first", "stall")
    for way, text in _WAYS.items():
        cells = [Cell(strategy=way, start=how, duration=trial.duration) for how in starts]
        quiet, steady, stall = campaign.run(cells, 2 * trial.repeats - 1).values()
        yield _lag(f"{text}, after a quiet spell", "steady writes", quiet, steady)
        yield _lag(f"{text}, after a stall", "steady writes", stall, steady)


def without_the_gil(trial: Trial) -> Iterator[Row]:
    if machine.describe()["gil"]:
        yield Row("reads/s", "", "needs --python python3.14t")
        return
    duels = [(_LOCK, "pthread")] if strategies.is_installed("pthread") else []
    yield from _duels(Cell(readers=2), trial, *duels, (_VERSION, "copy"))
