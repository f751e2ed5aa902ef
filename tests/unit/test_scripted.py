"""The invariants I2 and I4 of docs/architecture.md, with threads held at chosen lines."""

import inspect
import math
import sys
import threading

import pytest

import rwcache
from rwcache import RWLock
from rwcache._locking import waiting
from rwcache._locking.raw import RawLock
from rwcache._locking.waiting import Wait
from tests.support import GREEN, PATIENCE, assert_free, until_queued

pytestmark = [
    pytest.mark.traces,
    pytest.mark.skipif(GREEN or rwcache.accelerated, reason="traces the source on real threads"),
]


class Paused:
    """Enters a guard, but stops once before the line of `function` that has `text`."""

    def __init__(self, guard, function, text):
        lines, first = inspect.getsourcelines(function)
        (offset,) = (offset for offset, line in enumerate(lines) if text in line)
        self._guard, self._place = guard, (function.__code__, first + offset)
        self._arrived, self._resumed = threading.Event(), threading.Event()

    def _trace(self, frame, event, _argument):
        if event == "line" and (frame.f_code, frame.f_lineno) == self._place:
            self._arrived.set()
            assert self._resumed.wait(PATIENCE)
        return self._trace

    def __enter__(self):
        sys.settrace(self._trace)
        try:
            return self._guard.__enter__()
        finally:
            sys.settrace(None)

    def __exit__(self, *exc_info):
        self._guard.__exit__(*exc_info)

    def arrive(self):
        assert self._arrived.wait(PATIENCE)

    def resume(self):
        self._resumed.set()


@pytest.fixture
def lock(backend, monkeypatch):
    monkeypatch.setattr(waiting, "SWEEP_INTERVAL", math.inf)  # it would hide a lost wake-up
    return RWLock(backend, warn_after=None)


@pytest.mark.parametrize("in_turn", [False, True], ids=["free-lock", "from-the-queue"])
@pytest.mark.parametrize("line", ["self.stamp = None", "if self.readers if _HAS_GIL"])
def test_i2_a_reader_and_a_writer_that_arrive_together_see_each_other(lock, threads, in_turn, line):
    reading = Paused(lock.read(), RawLock._announce, "self.readers.append")
    reader = threads.queue(reading, "reader")
    reading.arrive()
    earlier = threads.hold(lock.read()) if in_turn else None
    writing = Paused(lock.write(), RawLock._shut_out_readers, line)
    writer = threads.queue(writing, "writer")
    if earlier:
        until_queued(lock, "writer")
        earlier.leave()
    writing.arrive()
    reading.resume()
    reader.wait() if line == "self.stamp = None" else until_queued(lock, "reader")
    writing.resume()
    reader.wait()
    until_queued(lock, "writer")
    assert not writer.entered.is_set()
    reader.leave()
    writer.wait().leave()
    assert_free(lock, threads)


@pytest.mark.parametrize(
    ("function", "line"),
    [(Wait.until, "bells.append"), (Wait._sleep, "self.bell.wait(")],
    ids=["before-the-bell-is-listed", "before-it-sleeps"],
)
def test_i4_a_release_just_before_a_sleep_is_not_missed(lock, threads, function, line):
    reader = threads.hold(lock.read())
    writing = Paused(lock.write(), function, line)
    writer = threads.queue(writing)
    writing.arrive()
    reader.leave()
    writing.resume()
    writer.wait().leave()
    assert_free(lock, threads)


@pytest.mark.parametrize("mode", ["read", "write"])
@pytest.mark.parametrize("line", ["queue.enter", "kept_turns.append", "if not self._lock"])
def test_i4_a_turn_that_is_taken_for_a_writer_ends_with_its_write(lock, threads, mode, line):
    writer = threads.hold(lock.write())
    entering = Paused(getattr(lock, mode)(), Wait._stand_in_for_writer, line)
    waiter = threads.queue(entering)
    entering.arrive()
    writer.leave()
    entering.resume()
    waiter.wait().leave()
    assert_free(lock, threads)
