"""Targets for versions: they cost a writer next to nothing, however large the cache."""

import itertools
from collections.abc import Iterator

from benchmarks.contention.targets.trial import Trial
from benchmarks.shared.scoreboard import Row
from rwcache import RWCache


def measure(trial: Trial) -> Iterator[Row]:
    sizes = {"large": 300_000, "small": 1000, "with_version": 1000, "without": 1000}
    caches = {name: RWCache(dict.fromkeys(range(size))) for name, size in sizes.items()}
    row = trial.timer(**caches, kept=caches["with_version"].version(), new=itertools.count())
    request = "version = {0}.version()\n{0}[7] = next(new)\nversion[7]"
    both = request.format("large"), request.format("small")
    yield row("a version, a put and a lookup, 300,000 keys", "1,000 keys", *both, 0.33)
    puts = "with_version[7] = next(new)", "without[7] = next(new)"
    yield row("a put beside a live version", "no version", *puts, None, at_most=True)
