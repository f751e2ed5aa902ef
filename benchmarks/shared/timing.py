"""Times short pieces of work."""

import gc
import timeit
from collections.abc import Callable


def interleave(
    ours: str, theirs: str, names: dict[str, object], rounds: int = 41
) -> list[tuple[float, float]]:
    """Time two statements in turn, for about 10 ms at a time."""
    timers = [timeit.Timer(statement, globals=names) for statement in (ours, theirs)]
    counts = [max(int(0.01 / (min(timer.repeat(3, 10)) / 10)), 1) for timer in timers]
    return [
        (timers[0].timeit(counts[0]) / counts[0], timers[1].timeit(counts[1]) / counts[1])
        for _ in range(rounds)
    ]


def typical(call: Callable[[], object]) -> float:
    """The median time of a call, over about a second but at least three calls."""
    timer = timeit.Timer(call, setup=gc.enable)
    first = timer.timeit(1)
    count = max(int(0.02 / first), 1)
    times = timer.repeat(max(min(int(1 / (count * first)), 25), 3), count)
    return sorted(times)[len(times) // 2] / count
