"""Searches for the highest rate of the workload `api` that each road bears."""

import dataclasses
from collections.abc import Iterator, Sequence

from benchmarks.contention import runner
from benchmarks.contention.results import Figures, Result, Sample
from benchmarks.contention.settings import MOST_EVENTS, Cell
from benchmarks.contention.strategies import STRATEGIES
from benchmarks.contention.strategy import Strategy
from benchmarks.contention.workloads import API
from benchmarks.shared.agents import population

LIMIT_MS = 10
SIZES = (1000, 10_000, 100_000)
# From one to the next, one thing changes: the copy goes, the index comes, loops use versions.
ROADS = ("copy", "rwcache-no-index", "rwcache", "rwcache-version")

_FIRST_RATE_TIMES_AGENTS = 2e7  # only a guess to start from: a scan's time grows with the agents
_FINEST_STEP = 1.1
_FEWEST_REQUESTS = 20  # or a probe might have no scan
_ENOUGH_REQUESTS = 300  # for a p99; a probe runs up to three times as long to get them


def is_borne(probe: Figures) -> bool:
    return probe["read_us"]["p99"] < LIMIT_MS * 1000 and not probe.get("unserved")


def search(base: Cell, rounds: int) -> list[tuple[Cell, Sample]]:
    """The roads take turns, so that a noisy spell hits all alike. Run it in a fresh process."""
    agents, base = population(base.chassis), dataclasses.replace(base, workload=API)
    searches = [
        _staircase(dataclasses.replace(base, strategy=road), STRATEGIES[road](agents))
        for road in ROADS
    ]
    return [next(probes) for _ in range(rounds) for probes in searches]


def _staircase(base: Cell, strategy: Strategy) -> Iterator[tuple[Cell, Sample]]:
    """Go up after a success and down after a failure, in smaller steps after each turn.

    A bisection would never recover from one probe that the machine's noise has spoilt.
    """
    rate, step, was_borne = _FIRST_RATE_TIMES_AGENTS / base.agents, 2.0, None
    while True:
        duration = min(max(_ENOUGH_REQUESTS / rate, base.duration), 3 * base.duration)
        rate = min(max(rate, _FEWEST_REQUESTS / duration), MOST_EVENTS / duration)
        cell = dataclasses.replace(base, requests=rate, duration=duration)
        sample = runner.measure(cell, None, strategy)
        yield cell, sample
        borne = is_borne(sample)
        if was_borne not in (None, borne):
            step = max(step**0.5, _FINEST_STEP)
        rate, was_borne = rate * step if borne else rate / step, borne


def highest(probes: Sequence[Result], agents: int, road: str) -> Result | None:
    """The success that best parts the successes from the failures, which noise can mix."""
    own = [probe for probe in probes if (probe["agents"], probe["strategy"]) == (agents, road)]
    lead, candidates = 0, {}
    for probe in sorted(own, key=lambda probe: probe.get("requests", 0)):
        lead += 1 if is_borne(probe) else -1
        if is_borne(probe):
            candidates[lead] = probe
    return candidates[max(candidates)] if candidates else None
