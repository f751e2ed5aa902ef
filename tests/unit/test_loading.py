"""get_or_load."""

import contextvars
import dataclasses
import math
import sys
import threading
import traceback

import pytest

from rwcache import LockUpgradeError, RWCache, RWLock
from rwcache._cache.loading import loads, waits
from rwcache._locking import primitives
from tests.support import PATIENCE, Interrupt, enter, in_child, loads_of, until


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


class SlowLoader:
    def __init__(self, outcome):
        self.calls, self.outcome = 0, outcome
        self.started, self.finish = threading.Event(), threading.Event()

    def __call__(self, key):
        self.calls += 1
        self.started.set()
        assert self.finish.wait(PATIENCE)
        if isinstance(self.outcome, BaseException):
            raise self.outcome
        return self.outcome


def attempt(cache, key, loader):
    try:
        return cache.get_or_load(key, loader)
    except BaseException as error:
        return error


def until_loading(cache, waiters):
    until(lambda: len(loads_of(cache)["k"].callers) == waiters)


def start_load(threads, cache, outcome):
    loader = SlowLoader(outcome)
    first = threads.start(attempt, cache, "k", loader)
    assert loader.started.wait(PATIENCE)
    return loader, first


@pytest.mark.parametrize("outcome", ["value", None, ValueError("no"), Frozen(7)])
def test_threads_that_miss_together_share_one_load(threads, outcome):
    cache = RWCache()
    loader, first = start_load(threads, cache, outcome)
    others = [threads.start(attempt, cache, "k", loader) for _ in range(4)]
    until_loading(cache, 4)
    assert enter(cache.write(timeout=0))
    assert cache.get_or_load("other", str.upper) == "OTHER"
    loader.finish.set()
    assert [repr(each.result(PATIENCE)) for each in (first, *others)] == [repr(outcome)] * 5
    assert loader.calls == 1
    assert ("k" in cache) != isinstance(outcome, Exception)


def test_a_failure_is_not_remembered():
    cache = RWCache()
    with pytest.raises(ValueError):
        cache.get_or_load("k", int)
    assert (cache.generation, cache.get_or_load("k", str)) == (0, "k")


def test_an_interrupted_load_passes_to_a_waiter(threads):
    cache = RWCache()
    loader, _ = start_load(threads, cache, Interrupt())
    second = threads.start(cache.get_or_load, "k", str.upper)
    until_loading(cache, 1)
    loader.finish.set()
    assert second.result(PATIENCE) == "K"


def test_a_write_during_the_load_wins(threads):
    cache = RWCache()
    loader, first = start_load(threads, cache, "stale")
    cache["k"] = "fresh"
    loader.finish.set()
    assert first.result(PATIENCE) == cache["k"] == "fresh"


def test_a_holder_of_the_lock_never_waits_for_a_load(threads):
    cache = RWCache()
    loader, _ = start_load(threads, cache, "theirs")
    with cache.read(), pytest.raises(LockUpgradeError):
        cache.get_or_load("k", str)
    with cache.write():
        assert cache.get_or_load("k", str) == "k"
    loader.finish.set()


def test_a_loader_that_needs_itself_is_an_error():
    cache = RWCache()
    with pytest.raises(RuntimeError, match="loading 'k' needs"):
        cache.get_or_load("k", lambda key: cache.get_or_load(key, str))
    assert cache.get_or_load("k", str) == "k"


def test_loaders_that_need_each_other_are_an_error(threads):
    left, right, both = RWCache(), RWCache(), threading.Barrier(2)

    def needing(other):
        return lambda key: both.wait(PATIENCE) and None or other.get_or_load(key, str)  # noqa: RUF021

    results = [
        threads.start(attempt, a, "k", needing(b)) for a, b in ((left, right), (right, left))
    ]
    assert all(isinstance(result.result(PATIENCE), RuntimeError) for result in results)


def test_a_child_does_not_wait_for_its_parents_load(threads):
    cache = RWCache()
    loader, _ = start_load(threads, cache, "parent's")

    def child():
        assert cache.get_or_load("k", str) == "k"

    in_child(child)
    loader.finish.set()


def test_an_interrupt_after_a_load_does_not_pin_its_value(monkeypatch):
    def strike(*_):
        raise Interrupt

    cache = RWCache()
    with monkeypatch.context() as patch, pytest.raises(Interrupt):
        patch.setattr(loads.Loads, "_retire", strike)
        cache.get_or_load("k", str)
    del cache["k"]
    assert cache.get_or_load("k", str.upper) == cache["k"] == "K"


def delete(cache):
    with pytest.raises(KeyError):
        del cache["k"]


def store_and_delete(cache):
    cache["k"] = "stored"
    del cache["k"]


def pop_in_a_nested_block(cache):
    with cache.write(), cache.write() as txn:
        txn.pop("k", None)


def clear_in_a_nested_block(cache):
    with cache.write(), cache.write() as txn:
        txn.clear()


def store_and_popitem(cache):
    cache["k"] = "stored"
    cache.popitem()


def pop_in_another_caches_block(cache):
    with RWCache(lock=cache.lock).write():
        cache.pop("k", None)


@pytest.mark.parametrize(
    "invalidate",
    [
        lambda cache: cache.pop("k", None),
        delete,
        RWCache.clear,
        lambda cache: cache.replace({"other": 1}),
        store_and_delete,
        pop_in_a_nested_block,
        clear_in_a_nested_block,
        store_and_popitem,
        pop_in_another_caches_block,
    ],
)
def test_an_invalidation_wins_over_a_load(threads, invalidate):
    cache = RWCache()
    loader, first = start_load(threads, cache, "stale")
    waiter = threads.start(attempt, cache, "k", loader)
    until_loading(cache, 1)
    invalidate(cache)
    later, last = start_load(threads, cache, "fresh")
    loader.finish.set()
    assert (first.result(PATIENCE), waiter.result(PATIENCE)) == ("stale", "stale")
    assert "k" not in cache
    later.finish.set()
    assert last.result(PATIENCE) == cache["k"] == "fresh"


def test_an_undone_or_unrelated_delete_cancels_nothing(threads):
    cache = RWCache()
    loader, first = start_load(threads, cache, "value")
    cache.pop("other", None)
    with cache.write(), pytest.raises(ZeroDivisionError), cache.write() as txn:
        txn.clear()
        raise ZeroDivisionError
    loader.finish.set()
    assert first.result(PATIENCE) == cache["k"] == "value"


def test_the_timeout_is_for_another_threads_load(threads):
    cache = RWCache()
    loader, first = start_load(threads, cache, "value")
    with pytest.raises(TimeoutError, match="did not load 'k'"):
        cache.get_or_load("k", str, timeout=0.01)
    assert cache.get_or_load("own", str, timeout=0) == "own"
    loader.finish.set()
    assert first.result(PATIENCE) == cache["k"] == "value"


async def coroutine(key):
    return key


async def async_generator(key):
    yield key


@pytest.mark.parametrize("loader", [coroutine, lambda key: coroutine(key), async_generator])
def test_an_async_loader_is_refused(loader):
    cache = RWCache()
    with pytest.raises(TypeError, match="async"):
        cache.get_or_load("k", loader)
    assert len(cache) == 0


class Refused(OSError):
    __slots__ = ("host",)

    def __init__(self, host, *, port):
        super().__init__(111, f"{host}:{port} refused")
        self.host, self.port = host, port


def test_each_caller_of_a_failed_load_sees_the_loaders_frames_and_its_own(threads):
    def caller():
        return attempt(cache, "k", loader)

    cache, original = RWCache(), Refused("db", port=1)
    original.__cause__ = KeyError("why")
    loader, first = start_load(threads, cache, original)
    others = [threads.start(caller) for _ in range(20)]
    until_loading(cache, 20)
    loader.finish.set()
    assert first.result(PATIENCE) is original
    for error in (each.result(PATIENCE) for each in others):
        frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
        assert (frames.count("attempt"), frames[-1]) == (1, "__call__") and len(frames) < 10
        assert (type(error), str(error), error.errno) == (Refused, str(original), 111)
        assert (error.host, error.port, error.__cause__) == ("db", 1, original.__cause__)


def test_a_long_wait_for_a_load_is_logged(threads, caplog):
    cache = RWCache(lock=RWLock(warn_after=0))
    loader, _ = start_load(threads, cache, "value")
    threads.start(cache.get_or_load, "k", str)
    until(lambda: "load of 'k'" in caplog.text)
    loader.finish.set()


def test_a_thread_that_the_loader_may_be_waiting_for_loads_for_itself(threads, monkeypatch):
    def asking(inner):
        def loader(key):
            answer = threads.start(contextvars.copy_context().run, attempt, cache, key, inner)
            until(answer.done)
            if isinstance(answer.result(), Exception):
                raise answer.result()
            return answer.result()

        return loader

    def endless(key):
        return asking(endless)(key)

    monkeypatch.setattr(waits, "SUSPECT_AFTER", 0)
    cache = RWCache()
    assert cache.get_or_load("k", asking(str.upper)) == cache["k"] == "K"
    with pytest.raises(RuntimeError, match="loader waits for it"):
        cache.get_or_load("j", endless)


def test_a_circle_that_no_wait_shows_is_logged_and_ends_at_the_timeout(threads, caplog):
    def loader(key):
        return threads.call(contextvars.Context().run, cache.get_or_load, key, str, 0.01)

    cache = RWCache(lock=RWLock(warn_after=0))
    with pytest.raises(TimeoutError, match="did not load 'k'"):
        cache.get_or_load("k", loader)
    assert "load of 'k'" in caplog.text


def test_a_waiter_reads_no_other_threads_frames(threads, monkeypatch):
    """On 3.11, `sys._current_frames` can freeze the process."""
    looks = []
    monkeypatch.setattr(sys, "_current_frames", lambda: looks.append(1) or {})
    monkeypatch.setattr(waits, "SUSPECT_AFTER", 0)
    cache = RWCache()
    loader, _ = start_load(threads, cache, "value")
    with pytest.raises(TimeoutError):
        cache.get_or_load("k", str, timeout=0.01)
    loader.finish.set()
    assert looks == []


def test_one_waiter_looks_out_for_an_ending_that_is_not_rung(threads, monkeypatch):
    def noted(bell, seconds):
        naps[threading.current_thread().name] = seconds
        return wait(bell, seconds)

    cache, naps, wait = RWCache(), {}, primitives.Bell.wait
    monkeypatch.setattr(primitives.Bell, "wait", noted)
    monkeypatch.setattr(waits, "LOOK_EVERY", 0.01)
    monkeypatch.setattr(loads.Loads, "finish", lambda *_: None)
    loader, _ = start_load(threads, cache, "value")
    others = [threads.start(attempt, cache, "k", loader, name=str(n)) for n in range(5)]
    until(lambda: len(naps) == 5)
    assert sorted(naps.values()) == [0.01] + [math.inf] * 4
    loader.finish.set()
    assert [each.result(PATIENCE) for each in others] == ["value"] * 5
