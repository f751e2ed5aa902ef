"""The contract of RWLock, for every backend. The tests for misfortune are in test_hazards."""

import contextlib
import dataclasses
import gc
import itertools
import logging
import math
import threading
import weakref

import pytest

from rwcache import LockTimeout, LockUser, RWCache, RWLock
from rwcache._locking.lock import raw_lock
from rwcache._locking.turns import Queue
from tests.support import (
    GREEN,
    GREEN_LIBRARY,
    PATIENCE,
    assert_free,
    enter,
    python,
    until,
    until_queued,
    until_waiting,
)


@pytest.fixture
def lock(backend):
    return RWLock(backend)


def test_readers_share(lock, threads):
    threads.hold(lock.read(), "a")
    threads.hold(lock.read(), "b")
    assert lock.statistics().holders == (LockUser("a", "read"), LockUser("b", "read"))


@pytest.mark.parametrize(
    ("held", "wanted"), [("read", "write"), ("write", "read"), ("write", "write")]
)
def test_a_writer_is_alone(lock, threads, held, wanted):
    first = threads.hold(getattr(lock, held)())
    second = threads.queue(getattr(lock, wanted)(), "second")
    until_queued(lock, "second")
    assert not second.entered.is_set()
    first.leave()
    second.wait()


def test_a_writer_waits_for_a_reader_on_the_fast_path(lock, threads):
    enter(lock.read())
    with lock.read(), pytest.raises(LockTimeout):
        threads.call(enter, lock.write(timeout=0.01))


@pytest.mark.parametrize(
    ("backend", "order"),
    [("fair", "r1 w1 r2 w2"), ("write", "w1 w2 r r"), ("oslo", "w1 w2 r r"), ("read", "r r w1 w2")],
)
def test_real_threads_go_in_the_backends_order(threads, backend, order):
    lock, served = RWLock(backend), []

    def use(name):
        with lock.read() if name[0] == "r" else lock.write():
            served.append(name)

    with lock.write():
        for name in ("r1", "w1", "r2", "w2"):
            threads.start(use, name, name=name)
            until_queued(lock, name)
    threads.finish()
    assert all(map(str.startswith, served, order.split())), served
    assert len(served) == 4


def test_only_the_read_backend_lets_a_reader_pass_a_waiting_writer(lock, threads):
    threads.hold(lock.read())
    threads.queue(lock.write(), "writer")
    until_queued(lock, "writer")
    with contextlib.nullcontext() if lock.backend == "read" else pytest.raises(LockTimeout):
        assert enter(lock.read(timeout=0))


def test_exit_stack_works(lock, threads):
    with contextlib.ExitStack() as stack:
        stack.enter_context(lock.write())
        stack.enter_context(lock.read())
        gc.collect()
        assert [user.mode for user in lock.statistics().holders] == ["write"]
    assert_free(lock, threads)


def test_an_exception_passes_through_and_releases(lock, threads):
    for side in (lock.read, lock.write):
        with pytest.raises(ZeroDivisionError), side():
            raise ZeroDivisionError
    assert_free(lock, threads)


def test_statistics_count_waits_and_holds(lock, threads):
    writer = threads.hold(lock.write(), "writer")
    with pytest.raises(LockTimeout):
        enter(lock.read(timeout=0.05))
    reader = threads.queue(lock.read(), "reader")
    until_waiting(lock, 1)
    assert lock.statistics().waiters == (LockUser("reader", "read"),)
    assert "held by 'writer' (write); wanted by 'reader' (read)" in repr(lock)
    writer.leave()
    reader.wait().leave()
    now = lock.statistics()
    assert (now.contended, now.timeouts) == (2, 1)
    assert now.total_wait >= now.longest_wait >= 0.05
    assert now.total_hold >= now.longest_hold >= 0.05
    with pytest.raises(dataclasses.FrozenInstanceError):
        now.contended = 0


def test_a_read_that_delays_a_writer_counts_as_a_hold(lock, threads):
    threads.hold(lock.read())
    with pytest.raises(LockTimeout):
        enter(lock.write(timeout=0.1))
    assert lock.statistics().longest_hold > 0


def test_a_long_wait_logs_the_holders_once(backend, threads, caplog):
    lock = RWLock(backend, warn_after=0.01)
    reader = threads.hold(lock.read(), "sluggard")
    with caplog.at_level(logging.WARNING, "rwcache.lock"):
        writer = threads.queue(lock.write())
        until(lambda: caplog.messages)
        reader.leave()
        writer.wait()
    (message,) = caplog.messages
    assert "held by 'sluggard' (read)" in message


def test_a_reader_that_waits_long_is_logged_too(backend, threads, caplog):
    cache = RWCache(lock=RWLock(backend, warn_after=0.01))
    threads.hold(cache.write(), "sluggard")
    threads.start(cache.get, "k")
    (message,) = until(lambda: caplog.messages)
    assert "A reader has waited" in message and "held by 'sluggard' (write)" in message


def read_and_note_the_seat(lock, seats):
    enter(lock.read())
    seats.add(raw_lock(lock).seat())


def test_finished_threads_are_forgotten(lock):
    seats = weakref.WeakSet()
    for _ in range(50):
        thread = threading.Thread(target=read_and_note_the_seat, args=(lock, seats))
        thread.start()
        thread.join()
    until(lambda: gc.collect() >= 0 and len(seats) <= 1)


@pytest.mark.parametrize("timeout", [-1, math.nan, "1"])
def test_a_bad_timeout_is_refused(timeout):
    for side in (RWLock().read, RWLock().write):
        with pytest.raises((ValueError, TypeError), match="timeout must be"):
            side(timeout)


def test_a_huge_timeout_is_fine(lock, threads):
    holder = threads.hold(lock.write())
    waiters = [threads.start(enter, lock.read(timeout)) for timeout in (math.inf, 1e300)]
    until_waiting(lock, 2)
    holder.leave()
    assert all(waiter.result(30) for waiter in waiters)


def test_an_unknown_backend_lists_the_known():
    with pytest.raises(ValueError, match="fair, write, read, oslo"):
        RWLock("unfair")


def test_importing_loads_no_heavy_package():
    heavy = "{'ovs', 'ovsdbapp', 'oslo_concurrency', 'rich', 'neutron'}"
    done = python(
        "-c", f"import sys, rwcache; rwcache.RWCache(); print({heavy} & set(sys.modules))"
    )
    assert done.stdout == "set()\n"


@pytest.mark.skipif(not GREEN, reason="about green threads")
def test_finished_green_threads_are_forgotten(lock):
    seats = weakref.WeakSet()
    for _ in range(50):
        thread = GREEN_LIBRARY.spawn(read_and_note_the_seat, lock, seats)
        until(lambda: thread.dead)  # noqa: B023
    until(lambda: gc.collect() >= 0 and len(seats) <= 1)


@pytest.mark.skipif(not GREEN, reason="about green threads")
def test_a_reader_lets_a_writer_run_that_has_yet_to_reach_the_queue(lock, threads, monkeypatch):
    join, runnable, turns = Queue.enter, threading.Event(), itertools.count()

    def join_late(queue, write, visitor):
        if write:
            runnable.wait()
        else:
            runnable.set()
            assert next(turns) < 100, "the reader spins"
        return join(queue, write, visitor)

    monkeypatch.setattr(Queue, "enter", join_late)
    holder = threads.hold(lock.read())
    threads.start(enter, lock.write())
    until_waiting(lock, 1)
    holder.leave()
    try:
        assert enter(lock.read())
    finally:
        runnable.set()
    threads.finish()
    assert_free(lock, threads)


@pytest.mark.parametrize("backend", ["fair", "write", "oslo"])
def test_a_new_reader_waits_for_a_writer_that_is_slow_to_take_its_turn(backend, threads):
    def dawdle(record):
        if "A writer" in record.getMessage():
            is_queued.set()
            assert go_on.wait(PATIENCE)

    lock, log = RWLock(backend, warn_after=0), logging.getLogger("rwcache.lock")
    is_queued, go_on = threading.Event(), threading.Event()
    log.addFilter(dawdle)
    try:
        with lock.write():
            threads.start(enter, lock.write())
            assert is_queued.wait(PATIENCE)
        with pytest.raises(LockTimeout):
            enter(lock.read(timeout=0))
    finally:
        go_on.set()
        log.removeFilter(dawdle)
