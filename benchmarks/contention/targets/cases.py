"""What a group is told, and how it times pairs of statements against each other."""

import time
import timeit
import tracemalloc
from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks.shared.scoreboard import Row, compare

_SLICE = 0.005
_PATIENCE = 3.0  # seconds, after which five pairs will do


class Trial(NamedTuple):
    repeats: int = 3  # each group multiplies this by what its noise calls for
    duration: float = 0.5  # seconds, of one contended run
    form: str = "accelerated"
    baseline: str = ""  # the folder of another checkout


class Case(NamedTuple):
    work: str
    against: str
    ours: str
    theirs: str | None  # None: the rival is not installed


Timer = Callable[[], float]  # gives the seconds that some work takes
Names = dict[str, object]  # the globals of the statements
Cases = Callable[[], tuple[Names, list[Case]]]


def measure(prepare: Cases, trial: Trial) -> Iterator[Row]:
    names, cases = prepare()
    for work, against, ours, theirs in cases:
        if theirs is None:
            yield Row(work, against, "not installed")
        else:
            pairs = interleave(timer(ours, names), timer(theirs, names), 13 * trial.repeats)
            yield compare(work, against, pairs)


def interleave(ours: Timer, theirs: Timer, rounds: int) -> list[tuple[float, float]]:
    pairs: list[tuple[float, float]] = []
    end = time.monotonic() + _PATIENCE
    while len(pairs) < rounds and (len(pairs) < 5 or time.monotonic() < end):
        pairs.append((ours(), theirs()))
    return pairs


def timer(statement: str, names: dict[str, object]) -> Timer:
    """Each call repeats the statement for about 5 ms."""
    once = min(timeit.repeat(statement, globals=names, repeat=3, number=1))
    if once < _SLICE / 100:  # then the clock was a good part of that
        once = min(timeit.repeat(statement, globals=names, repeat=3, number=100)) / 100
    # The loop that times a very short statement would be a good part of its time.
    copies = 10 if once < 1e-5 else 1
    repeated = timeit.Timer("\n".join([statement] * copies), globals=names)
    count = max(int(_SLICE / (once * copies)), 1)
    return lambda: repeated.timeit(count) / (count * copies)


def bytes_kept(make: Callable[[], object]) -> int:
    """The memory of what `make` returns, without what was there before."""
    tracemalloc.start()
    try:
        _kept = make()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
