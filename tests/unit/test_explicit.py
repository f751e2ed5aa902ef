"""The lock without `with`: acquire and release, ownership, decorators, and hand-called guards."""

import contextlib
import functools

import pytest

from rwcache import LockTimeout, LockUpgradeError, RWCache, RWLock
from tests.support import assert_free, enter


@pytest.fixture
def lock(backend):
    return RWLock(backend)


def owned(lock):
    return lock.is_reading(), lock.is_writing()


def test_holds_nest_and_mix_with_blocks(lock, threads):
    assert lock.acquire_write()
    with lock.write():
        lock.acquire_read()
        lock.release_write()
        assert (owned(lock), threads.call(owned, lock)) == ((True, True), (False, False))
    assert owned(lock) == (True, False)
    assert threads.call(enter, lock.read(timeout=0))
    with pytest.raises(LockUpgradeError):
        lock.acquire_write()
    lock.acquire_read()
    lock.release_read()
    assert owned(lock) == (True, False)
    lock.release_read()
    assert_free(lock, threads)


@pytest.mark.parametrize("mode", ["read", "write"])
def test_a_release_without_an_acquire_changes_nothing(lock, threads, mode):
    acquire, release = getattr(lock, f"acquire_{mode}"), getattr(lock, f"release_{mode}")
    complaint = pytest.raises(RuntimeError, match=rf"without an acquire_{mode}\(\)")
    with complaint:
        release()
    with getattr(lock, mode)():
        with complaint:
            release()
        assert any(owned(lock))
    acquire()
    with complaint:
        threads.call(release)
    release()
    assert_free(lock, threads)


def test_a_timeout_leaves_no_hold(lock, threads):
    holder = threads.hold(lock.write(), "hog")
    for acquire in (lock.acquire_read, lock.acquire_write):
        with pytest.raises(LockTimeout, match="hog"):
            acquire(timeout=0.01)
        with pytest.raises(ValueError, match="timeout"):
            acquire(-1)
    assert owned(lock) == (False, False)
    holder.leave()
    assert_free(lock, threads)


def test_a_cache_commits_inside_an_explicit_write(lock):
    cache = RWCache(lock=lock)
    lock.acquire_write()
    cache["k"] = 1
    assert cache.version() == {"k": 1}
    lock.release_write()


def test_a_decorator_holds_the_lock_for_each_call(lock, threads):
    class Thing:
        @lock.read()
        def look(self, again):
            """Its own."""
            return self.look(False) if again else owned(lock)

        @lock.write(timeout=5)
        def fail(self):
            raise KeyError(owned(lock))

    assert (Thing().look(again=True), Thing.look.__doc__) == ((True, False), "Its own.")
    with pytest.raises(KeyError, match="False, True"):
        Thing().fail()
    assert_free(lock, threads)


async def coroutine():
    pass


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize(
    "function",
    [
        coroutine,
        generator,
        async_generator,
        functools.partial(coroutine),
        contextlib.contextmanager(generator),
    ],
)
def test_a_function_that_runs_later_cannot_be_decorated(function):
    for side in (RWLock().read, RWLock().write):
        with pytest.raises(TypeError, match="coroutine or generator"):
            side()(function)


@pytest.mark.parametrize("mode", ["read", "write"])
def test_enter_and_exit_by_hand_need_not_keep_the_guard(lock, threads, mode):
    side = getattr(lock, mode)
    assert hasattr(side(), "__exit__")  # a lookup that no statement follows
    for _ in range(2):
        side().__enter__()
    for _ in range(2):
        with pytest.raises(RuntimeError, match="does not hold"):
            threads.call(lambda: side().__exit__(None, None, None))
        assert any(owned(lock))
        side().__exit__(None, None, None)
    assert_free(lock, threads)
