"""The groups of targets, by the names that --only takes."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from benchmarks.contention.targets import (
    contended,
    database,
    scaling,
    uncontended,
    versions,
    writes,
)
from benchmarks.contention.targets.trial import Trial
from benchmarks.shared.scoreboard import Row


class Group(NamedTuple):
    title: str
    measure: Callable[[Trial], Iterator[Row]]


_LOAD = "4 busy readers, 10,000 agents, 1,000 events/s"
GROUPS = {
    "writes": Group("two puts on one thread, 10,000 keys", writes.measure),
    "uncontended": Group("one thread, 10,000 agents", uncontended.measure),
    "versions": Group("what a version costs", versions.measure),
    "scan": Group(_LOAD, contended.scan),
    "slow-scan": Group(_LOAD, contended.slow_scan),
    "by-id": Group(_LOAD, contended.by_id),
    "start": Group("the p99 lag beside busy scans, by how the run began", contended.start),
    "no-gil": Group(f"free-threaded Python, {_LOAD}", contended.without_the_gil),
    "database": Group("a real server with 5,000 chassis", database.measure),
    "scaling": Group("the cost with 100,000 agents, over that with 10,000", scaling.measure),
}
SETS = {"contended": ("scan", "slow-scan", "by-id", "start"), "all": tuple(GROUPS)}


def chosen(names: Sequence[str] | None) -> list[str]:
    return list(dict.fromkeys(each for name in names or GROUPS for each in SETS.get(name, (name,))))
