"""Times short pieces of work."""

import gc
import time
import timeit
from collections.abc import Callable

Timer = Callable[[], float]  # gives the seconds that some work takes

_SLICE = 0.005
_PATIENCE = 3.0  # seconds, after which five pairs will do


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


def typical(call: Callable[[], object]) -> float:
    """The median time of a call, over about a second but at least three calls."""
    calls = timeit.Timer(call, setup=gc.enable)
    first = calls.timeit(1)
    count = max(int(0.02 / first), 1)
    times = calls.repeat(max(min(int(1 / (count * first)), 25), 3), count)
    return sorted(times)[len(times) // 2] / count
