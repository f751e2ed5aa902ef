"""Targets for versions: taking one is O(1), and while it lives the writers pay one copy."""

import operator
import sys
import time
from collections.abc import Iterator

from benchmarks.contention.targets.trial import Trial
from benchmarks.shared.memory import peak_bytes
from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.timing import interleave
from rwcache import RWCache

_KEYS, _FEW_KEYS = 100_000, 100
_WRITES = 200
_THE_SAME = 1.5  # allows for noise; a copy would cost a thousand times as much


def measure(trial: Trial) -> Iterator[Row]:
    table: dict[int, object] = dict.fromkeys(range(_KEYS), 0)
    cache = RWCache(table)
    names: dict[str, object] = {
        "large": cache,
        "small": RWCache(dict.fromkeys(range(_FEW_KEYS), 0)),
    }
    rounds = 13 * trial.repeats
    for work, statement in (
        ("take a version", "{0}.version()"),
        ("take one, drop it, and write", "{0}.version()\n{0}[7] = object()"),
    ):
        pairs = interleave(statement.format("large"), statement.format("small"), names, rounds)
        yield compare(work, f"{_FEW_KEYS} keys", pairs, _THE_SAME, at_most=True)

    first, later = [], []
    for _ in range(rounds):
        version = cache.version()
        first.append((_time_writes(cache, 1), _time_copy(table)))
        beside_it = _time_writes(cache, _WRITES)
        del version
        later.append((beside_it, _time_writes(cache, _WRITES)))
    yield compare("first write beside a live version", "dict.copy()", first, None, at_most=True)
    yield compare("each later write", "no version", later, _THE_SAME, at_most=True)

    # A copy shows as a write that allocates about as much as the table holds.
    version = cache.version()
    peaks = [peak_bytes(operator.setitem, cache, key, object()) for key in range(_WRITES)]
    del version
    copies = sum(peak > sys.getsizeof(table) / 2 for peak in peaks)
    yield Row(f"copies in {_WRITES} writes beside it", "", "", copies, 1, at_most=True, unit="")


def _time_writes(cache: RWCache[int, object], count: int) -> float:
    value = object()
    start = time.perf_counter()
    for key in range(count):
        cache[key] = value
    return (time.perf_counter() - start) / count


def _time_copy(table: dict[int, object]) -> float:
    start = time.perf_counter()
    _kept = table.copy()  # freeing it is no part of the write either
    return time.perf_counter() - start
