"""What those who wait or follow cost: in CPU, in pauses of an event loop, and in memory."""

import asyncio
import gc
import itertools
import logging
import statistics
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.contention.targets.cases import Trial, bytes_kept
from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.text import duration, megabytes, number
from rwcache import CacheGroup, RWCache, SortedIndex

Cache = RWCache[int, int]


def _share_of_a_core(seconds: float) -> float:
    start = time.process_time()
    time.sleep(seconds)
    return (time.process_time() - start) / seconds


def _threads_wait(count: int, seconds: float) -> float:
    cache, go = Cache(), threading.Event()
    with ThreadPoolExecutor(count) as pool:
        for _ in range(count):
            pool.submit(cache.get_or_load, 0, lambda _: go.wait())
        time.sleep(0.1)
        share = _share_of_a_core(seconds)
        go.set()
    return share


async def _tasks_wait(count: int, seconds: float) -> float:
    cache, go = Cache(), asyncio.Event()
    tasks = asyncio.gather(*(cache.get_or_load_async(0, lambda _: go.wait()) for _ in range(count)))
    await asyncio.sleep(0.1)
    share = await asyncio.to_thread(_share_of_a_core, seconds)
    go.set()
    await tasks
    return share


async def _misses(count: int) -> list[tuple[float, float]]:
    """A task's time and a thread's, beside two threads that take turns in writes of 1 ms."""

    def write() -> None:
        while not stop.is_set():
            with cache.write():
                time.sleep(0.001)

    def load_on_a_thread(key: int) -> float:
        start = time.perf_counter()
        cache.get_or_load(key, int)
        return time.perf_counter() - start

    cache, stop, pairs = Cache(), threading.Event(), []
    with ThreadPoolExecutor(2) as pool:
        pool.submit(write), pool.submit(write)
        try:
            for key in range(1, count + 1):
                start = time.perf_counter()
                await cache.get_or_load_async(key, lambda key: asyncio.sleep(0, key))
                ours = time.perf_counter() - start
                pairs.append((ours, await asyncio.to_thread(load_on_a_thread, -key)))
        finally:
            stop.set()
    if len(cache) != 2 * count:
        raise ChildProcessError("a loaded value was not stored")
    return pairs


async def _longest_pause(work: Awaitable[object]) -> float:
    task, moments = asyncio.ensure_future(work), [time.perf_counter()]
    while not task.done():
        await asyncio.sleep(0.001)
        moments.append(time.perf_counter())
    return max(after - before for before, after in itertools.pairwise(moments))


async def _pause_of_a_commit(size: int, keys_exist: bool) -> float:
    """From the start of the write, which runs on a thread, until a task has its events."""
    cache = Cache(dict.fromkeys(range(size * keys_exist), 0))
    changes = dict.fromkeys(range(size), 1)
    gc.disable()
    try:
        async with cache.watch() as commits:
            writing = asyncio.to_thread(cache.update, changes)
            return await _longest_pause(asyncio.gather(writing, anext(commits)))
    finally:
        gc.enable()


def _stalled(watch: Callable[[Cache], object], puts: int) -> tuple[object, ...]:
    cache = Cache(dict.fromkeys(range(10_000), 0), indexes={"order": SortedIndex(int)})
    commits = watch(cache)
    for put in range(puts):
        cache[put * 7919 % 10_000] = put * 7907 % 100_003
    return cache, commits


def measure(trial: Trial) -> Iterator[Row]:
    seconds = 12 * trial.duration  # by default, that includes the warning of a long wait
    logging.getLogger("rwcache.lock").addHandler(logging.NullHandler())
    shares = asyncio.run(_tasks_wait(10_000, seconds)), _threads_wait(500, seconds)
    for who, share in zip(("10,000 tasks", "500 threads"), shares, strict=True):
        yield Row(f"{who} wait for one load", "", f"{share:.1%} of a core")
    misses = asyncio.run(_misses(20 * trial.repeats))
    yield compare("a task's miss beside busy writers", "a thread's", misses, delay=True)
    for verb, keys_exist in (("adds", False), ("changes", True)):
        runs = [asyncio.run(_pause_of_a_commit(300_000, keys_exist)) for _ in range(trial.repeats)]
        work = f"a loop's longest pause: a commit {verb} 300,000 keys"
        yield Row(work, "", duration(statistics.median(runs)))
    group = bytes_kept(lambda: _stalled(lambda it: CacheGroup({"one": it}).watch(), 110_000))
    table = bytes_kept(lambda: _stalled(RWCache.watch, 110_000))
    figures = f"{megabytes(group)} / {megabytes(table)}"
    work = "a group's watch, stalled for 110,000 puts"
    yield Row(work, "the table's", figures, f"{number(group / table)}x as large")
