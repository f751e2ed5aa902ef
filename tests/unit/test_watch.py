"""watch() on threads, beyond what test_cache_model replays."""

import contextlib
import dataclasses
import itertools
import random
import signal
import sys
import threading
import time
import weakref

import pytest

from rwcache import Agent, AgentRegistry, AgentType, CacheEvent, Commit, RWCache, Watch
from rwcache._cache.watching.watchers import Watcher
from tests.support import ASLEEP, GREEN, PATIENCE, Interrupt, in_child, until, watchers_of


class Value:
    pass


def test_commits_are_whole_and_numbered():
    cache = RWCache({"old": 0})
    running = threading.active_count()
    with cache.watch(initial=True) as commits:
        with cache.write() as txn:
            txn["new"] = txn.pop("old")
        with pytest.raises(ZeroDivisionError), cache.write() as txn:
            txn.clear()
            raise ZeroDivisionError
        cache["new"] = 0
        assert [commits.next(0) for _ in range(3)] == [
            Commit(0, (CacheEvent("added", "old", 0),)),
            Commit(1, (CacheEvent("removed", "old", 0, 0), CacheEvent("added", "new", 0))),
            Commit(2, ()),
        ]
        with pytest.raises(TimeoutError, match=r"no commit within 0\.01 s"):
            commits.next(0.01)
        assert threading.active_count() <= running
    with pytest.raises(RuntimeError, match="closed"):
        commits.next()
    assert (commits.closed, list(commits), repr(commits)) == (True, [], "<Watch: closed>")


def test_the_initial_commit_comes_even_if_it_is_empty():
    for subject in (RWCache(), AgentRegistry()):
        commit = subject.watch(initial=True).next(0)
        assert commit == Commit(0, ())
        with pytest.raises(dataclasses.FrozenInstanceError):
            commit.merged = True


def test_a_watch_begins_at_once_beside_an_open_write(threads):
    cache = RWCache({"k": 0})
    writer = threads.hold(cache.write(), inside=lambda txn: txn.update(k=1))
    commits = cache.watch(initial=True)
    assert commits.next(0).events == (CacheEvent("added", "k", 0),)
    writer.leave()
    assert commits.next(0) == Commit(1, (CacheEvent("changed", "k", 1, 0),))


def test_beyond_the_backlog_whole_commits_are_merged():
    cache = RWCache()
    commits, patient = cache.watch(max_backlog=3), cache.watch()
    cache.update(dict.fromkeys("ab", 0))
    cache["c"] = 0
    cache.update(dict.fromkeys("cdefg", 1))
    del cache["d"]
    first, merged = commits.next(0), commits.next(0)
    assert (first.generation, first.merged, merged.generation, merged.merged) == (1, False, 4, True)
    assert merged.events == tuple(CacheEvent("added", key, 1, merged=True) for key in "cefg")
    assert [len(patient.next(0).events) for _ in range(4)] == [2, 1, 5, 1]


def test_close_ends_a_loop_on_another_thread_and_a_second_consumer_is_refused(threads):
    cache = RWCache()
    commits = cache.watch()
    consumer = threads.start(lambda: [seen.append(each.generation) for each in commits], name="one")
    seen = []
    until(lambda: "one" in ASLEEP)
    with pytest.raises(RuntimeError, match="one consumer"):
        commits.next(0)
    cache["k"] = 1
    until(lambda: seen == [1])
    commits.close()
    assert len(consumer.result(PATIENCE)) == 1


@pytest.mark.parametrize("mode", ["read", "write"])
def test_a_holder_of_the_lock_cannot_wait_and_loses_nothing(mode):
    cache = RWCache()
    commits = cache.watch()
    cache["k"] = 1
    with getattr(cache, mode)():
        for wait in (commits.next, commits.__next__):
            with pytest.raises(RuntimeError, match="holds the lock"):
                wait()
    assert commits.next(0).generation == 1


@pytest.mark.parametrize("bad", [0, -1, 1.5, None, "9"])
def test_a_bad_backlog_is_refused(bad):
    with pytest.raises((TypeError, ValueError), match="max_backlog must be"):
        RWCache().watch(max_backlog=bad)


@pytest.mark.parametrize("closed", [False, True])
def test_a_watch_that_is_dropped_or_closed_keeps_nothing(closed):
    cache, value = RWCache(), Value()
    commits, gone = cache.watch(initial=True), weakref.ref(value)
    cache["k"] = value
    del cache["k"], value
    assert gone()
    commits = commits.close() or commits if closed else None
    assert (gone(), watchers_of(cache)) == (None, [])


def test_what_the_clock_does_is_a_commit_of_the_same_generation(monkeypatch):
    clock, step = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: clock() + step[0])
    registry = AgentRegistry([Agent("a", AgentType.CONTROLLER, "h", "a", expires_at=clock() + 500)])
    commits = registry.watch()
    step[0] = 1000
    with registry.write() as txn:
        txn.discard("a")
    told = [commits.next(0) for _ in range(2)]
    assert [(each.generation, each.events[0].kind) for each in told] == [
        (0, "went-down"),
        (1, "removed"),
    ]


def test_a_fork_closes_watches_and_subscriptions_with_one_warning(caplog):
    def child():
        assert (commits.closed, subscription.closed, caplog.messages) == (True, True, [])
        cache["k"] = cache["j"] = 1
        assert len(caplog.messages) == 1 and "fork" in caplog.text
        subscription.close()
        fresh = cache.watch()
        cache["k"] = 2
        assert fresh.next(0).generation == 3

    cache = RWCache()
    with cache.watch() as commits, cache.subscribe(print) as subscription:
        in_child(child)
        assert not commits.closed and not subscription.closed


@pytest.mark.skipif(GREEN, reason="green primitives are Python code that a handler can tear")
@pytest.mark.timeout(120, method="thread")
def test_a_signal_in_next_skips_no_commit():
    def strike(_number, frame):
        while frame and frame.f_code is not Watch.next.__code__:
            frame = frame.f_back
        if frame:
            raise Interrupt

    chance, before = random.Random(0), signal.signal(signal.SIGALRM, strike)
    try:
        for _ in range(300):
            cache = RWCache()
            commits, seen = cache.watch(), []
            for number in range(20):
                cache[number] = number
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 2e-4))
            with contextlib.suppress(TimeoutError):
                while not commits.closed:
                    with contextlib.suppress(Interrupt):
                        seen.append(commits.next(0).generation)
            assert seen == list(range(1, len(seen) + 1 if commits.closed else 21))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def test_a_drained_watch_gives_the_earlier_commits_and_then_ends():
    cache = RWCache()
    commits = cache.watch()
    cache["a"] = cache["b"] = 1
    commits.close(drain=True)
    cache["late"] = 1
    assert (commits.closed, [commit.generation for commit in commits]) == (True, [1, 2])


@pytest.mark.parametrize(("keys", "told"), [(None, [1]), (["k"], [1]), (["other"], [])])
def test_a_drained_watch_gives_a_commit_that_was_seen_before_it_was_told(threads, keys, told):
    class SlowBell:
        def ring(self):
            ringing.set()
            assert go_on.wait(PATIENCE)

    def write():
        with cache.write():
            cache["k"] = told_first["k"] = 1
        cache["k"] = "late"

    cache, ringing, go_on = RWCache(), threading.Event(), threading.Event()
    told_first, commits = RWCache(lock=cache.lock), cache.watch(keys=keys)
    slow = Watcher(told_first._store.tables, None)
    slow.bells[SlowBell()] = None
    slow.start()
    threads.start(write)
    assert ringing.wait(PATIENCE) and cache.version(wait=False) == {"k": 1}
    commits.close(drain=True)
    consumer = threads.start(list, commits, name="consumer")
    until(lambda: "consumer" in ASLEEP or consumer.done())
    go_on.set()
    assert [commit.generation for commit in consumer.result(PATIENCE)] == told


def test_merging_begins_only_once_the_backlog_is_full():
    cache = RWCache()
    commits = cache.watch(max_backlog=10)
    cache["one"] = 1
    cache.update(dict.fromkeys(range(10)))
    assert [(len(it.events), it.merged) for it in (commits.next(0), commits.next(0))] == [
        (1, False),
        (10, False),
    ]


@pytest.mark.traces
@pytest.mark.parametrize("use", ["take", "merge"])
def test_a_signal_handler_can_close_a_watch_at_any_line(use):
    def trace(frame, event, _argument):
        if event == "line" and next(lines) == strike_at:
            commits.close()
        return trace

    for strike_at in itertools.count():  # noqa: B007
        cache, lines = RWCache(), itertools.count()
        commits = cache.watch(max_backlog=2)
        cache["a"] = cache["b"] = 1
        sys.settrace(trace)
        try:
            commit = next(commits, None) if use == "take" else cache.update(c=1)
        finally:
            sys.settrace(None)
        if not commits.closed:
            break
        assert commit is None or commit.generation == 1
        assert (list(commits), len(cache)) == ([], 2 + (use == "merge"))
