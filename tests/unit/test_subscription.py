import contextlib
import dataclasses
import math
import queue
import threading
import time
import weakref

import pytest

from rwcache import Agent, AgentRegistry, AgentType, CacheEvent, RWCache
from rwcache._cache.watching import stream, watchers
from tests.support import PATIENCE, Interrupt, enter, python, until

A = Agent("a", AgentType.CONTROLLER, "h", "a")


def put(registry, **changes):
    with registry.write() as txn:
        txn.put(dataclasses.replace(A, **changes))


def kinds(events, count):
    return [events.get(timeout=PATIENCE).kind for _ in range(count)]


@pytest.fixture
def registry():
    return AgentRegistry()


@pytest.fixture
def events(registry):
    received = queue.Queue()
    with registry.subscribe(received.put):
        yield received
    assert received.empty()


def test_events_come_in_order(registry, events):
    put(registry)
    put(registry)
    put(registry, host="moved")
    put(registry, host="moved", expires_at=-math.inf)
    put(registry)
    with registry.write() as txn:
        txn.replace([])
    assert kinds(events, 6) == ["added", "changed", "went-down", "changed", "came-up", "removed"]


def test_an_undone_write_is_no_event(registry, events):
    with pytest.raises(ValueError), registry.write():
        put(registry, id="undone")
        raise ValueError
    put(registry)
    assert events.get(timeout=PATIENCE).agent == A


def test_the_clock_alone_takes_an_agent_down(registry, events):
    with registry.write():
        put(registry, expires_at=time.time() + 0.5)
    assert kinds(events, 2) == ["added", "went-down"]
    assert not registry["a"].alive


def test_initial_events_and_callbacks_outside_the_lock():
    registry, results = AgentRegistry([A]), queue.Queue()

    def callback(event):
        results.put((event.kind, enter(registry.write(timeout=PATIENCE))))

    with registry.subscribe(callback, initial=True):
        assert results.get(timeout=PATIENCE) == ("added", True)


def test_a_failing_subscriber_is_logged_and_goes_on(registry, events, caplog):
    with registry.subscribe(lambda event: 1 / 0) as failing:
        put(registry)
        put(registry, host="moved")
        until(lambda: failing.failures == 2)
    assert kinds(events, 2) == ["added", "changed"]
    assert caplog.text.count("ZeroDivisionError") == 2


def test_a_slow_subscriber_has_a_bounded_backlog_and_is_told(registry, monkeypatch, caplog):
    monkeypatch.setattr(stream, "MAX_BACKLOG", 10)
    go, seen = threading.Event(), []
    with registry.subscribe(lambda event: go.wait(PATIENCE) and seen.append(event)) as slow:
        for number in range(500):
            put(registry, nb_cfg=number)
            put(registry, id=f"brief-{number}")
            with registry.write() as txn:
                txn.discard(f"brief-{number}")
        assert slow.backlog <= 15
        go.set()
        until(lambda: any(event.agent.nb_cfg == 499 for event in seen))
    assert not seen[0].merged
    assert next(event for event in seen if event.agent.nb_cfg == 499).merged
    assert "fell behind" in caplog.text


def test_a_subscriber_may_close_itself(registry):
    seen = []
    subscription = registry.subscribe(lambda event: (seen.append(event), subscription.close()))
    put(registry)
    put(registry, host="moved")
    until(lambda: not subscription._thread.is_alive())
    assert len(seen) == 1


def test_an_interrupt_while_publishing_neither_loses_nor_invents_events(registry, events):
    struck = []

    class Strike:
        def ring(self):
            if not struck:
                struck.append(True)
                raise Interrupt

    watcher = watchers.Watcher(registry._store.tables, None)
    watcher.bells[Strike()] = None
    watcher.start()
    with pytest.raises(Interrupt):
        put(registry)
    assert "a" in registry
    put(registry, host="moved")
    assert kinds(events, 2) == ["added", "changed"]


def test_events_follow_alive_when_the_wall_clock_steps(registry, events, monkeypatch):
    clock, step = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: clock() + step[0])
    put(registry, expires_at=clock() + 1000)
    assert kinds(events, 1) == ["added"]
    for step[0], kind in ((2000, "went-down"), (0, "came-up"), (2000, "went-down")):
        assert kinds(events, 1) == [kind]
        assert registry["a"].alive == (kind == "came-up")


def test_a_cache_tells_what_each_commit_changed():
    cache, events = RWCache({"old": None}), queue.Queue()
    with cache.subscribe(events.put, initial=True):
        cache["k"] = 1
        cache["k"] = 1
        with cache.write() as txn:
            txn["k"] = 2
            txn["brief"] = txn["k"] = 3
            del txn["brief"]
            with pytest.raises(RuntimeError, match="inside write"):
                cache.subscribe(print)
        cache.replace({"k": 3, "new": 4})
        assert [events.get(timeout=PATIENCE) for _ in range(5)] == [
            CacheEvent("added", "old", None),
            CacheEvent("added", "k", 1),
            CacheEvent("changed", "k", 3, previous=1),
            CacheEvent("removed", "old", None),
            CacheEvent("added", "new", 4),
        ]


def test_merged_events_still_replay_to_the_cache(monkeypatch):
    monkeypatch.setattr(stream, "MAX_BACKLOG", 5)
    cache, go, replayed = RWCache(), threading.Event(), {}

    def replay(event):
        assert go.wait(PATIENCE)
        assert event.previous == replayed.pop(event.key, None)
        if event.kind != "removed":
            replayed[event.key] = event.value

    with cache.subscribe(replay) as slow:
        for number in range(300):
            cache[number % 7] = number
            cache.pop(number % 5, None)
        cache["last"] = 0
        go.set()
        until(lambda: "last" in replayed)
    assert (slow.failures, replayed) == (0, cache.snapshot())


def test_the_backlog_counts_a_commit_until_all_of_it_is_delivered():
    cache, seen, inside, go = RWCache(), [], threading.Event(), threading.Event()
    with cache.subscribe(lambda event: inside.set() or go.wait() and seen.append(event)) as slow:  # noqa: RUF021
        cache.update(dict.fromkeys(range(1000)))
        assert inside.wait(PATIENCE) and slow.backlog == 1000
        with pytest.raises(TimeoutError, match="1000 changes were not delivered"):
            slow.flush(0.01)
        go.set()
        until(lambda: slow.backlog == 0)
    assert (len(seen), slow.closed) == (1000, True)


def test_flush_waits_for_all_earlier_commits():
    cache, seen = RWCache({"first": 0}), []
    with cache.subscribe(seen.append, initial=True) as subscription:
        for count in range(1, 20):
            subscription.flush(PATIENCE)
            assert len(seen) == count
            cache[count] = cache[count] = 0
        with cache.read(), pytest.raises(RuntimeError, match="holds the lock"):
            subscription.flush()
    cache["late"] = 0
    with pytest.raises(RuntimeError, match="was closed"):
        subscription.flush()


def test_a_subscriber_cannot_flush_itself(caplog):
    cache = RWCache()
    with cache.subscribe(lambda event: subscription.flush()) as subscription:
        cache["k"] = 1
        subscription.flush(PATIENCE)
    assert subscription.failures == 1 and "its own events" in caplog.text


def test_commits_without_a_net_change_are_bounded_and_freed(monkeypatch, threads):
    class Value:
        pass

    monkeypatch.setattr(stream, "MAX_BACKLOG", 10)
    cache, values, inside = RWCache(), weakref.WeakSet(), threading.Event()
    stuck = cache.subscribe(lambda event: inside.set() or threads.stop.wait())
    cache["k"] = 0
    assert inside.wait(PATIENCE)
    for number in range(300):
        with cache.write() as txn:
            txn[number] = None
            del txn[number]
        cache["v"] = Value()
        values.add(cache.pop("v"))
    assert stuck.backlog <= 12 and 0 < len(values) <= 10
    stuck.close(0)
    assert (stuck.backlog, len(values)) == (0, 0)


def test_a_subscriber_that_returns_a_coroutine_has_failed(caplog):
    async def send(event):
        pass

    cache = RWCache()
    with cache.subscribe(lambda event: send(event)) as subscription:
        cache["k"] = 1
        subscription.flush(PATIENCE)
    assert subscription.failures == 1 and "nothing would await it" in caplog.text


@pytest.mark.parametrize("fails", [False, True])
def test_closing_first_delivers_what_was_committed(fails, caplog):
    cache, seen, go = RWCache(), [], threading.Event()
    with contextlib.suppress(ValueError):
        with cache.subscribe(lambda event: go.wait(PATIENCE) and seen.append(event.key)):
            for number in range(100):
                cache[number] = number
            go.set()
            if fails:
                raise ValueError
    assert (seen, caplog.messages) == (list(range(100)), [])


def test_closing_says_how_much_it_had_to_drop(caplog, threads):
    cache, inside = RWCache(), threading.Event()
    stuck = cache.subscribe(lambda event: inside.set() or threads.stop.wait())
    cache.update(a=1, b=1, c=1)
    cache["d"] = 1
    assert inside.wait(PATIENCE)
    assert "4 changes undelivered, 0 failures" in repr(stuck)
    for _ in range(2):
        stuck.close(0.01)
    (message,) = caplog.messages
    assert "3 changes were dropped" in message and "closed" in repr(stuck)


@dataclasses.dataclass
class Port:
    host: str = dataclasses.field(compare=False)


@pytest.mark.parametrize("store", [RWCache.update, RWCache.replace])
def test_an_equal_value_under_another_index_key_is_an_event(store):
    cache = RWCache({"k": Port("a")}, indexes={"host": lambda port: port.host})
    commits, port = cache.watch(), Port("b")
    store(cache, {"k": port})
    port.host = "c"
    store(cache, {"k": port})
    store(cache, {"k": Port("c")})
    assert [len(commits.next(0).events) for _ in range(3)] == [1, 1, 0]


@pytest.mark.parametrize("timeout", [None, 1e10, math.inf])
def test_closing_takes_an_endless_timeout(timeout):
    cache, events = RWCache(), []
    subscription = cache.subscribe(lambda event: time.sleep(0.01) or events.append(event.key))
    cache["k"] = 1
    subscription.close(timeout)
    assert events == ["k"]


LEFT_OPEN = """
import atexit, threading, rwcache
ending = threading.Event()
atexit.register(ending.set)
cache = rwcache.RWCache()
cache.subscribe(lambda event: ending.wait() and print(event.key))
for key in range(1000):
    cache[key] = key
"""


def test_the_end_of_the_program_delivers_what_was_committed():
    done = python("-c", LEFT_OPEN)
    assert (done.stdout.split(), done.stderr) == (list(map(str, range(1000))), "")


@pytest.mark.parametrize("mode", ["read", "write"])
@pytest.mark.parametrize("timeout", [None, float("inf")])
def test_a_holder_of_the_lock_cannot_close_without_a_timeout(mode, timeout):
    cache, seen = RWCache(), []
    with cache.subscribe(lambda event: seen.append(cache[event.key])) as subscription:
        with getattr(cache, mode)(), pytest.raises(RuntimeError, match="holds the lock"):
            subscription.close(timeout)
        cache["k"] = 1
    assert seen == [1]


NO_THREAD = """
import threading, time, rwcache
from unittest import mock

cache = rwcache.RWCache()
for _ in range(20):
    cache.subscribe(lambda event: (time.sleep(0.05), print(end=event.key)))
    with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError("no thread")):
        try:
            cache.subscribe(print)
        except RuntimeError:
            pass
cache["k"] = 1
"""


def test_a_subscription_without_a_thread_does_not_spoil_the_others_at_exit():
    done = python("-c", NO_THREAD)
    assert (done.stdout, done.stderr) == ("k" * 20, "")
