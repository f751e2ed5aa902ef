"""Times short pieces of work."""

import gc
import timeit
from collections.abc import Callable


def interleave(
    ours: str, theirs: str, names: dict[str, object], rounds: int = 41
) -> list[tuple[float, float]]:
    """Time two statements in turn, for about 5 ms at a time."""
    timers = [_timer(statement, names) for statement in (ours, theirs)]
    return [(timers[0](), timers[1]()) for _ in range(rounds)]


def _timer(statement: str, names: dict[str, object]) -> Callable[[], float]:
    once = min(timeit.repeat(statement, globals=names, repeat=3, number=10)) / 10
    # The loop that times a very short statement would be a good part of its time.
    copies = 10 if once < 1e-5 else 1
    timer = timeit.Timer("\n".join([statement] * copies), globals=names)
    count = max(int(0.005 / (once * copies)), 1)
    return lambda: timer.timeit(count) / (count * copies)


def typical(call: Callable[[], object]) -> float:
    """The median time of a call, over about a second but at least three calls."""
    timer = timeit.Timer(call, setup=gc.enable)
    first = timer.timeit(1)
    count = max(int(0.02 / first), 1)
    times = timer.repeat(max(min(int(1 / (count * first)), 25), 3), count)
    return sorted(times)[len(times) // 2] / count
