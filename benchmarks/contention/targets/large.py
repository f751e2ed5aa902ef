"""What a large table costs: to count, to drain, to fill and to keep."""

import gc
import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from benchmarks.contention.targets import cases
from benchmarks.contention.targets.cases import Case, Names, Trial, bytes_kept
from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.text import duration
from rwcache import Indexes, RWCache, SortedIndex, UniqueIndex


class Lease(NamedTuple):
    address: int
    subnet: int
    due: int


_SORTED: Indexes[Lease] = {"due": SortedIndex(lambda lease: lease.due)}
_THREE: Indexes[Lease] = {
    "address": UniqueIndex(lambda lease: lease.address),
    "subnet": lambda lease: lease.subnet % 100,
    **_SORTED,
}


def _leases(count: int, seed: int = 1) -> dict[int, Lease]:
    chance = random.Random(seed)
    return {key: Lease(key, key, chance.randrange(1_000_000)) for key in range(count)}


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    """Without the garbage collector, as in `timeit`."""
    gc.disable()
    try:
        start = time.perf_counter()
        work(*arguments)
        return time.perf_counter() - start
    finally:
        gc.enable()


def _counts() -> tuple[Names, list[Case]]:
    cache = RWCache(_leases(100_000), indexes={"half": lambda lease: lease.subnet % 2})
    count, listed = "cache.count('half', 0)", "len(cache.lookup_keys('half', 0))"
    return {"cache": cache}, [Case("counting 50,000 values", "lookup_keys", count, listed)]


def _time_for_a_job(jobs: int) -> float:
    def drain() -> None:
        while first := queue.range_keys("priority", limit=1):
            del queue[first[0]]

    queue = RWCache(dict.fromkeys(range(jobs), 0), indexes={"priority": SortedIndex(int)})
    return _seconds(drain) / jobs


def _updates(rounds: range) -> Iterator[Row]:
    new = _leases(300_000, seed=2)
    for work, start in (("new", {}), ("changed", _leases(300_000))):
        pairs = [
            (
                _seconds(RWCache(start, indexes=_SORTED).update, new),
                _seconds(RWCache(start, indexes=_SORTED).replace, new),
            )
            for _ in rounds
        ]
        yield compare(f"update() of 300,000 {work} values, sorted", "replace()", pairs, delay=True)


def _bytes_for_an_entry(indexes: Indexes[Lease]) -> str:
    """Without its key and value. Dicts grow in steps, so this gives the range over one doubling."""
    sizes = [
        bytes_kept(partial(RWCache, _leases(count), indexes=indexes)) / count
        for count in (100_000, 130_000, 160_000)
    ]
    return f"{min(sizes):.0f} to {max(sizes):.0f} bytes"


def _put_beside_a_loop(cache: RWCache[int, Lease]) -> float:
    next(loop := iter(cache))
    seconds = _seconds(cache.update, {0: Lease(0, 0, 0)})
    next(loop)  # so it was unfinished
    return seconds


def measure(trial: Trial) -> Iterator[Row]:
    yield from cases.measure(_counts, trial)
    rounds = range(trial.repeats)
    drains = [(_time_for_a_job(200_000), _time_for_a_job(2000)) for _ in rounds]
    yield compare("taking a job from 200,000 of one priority", "from 2,000", drains)
    yield from _updates(rounds)
    yield Row("an entry without an index", "", _bytes_for_an_entry({}))
    yield Row("  with a unique, a plain and a sorted index", "", _bytes_for_an_entry(_THREE))
    million = RWCache(_leases(1_000_000))
    pause = min(_put_beside_a_loop(million) for _ in rounds)
    yield Row("a put beside an unfinished loop, 1,000,000 keys", "", duration(pause))
    pause = min(_seconds(gc.collect) for _ in rounds)
    yield Row("a full garbage collection, 1,000,000 keys", "", duration(pause))
