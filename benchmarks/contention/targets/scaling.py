"""Targets for ten times the agents. Flat allows 2x and linear 20x, for the CPU's caches."""

import itertools
import time
from collections.abc import Iterator

from benchmarks.contention.targets.trial import Trial
from benchmarks.shared.agents import Chassis, population
from benchmarks.shared.memory import deep_size
from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.text import number
from rwcache import AgentRegistry

_CHASSIS = 5000


def measure(trial: Trial) -> Iterator[Row]:
    sizes = {"large": population(10 * _CHASSIS), "small": population(_CHASSIS)}
    registries = {name: AgentRegistry(agents) for name, agents in sizes.items()}
    # Not one id over and over: without the GIL, that slows down even a plain dict.
    turns = itertools.cycle(sizes["small"][_CHASSIS:])
    row = trial.timer(**registries, one=Chassis(7).agents()[0], turns=turns)
    rewrite = "next(iter({0}))\nwith {0}.write() as txn: txn.put(txn.discard(next(turns).id))"
    for work, statement in (
        ("get", "{0}.get(one.id)"),
        ("find(host=...)", "{0}.find(host=one.host)"),
        ("a loop, then a write", rewrite),
    ):
        yield row(work, "10,000", *map(statement.format, sizes), 2, at_most=True)

    def load(size: str) -> float:
        start = time.process_time()
        AgentRegistry(sizes[size])
        return time.process_time() - start

    loads = [(load("large"), load("small")) for _ in range(2 * trial.repeats - 1)]
    yield compare("load", "10,000", loads, 20, at_most=True)
    large, small = (deep_size(registries[size]) / 1e6 for size in sizes)
    figures = f"{number(large)} MB / {number(small)} MB"
    yield Row("memory", "10,000", figures, large / small, 20, at_most=True)
