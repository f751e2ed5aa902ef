"""Many waiters, and the offers of the GIL. These count wake-ups and calls, never seconds."""

import asyncio
import collections
import itertools
import math
import threading
import time

import pytest

from rwcache import LockTimeout, RWCache, RWLock
from rwcache._locking import primitives, waiting
from tests.support import ASLEEP, GREEN, assert_free, enter, until, until_queued

CROWD = 60


@pytest.fixture
def sleeps(threads, monkeypatch):
    """How often each thread has gone to sleep on a bell."""
    counts, wait = collections.defaultdict(list), primitives.Bell.wait

    def counted(bell, seconds):
        counts[threading.current_thread().name].append(seconds)
        return wait(bell, seconds)

    monkeypatch.setattr(primitives.Bell, "wait", counted)
    return counts


USES = {
    "read": lambda cache: enter(cache.read()),
    "write": lambda cache: enter(cache.write()),
    "get": lambda cache: cache.get("k"),
}


def gather(threads, cache, use):
    for number in range(CROWD):
        threads.start(USES[use], cache, name=f"w{number}")
        until_queued(cache.lock, f"w{number}")


@pytest.mark.parametrize("use", USES)
def test_a_crowd_gets_through_with_a_few_wake_ups_each(backend, threads, sleeps, use, monkeypatch):
    monkeypatch.setattr(waiting, "SWEEP_INTERVAL", math.inf)
    cache = RWCache(lock=RWLock(backend, warn_after=None))
    holder = threads.hold(cache.write())
    gather(threads, cache, use)
    holder.leave()
    threads.finish()
    assert sum(map(len, sleeps.values())) < 10 * CROWD
    assert_free(cache.lock, threads)


@pytest.mark.parametrize("use", USES)
def test_only_the_first_waiter_polls(backend, threads, sleeps, use):
    cache = RWCache(lock=RWLock(backend, warn_after=None))
    threads.hold(cache.write())
    gather(threads, cache, use)
    assert [name for name, seconds in sleeps.copy().items() if min(seconds) < 1] == ["w0"]


def test_the_next_waiter_polls_when_the_first_gives_up(backend, threads, sleeps):
    lock = RWLock(backend, warn_after=None)
    threads.hold(lock.write())
    first = threads.start(pytest.raises, LockTimeout, enter, lock.write(0.2), name="first")
    until(lambda: "first" in ASLEEP or first.done())
    threads.queue(lock.read(), "second")
    until(lambda: len(sleeps["second"]) > 3)
    assert sleeps["second"][-1] < 1


def test_a_message_names_only_some_of_a_crowd(threads):
    cache = RWCache(lock=RWLock(warn_after=None))
    threads.hold(cache.write())
    gather(threads, cache, "read")
    with pytest.raises(LockTimeout, match=r"'w9' \(read\) and others$"):
        enter(cache.write(timeout=0))
    assert len(cache.lock.statistics().waiters) == CROWD


@pytest.fixture
def offers(monkeypatch):
    """The sleeps of a thread whose clocks say that it is always busy."""
    made, ticks = [], itertools.count(1)
    monkeypatch.setattr(primitives, "now", lambda: float(next(ticks)))
    monkeypatch.setattr(time, "thread_time", lambda: 10.0 * next(ticks))
    monkeypatch.setattr(primitives, "sleep", made.append)
    return made


def shared_cache(threads, **options):
    cache = RWCache(indexes={"same": int}, lock=RWLock(**options))
    cache["k"] = 1
    threads.call(cache.update, {"k": 2})
    return cache


BUSY_READS = [RWCache.version, list, lambda c: enter(c.read()), lambda c: c.lookup("same", 1)]
BUSY_READS += [
    lambda c, read=read: [read(c) for _ in range(256)] for read in (len, lambda c: c["k"])
]
has_policy = pytest.mark.skipif(GREEN or not primitives.has_gil(), reason="about the GIL")


@has_policy
@pytest.mark.parametrize("read", BUSY_READS)
@pytest.mark.parametrize("yield_gil", [True, False])
def test_a_busy_reader_offers_the_gil_unless_that_is_off(threads, offers, read, yield_gil):
    cache = shared_cache(threads, yield_gil=yield_gil)
    read(cache)
    assert offers == [0] * yield_gil
    assert cache.copy().__getstate__()["yield_gil"] is yield_gil


@has_policy
@pytest.mark.parametrize("read", BUSY_READS)
def test_a_reader_offers_the_gil_though_only_another_thread_has_locked(threads, offers, read):
    cache = RWCache(indexes={"same": int})
    cache["k"] = 1
    threads.call(read, cache)
    assert offers == [0]


@has_policy
@pytest.mark.parametrize("read", BUSY_READS)
def test_an_event_loop_never_offers_the_gil(threads, offers, read):
    async def main():
        read(cache)
        asyncio.get_running_loop().call_soon(read, cache)
        await asyncio.sleep(0)

    cache = shared_cache(threads)
    asyncio.run(main())
    assert offers == []
