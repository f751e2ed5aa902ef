"""Searches for the highest rate of the workload `api` that each road bears."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from benchmarks.contention import runner
from benchmarks.contention.results import ENOUGH, Figures, Result, Sample, is_known
from benchmarks.contention.settings import MOST_EVENTS, Cell
from benchmarks.contention.strategies import STRATEGIES, Strategy
from benchmarks.contention.workloads import API
from benchmarks.shared.agents import population
from benchmarks.shared.text import progress

LIMIT_MS = 10
SIZES = (1000, 10_000, 100_000)
# From one to the next, one thing changes: the copy goes, the index comes, loops use versions.
ROADS = ("copy", "rwcache-no-index", "rwcache", "rwcache-version")

_FIRST_RATE_TIMES_AGENTS = 4e7  # only a guess to start from: a scan's time grows with the agents
_FINEST_STEP = 1.1
# A probe lasts until it has enough requests for a p99, within these multiples of the duration.
# At the usual settings the first gives enough events too, and the second sets the lowest rate.
_SHORTEST, _LONGEST = 1.5, 7


def is_borne(probe: Figures) -> bool:
    reads = probe["read_us"]
    return is_known(reads, "p99") and reads["p99"] < LIMIT_MS * 1000 and not probe.get("unserved")


def search(base: Cell, rounds: int) -> list[tuple[Cell, Sample]]:
    """The roads take turns, so that a noisy spell hits all alike. Run it in a fresh process."""
    agents, base = population(base.chassis), dataclasses.replace(base, workload=API)
    searches = [
        _staircase(dataclasses.replace(base, strategy=road), STRATEGIES[road](agents))
        for road in ROADS
    ]
    turns = progress(searches * rounds, "Probes")
    return [probe for probes in turns for probe in itertools.islice(probes, 1)]


def _staircase(base: Cell, strategy: Strategy) -> Iterator[tuple[Cell, Sample]]:
    """Go up after a success and down after a failure, in smaller steps after each turn.

    A bisection would never recover from one probe that the machine's noise has spoilt.
    """
    rate, step, was_borne = _FIRST_RATE_TIMES_AGENTS / base.agents, 2.0, None
    shortest, lowest = _SHORTEST * base.duration, ENOUGH["p99"] / (_LONGEST * base.duration)
    failures_at_lowest = 0
    while failures_at_lowest < 2:
        rate = min(max(rate, lowest), MOST_EVENTS / shortest)
        duration = max(ENOUGH["p99"] / rate, shortest)
        cell = dataclasses.replace(base, requests=rate, duration=duration)
        sample = runner.measure(cell, None, strategy)
        yield cell, sample
        borne = is_borne(sample)
        failures_at_lowest += rate == lowest and not borne
        if was_borne not in (None, borne):
            step = max(step**0.5, _FINEST_STEP)
        rate, was_borne = rate * step if borne else rate / step, borne


def highest(probes: Sequence[Result], agents: int, road: str) -> Result | None:
    """Noise mixes the outcomes, so pick the success up to which successes lead by the most."""
    own = [probe for probe in probes if (probe["agents"], probe["strategy"]) == (agents, road)]
    lead, candidates = 0, {}
    for probe in sorted(own, key=lambda probe: probe.get("requests", 0)):
        lead += 1 if is_borne(probe) else -1
        if is_borne(probe):
            candidates[lead] = probe
    return candidates[max(candidates)] if candidates else None
