"""The lock's hazards, against every backend."""

import asyncio
import contextlib
import importlib.util
import itertools
import random
import signal
import sys
import threading
import time

import pytest

import rwcache
from rwcache import LockTimeout, LockUpgradeError, RWCache, RWLock
from rwcache._locking import primitives
from rwcache._locking.lock import raw_lock
from tests.support import (
    GREEN,
    GREEN_LIBRARY,
    Interrupt,
    assert_free,
    breathe,
    enter,
    in_child,
    python,
    until,
    until_queued,
    until_waiting,
)

MODES = ("read", "write")
# These use the timer that pytest-timeout would take.
uses_alarm = pytest.mark.timeout(120, method="thread")
needs_eventlet = pytest.mark.skipif(
    not importlib.util.find_spec("eventlet"), reason="needs eventlet"
)


@pytest.fixture
def lock(backend):
    return RWLock(backend)


@pytest.fixture
def cache(lock):
    return RWCache({"a": 1, "b": 2}, indexes={"parity": lambda value: value % 2}, lock=lock)


@contextlib.contextmanager
def handling(number, handler):
    previous = signal.signal(number, lambda *_: handler())
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(number, previous)


def test_1_a_reader_reads_again_past_a_waiting_writer(lock, threads):
    with lock.read():
        writer = threads.queue(lock.write(), "writer")
        until_queued(lock, "writer")
        assert enter(lock.read(timeout=0))
        assert not writer.entered.is_set()
    writer.wait()


@pytest.mark.parametrize("inner", list(itertools.product(MODES, repeat=3)))
def test_2_a_writer_nests_in_any_order(lock, threads, inner):
    with lock.write():
        with contextlib.ExitStack() as stack:
            for mode in inner:
                stack.enter_context(getattr(lock, mode)())
        with pytest.raises(LockTimeout):
            threads.call(enter, lock.read(timeout=0))
    assert_free(lock, threads)


def test_2_a_read_can_outlast_the_write(lock, threads):
    with contextlib.ExitStack() as stack:
        with lock.write():
            stack.enter_context(lock.read())
        assert threads.call(enter, lock.read(timeout=0))
        with pytest.raises(LockTimeout):
            threads.call(enter, lock.write(timeout=0))
    assert_free(lock, threads)


def test_3_an_upgrade_is_refused_and_the_read_stays(lock, threads):
    with lock.read():
        with pytest.raises(LockUpgradeError):
            enter(lock.write())
        with pytest.raises(LockTimeout):
            threads.call(enter, lock.write(timeout=0))
    assert_free(lock, threads)


@pytest.mark.parametrize(
    ("backend", "crowd", "loner"),
    [
        ("fair", "read", "write"),
        ("fair", "write", "read"),
        ("write", "read", "write"),
        ("oslo", "read", "write"),
        ("read", "write", "read"),
    ],
)
def test_4_a_crowd_does_not_starve_the_other_side(threads, backend, crowd, loner):
    lock, running = RWLock(backend), threading.Semaphore(0)

    def overlap():
        with getattr(lock, crowd)():
            running.release()
            time.sleep(0.001)  # the work that makes the holds overlap

    for _ in range(3):
        threads.repeat(overlap)
    for _ in range(30):
        running.acquire()
        assert enter(getattr(lock, loner)(timeout=20))


@pytest.mark.parametrize(
    ("held", "wanted"), [("read", "write"), ("write", "read"), ("write", "write")]
)
@pytest.mark.parametrize("timeout", [0, 0.03])
def test_5_a_timeout_names_the_holder(lock, threads, held, wanted, timeout):
    holder = threads.hold(getattr(lock, held)(), "hog")
    start = time.monotonic()
    with pytest.raises(TimeoutError, match=rf"no {wanted} lock .* held by 'hog' \({held}\)"):
        enter(getattr(lock, wanted)(timeout=timeout))
    assert time.monotonic() - start >= timeout
    holder.leave()
    assert_free(lock, threads)


@pytest.mark.parametrize("mode", MODES)
def test_5_a_timeout_behind_other_waiters_leaves_them_their_turn(lock, threads, mode):
    with lock.write():
        for name in ("w1", "w2"):
            threads.start(enter, lock.write(), name=name)
            until_queued(lock, name)
        with pytest.raises(LockTimeout):
            threads.call(enter, getattr(lock, mode)(timeout=0.02))
    threads.finish()
    assert_free(lock, threads)


def test_6_a_try_among_busy_readers_always_succeeds(lock, threads):
    enter(lock.write())
    for _ in range(3):
        threads.repeat(lambda: enter(lock.read()))
    for _ in range(300):
        assert threads.call(enter, lock.read(timeout=0)) if _ % 30 == 0 else enter(lock.read(0))
        breathe()


def interrupt_wait(lock, threads, manager, waiters):
    if GREEN:
        with pytest.raises(GREEN_LIBRARY.Timeout), GREEN_LIBRARY.Timeout(0.01):
            enter(manager)
        victim = GREEN_LIBRARY.spawn(enter, manager)
        until_waiting(lock, waiters)
        victim.kill()
        return
    main, struck, calls = threading.main_thread(), threading.Event(), itertools.count()

    def strike():
        until_queued(lock, main.name)
        while not struck.wait(0.01):  # a signal just before the wait begins does not end it
            signal.pthread_kill(main.ident, signal.SIGUSR1)

    def handler():
        if next(calls) == 0:  # a second signal can strike inside set(), which is not reentrant
            struck.set()
            raise KeyboardInterrupt

    with handling(signal.SIGUSR1, handler):
        striker = threads.start(strike)
        with pytest.raises(KeyboardInterrupt):
            enter(manager)
        striker.result(30)


@pytest.mark.parametrize(
    ("held", "wanted"), [("read", "write"), ("write", "read"), ("write", "write")]
)
@pytest.mark.parametrize("ahead", [0, 1], ids=["first", "behind-a-writer"])
def test_7_an_interrupted_waiter_leaves_no_trace(lock, threads, held, wanted, ahead):
    holder = threads.hold(getattr(lock, held)())
    if ahead:
        threads.start(enter, lock.write(), name="ahead")
        until_queued(lock, "ahead")
    queue = raw_lock(lock).waiters.queue
    interrupt_wait(lock, threads, getattr(lock, wanted)(), ahead + 1)
    assert len(lock.statistics().waiters) == ahead
    assert not queue.closed  # so the others have kept their places
    holder.leave()
    threads.finish()
    assert_free(lock, threads)


@uses_alarm
@pytest.mark.parametrize("contended", [False, True])
def test_8_signals_at_random_moments_wedge_and_tear_nothing(cache, threads, contended):
    lock, chance, armed = cache.lock, random.Random(8), False

    def use():
        with lock.read():
            pass
        with lock.write():
            pass
        with cache.read() as view:
            assert view["a"] + view["b"] == 3
        with cache.write() as txn:
            txn["a"], txn["b"] = txn.pop("b"), txn.pop("a")
        cache.update(a=2, b=1)
        list(cache.items())

    def keep_using():
        while armed:
            use()
            breathe()
            # Runs pending handlers. Under eventlet, CPython can leave one waiting for good.
            signal.pthread_sigmask(signal.SIG_BLOCK, ())

    def handler():
        nonlocal armed
        if GREEN and not in_our_code(sys._getframe(2)):
            signal.setitimer(signal.ITIMER_REAL, 0.00002)
        elif armed:
            armed = False
            raise Interrupt

    def in_our_code(frame):
        """Green locks are written in Python, and a signal can tear those themselves."""
        module = frame.f_globals["__name__"]
        return module.startswith("rwcache") and GREEN_LIBRARY.getcurrent() is this_thread

    this_thread = GREEN_LIBRARY.getcurrent() if GREEN else None
    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.0001)
    if contended:
        threads.repeat(use)
    try:
        with handling(signal.SIGALRM, handler):
            for _ in range(400):
                try:
                    armed = True
                    signal.setitimer(signal.ITIMER_REAL, chance.uniform(0.00002, 0.0005))
                    keep_using()
                except Interrupt:
                    pass
                assert not (lock.is_reading() or lock.is_writing())
                with cache.read(timeout=20) as view:
                    assert (view.lookup("parity", 0), view.lookup("parity", 1)) == ([2], [1])
        threads.finish()
    finally:
        sys.setswitchinterval(interval)
    assert_free(lock, threads)


FIRST_USE = """
import sys, eventlet
eventlet.monkey_patch()
import threading
from rwcache import RWLock

lock = RWLock(sys.argv[1])
taken, done = threading.Event(), threading.Event()

def occupy():
    with threading._active_limbo_lock:
        taken.set()
        done.wait()

other = eventlet.spawn(occupy)
taken.wait()
try:
    with eventlet.Timeout(20), lock.write():
        print(*lock.statistics().holders[0])
finally:
    done.set()
    other.wait()
"""


@needs_eventlet
def test_8_a_first_use_keeps_off_the_green_lock_that_starting_a_thread_needs(backend):
    assert python("-c", FIRST_USE, backend).stdout == "MainThread write\n"


@pytest.mark.parametrize(
    "make", [lambda cache: cache.lock, lambda cache: cache], ids=["lock", "cache"]
)
def test_9_one_stored_guard_serves_many_threads(cache, threads, make):
    read, write = make(cache).read(), make(cache).write()
    holders = [threads.hold(read) for _ in range(3)]
    assert len(cache.lock.statistics().holders) == 3
    for holder in holders:
        holder.leave()
    for _ in range(4):
        threads.start(lambda: [enter(guard) for guard in (read, write) * 200])
    threads.finish()
    assert_free(cache.lock, threads)


@pytest.mark.parametrize("mode", MODES)
def test_10_a_release_by_a_stranger_is_refused(lock, threads, mode):
    guard = getattr(lock, mode)()
    holder = threads.hold(guard, "owner")
    with pytest.raises(RuntimeError):
        guard.__exit__(None, None, None)
    assert lock.statistics().holders == (("owner", mode),)
    holder.leave()
    assert_free(lock, threads)


@pytest.mark.parametrize("mode", MODES)
def test_11_a_child_can_lock_whoever_held_or_waited(cache, threads, mode):
    def half(mapping):
        if mode == "write":
            del mapping["a"]
            mapping["c"] = 5

    def child():
        assert list(cache.items()) == [("a", 1), ("b", 2)]
        assert cache.lookup("parity", 1) == [1]
        assert cache.lock.statistics().waiters == ()
        with cache.write(timeout=0) as txn:
            txn["d"] = 7

    threads.hold(getattr(cache, mode)(), inside=half)
    threads.queue(cache.write(), "waiter")
    until_queued(cache.lock, "waiter")
    in_child(child)


def test_11_the_forking_thread_keeps_its_transaction(cache):
    def child():
        txn["b"] = 4
        assert cache.snapshot() == {"a": 3, "b": 4}

    with cache.write() as txn:
        txn["a"] = 3
        in_child(child)


@uses_alarm
def test_12_a_signal_handler_that_reads_never_hangs(cache, threads):
    outcomes, chance, inside = [], random.Random(12), False

    def handler():
        nonlocal inside
        if not inside:
            inside = True
            try:
                with cache.read(timeout=20) as view:
                    outcomes.append(len(view.lookup("parity", 0)))
            except RuntimeError:
                outcomes.append("refused")
            inside = False

    def use():
        with cache.read():
            pass
        cache["b"] = chance.choice((2, 4))

    if not GREEN:  # a handler that runs in eventlet's hub must not wait
        threads.repeat(use)
    with handling(signal.SIGALRM, handler):
        signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
        while len(outcomes) < 300:
            use()
    threads.finish()
    # Compiled code runs no handlers, so there one seldom finds the lock half taken.
    assert set(outcomes) == {1, "refused"} or (rwcache.accelerated and set(outcomes) == {1})
    assert_free(cache.lock, threads)


LATE_PATCH = """
import rwcache, sys
early = rwcache.RWLock()
import eventlet
eventlet.monkey_patch()
lock, seen = rwcache.RWLock(sys.argv[1]), []

def write(name):
    with lock.write():
        seen.append(name)
        eventlet.sleep(0)
        seen.append(name)

for thread in [eventlet.spawn(write, name) for name in "abc"]:
    thread.wait()
print("".join(seen))
try:
    early.write().__enter__()
except RuntimeError as error:
    print(error)
"""


@needs_eventlet
def test_13_green_threads_are_distinct_owners(backend):
    order, refusal = python("-c", LATE_PATCH, backend).stdout.splitlines()
    assert order == "aabbcc"
    assert "made before threading was patched" in refusal


@pytest.mark.parametrize(
    "use", [lambda c: enter(c.read()), lambda c: enter(c.write()), lambda c: c["a"]]
)
def test_14_a_second_task_on_the_thread_is_refused(cache, threads, use):
    async def main():
        async def other():
            with pytest.raises(RuntimeError, match="asyncio task"):
                use(cache)

        with cache.write() as txn:
            txn["a"] = 9
            await asyncio.create_task(other())
            assert use(cache)

    asyncio.run(main())
    assert_free(cache.lock, threads)


def test_15_a_kept_iterator_blocks_nobody(cache, threads):
    def fail_midway():
        for _ in cache.values():
            raise ValueError

    kept = iter(cache.items())
    assert next(kept) == ("a", 1)
    with pytest.raises(ValueError) as traceback_holder:
        fail_midway()
    assert_free(cache.lock, threads)
    threads.call(cache.update, {"b": 5, "c": 6})
    assert list(kept) == [("b", 2)]
    assert traceback_holder.tb is not None


def test_16_a_finaliser_runs_unlocked_and_may_write(lock):
    cache, held = RWCache(lock=lock), []

    class Value:
        def __del__(self):
            held.append(lock.statistics().holders)
            cache["finalised"] = len(held)

    for drop in (lambda: cache.update(k=0), lambda: cache.pop("k") and None, cache.clear):
        cache["k"] = Value()
        drop()
    with pytest.raises(ValueError), lock.write(), cache.write() as txn:
        txn["k"] = Value()
        raise ValueError
    assert held == [()] * 4
    assert cache == {"finalised": 4}


def test_16_a_key_that_uses_the_cache_sees_no_half_state(cache):
    class Key:
        def __init__(self, meddle):
            self.meddle = meddle

        def __hash__(self):
            return hash("a")

        def __eq__(self, other):
            self.meddle()
            return self is other

    def look_up():
        assert cache.lookup("parity", 1) == [1]
        if primitives.is_free_threaded_build():  # there it is answered from the last commit
            cache.clear()

    cache[Key(lambda: len(cache))] = 4
    before = list(cache.values())
    for meddle in (lambda: cache.update(z=1), look_up):
        with pytest.raises(RuntimeError, match="in the middle of a change"):
            cache[Key(meddle)] = 5
    assert list(cache.values()) == before
    assert cache.lookup("parity", 1) == [1]


def test_16_an_index_function_and_a_loader_may_use_the_cache(lock):
    cache = RWCache(indexes={"size": lambda value: len(cache)}, lock=lock)
    cache["a"] = 1
    assert cache.get_or_load("b", lambda key: cache.setdefault("c", 2) + 1) == 3
    assert [cache.lookup("size", size) for size in range(3)] == [[1], [2], [3]]
    until(lambda: not lock.statistics().holders)


def test_the_values_of_an_undone_replace_are_finalised_outside_the_lock():
    class Value:
        def __del__(self):
            cache["finalised"] = True

    cache = RWCache()
    with pytest.raises(ZeroDivisionError), cache.write() as txn:
        txn.replace({"k": Value()})
        raise ZeroDivisionError
    assert cache == {"finalised": True}
