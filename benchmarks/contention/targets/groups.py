"""The groups of measurements, by the names that --only takes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from benchmarks.contention.targets import (
    baseline,
    cases,
    contended,
    followers,
    growth,
    large,
    one_thread,
    ordered,
)
from benchmarks.contention.targets.cases import Trial
from benchmarks.feed import acks
from benchmarks.shared.scoreboard import Row


class Group(NamedTuple):
    title: str
    measure: Callable[[Trial], Iterator[Row]]


def _acks(trial: Trial) -> Iterator[Row]:
    return acks.measure(5000, 3 * trial.duration, trial.repeats)


_LOAD = "busy readers, 10,000 agents, 1,000 events/s"
GROUPS = {
    "baseline": Group("one thread, against the checkout of --baseline", baseline.measure),
    "writes": Group("two puts, 10,000 keys", partial(cases.measure, one_thread.writes)),
    "uncontended": Group("one thread, 10,000 agents", partial(cases.measure, one_thread.reads)),
    "versions": Group("what a version costs", partial(cases.measure, one_thread.versions)),
    "growth": Group("many versions, watches and keys", partial(cases.measure, growth.caches)),
    "ordered": Group("a sorted index of 100,000 values", partial(cases.measure, ordered.cases)),
    "large": Group("counts, queues, bulk updates and memory", large.measure),
    "followers": Group("loads, watches and event loops", followers.measure),
    "scan": Group(f"4 {_LOAD}", contended.scan),
    "slow-scan": Group(f"4 {_LOAD}", partial(contended.on_a_version, "slow-scan")),
    "late-scan": Group(f"4 {_LOAD}", partial(contended.on_a_version, "late-scan")),
    "by-id": Group(f"4 {_LOAD}", contended.by_id),
    "start": Group(f"the p99 lag by how a run began, 4 {_LOAD}", contended.start),
    "no-gil": Group(f"free-threaded Python, 2 {_LOAD}", contended.without_the_gil),
    "database": Group("a real server with 5,000 chassis", _acks),
    "scaling": Group("a registry of 100,000 agents", partial(cases.measure, growth.registries)),
}
SETS = {
    "contended": ("scan", "slow-scan", "late-scan", "by-id", "start"),
    "all": tuple(name for name in GROUPS if name != "baseline"),
}


def chosen(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(each for name in names for each in SETS.get(name, (name,))))
