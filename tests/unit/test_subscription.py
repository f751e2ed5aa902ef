import dataclasses
import math
import queue
import threading
import time

import pytest

from rwcache import Agent, AgentRegistry, AgentType
from rwcache._cache import subscription as delivery
from tests.support import PATIENCE, Interrupt, enter, until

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
    monkeypatch.setattr(delivery, "BACKLOG_LIMIT", 10)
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

    def strike(generation, changes):
        if not struck:
            struck.append(True)
            raise Interrupt

    registry._cache._store.listeners[strike] = strike
    with pytest.raises(Interrupt):
        put(registry)
    assert "a" in registry
    put(registry, host="moved")
    assert kinds(events, 2) == ["added", "changed"]
