"""Runs threads one at a time, in an order that a seed decides.

The lock's code and the libraries' run unchanged. Underneath them, the primitives and the clock
are simulated, and a trace function can switch threads before any line.
"""

import collections
import contextlib
import math
import random
import sys
import threading
from unittest import mock

from rwcache._cache.loading import waits
from rwcache._locking import primitives, waiting
from tests.support import PATIENCE, Interrupt

TRACED = ("rwcache._", "readerwriterlock.", "fasteners.")
MOST_STEPS = 200_000


class Stuck(AssertionError):
    pass


class Abort(BaseException):
    """Unwinds the threads of a schedule that has failed."""


class Actor:
    def __init__(self, number):
        self.number = number
        self.baton = threading.Semaphore(0)
        self.done = False
        self.blocked_on = None
        self.deadline = None
        self.interruptible = False
        self.verdict = None  # how its wait ended, if not by getting the lock


class Scheduler:
    def __init__(self, seed, interrupts=True):
        self.chance = random.Random(seed)
        self.now = 0.0
        self.history = []
        self.failure = None
        self._switch_rate = self.chance.choice((0.01, 0.04, 0.15))
        # A schedule interrupts waits for the lock; or one call anywhere, and waits for a mutex,
        # which an exit may be in; or nothing.
        kind = self.chance.randrange(3) if interrupts else 2
        self._interrupts_waits = kind == 0
        self.calls_until_interrupt = self.chance.randrange(1, 400) if kind == 1 else 0
        self._cuts_exits_short = kind == 1
        self._actors = []
        self._current = None
        self._steps = 0

    @contextlib.contextmanager
    def installed(self):
        simulated = {
            "new_latch": lambda: Lock(self, reentrant=False),
            "new_mutex": lambda: Lock(self, reentrant=True),
            "now": lambda: self.now,
            "real_clock": lambda: lambda: self.now,
            "sleep": lambda seconds: None,  # threads switch at any line anyway
            "has_gil": lambda: False,  # so none need offer to
        }
        # Unless an exit can be cut short, looking again after a while would hide a lost wake-up.
        sweeps = waiting.SWEEP_INTERVAL if self._cuts_exits_short else math.inf
        with (
            mock.patch.multiple(primitives, **simulated),
            mock.patch.object(waiting, "SWEEP_INTERVAL", sweeps),
            mock.patch.object(waits, "LOOK_EVERY", sweeps),
        ):
            yield

    def run(self, programs, helper=None):
        """`helper` is a condition, and what one more thread does whenever that is true."""
        if helper:
            programs = [*programs, self._help(len(programs), *helper)]
        self._actors = [Actor(number) for number in range(len(programs))]
        threads = [
            threading.Thread(target=self._act, args=pair, name=str(pair[0].number), daemon=True)
            for pair in zip(self._actors, programs, strict=True)
        ]
        for thread in threads:
            thread.start()
        self._hand_over()
        for thread in threads:
            thread.join(PATIENCE)
            assert not thread.is_alive()
        self._current = None
        if self.failure:
            raise self.failure

    def _help(self, others, has_work, work):
        while True:
            sys.settrace(None)
            self.switch_until(lambda: has_work() or all(a.done for a in self._actors[:others]))
            if not has_work():
                return
            yield work

    def _act(self, actor, program):
        actor.baton.acquire()
        try:
            for step in program:
                sys.settrace(self._on_call)  # again: an exception from it switches it off
                with contextlib.suppress(Interrupt):
                    step()
        except BaseException as error:
            self.failure = self.failure or error
        sys.settrace(None)
        actor.done = True
        self._hand_over()

    def _on_call(self, frame, event, arg):
        if frame.f_globals["__name__"].startswith(TRACED):
            self.maybe_interrupt()
            return self._on_line
        return None

    def _on_line(self, frame, event, arg):
        if event == "line" and not self.failure:
            self._steps += 1
            if self._steps > MOST_STEPS:
                self.failure = Stuck("a thread spins")
                raise Abort
            if self.chance.random() < self._switch_rate:
                self.switch()
        return self._on_line

    def maybe_interrupt(self):
        """At the places where CPython runs signal handlers: a call, and a C call's return."""
        self.calls_until_interrupt -= 1
        if self.calls_until_interrupt == 0 and self._current:
            raise Interrupt

    def switch(self):
        actor = self._current
        self._hand_over()
        actor.baton.acquire()

    def _hand_over(self):
        waiting = [actor for actor in self._actors if not actor.done]
        if not waiting:
            return
        ready = [a for a in waiting if a.verdict or not (a.blocked_on and a.blocked_on.depth)]
        blocked = [actor for actor in waiting if actor not in ready]
        timed = [actor for actor in blocked if actor.deadline is not None]
        victims = [actor for actor in blocked if actor.interruptible]
        if timed and (not ready or self.chance.random() < 0.1):
            actor = min(timed, key=lambda actor: actor.deadline)
            self.now, actor.verdict = max(self.now, actor.deadline), "timeout"
            ready.append(actor)
        elif ready and victims and self.chance.random() < 0.04:
            self.chance.choice(victims).verdict = "interrupt"
        if not ready:
            self.failure = self.failure or Stuck("every thread waits: a wake-up was lost")
        self._current = self.chance.choice(ready or waiting)
        self.history.append(self._current.number)
        self._current.baton.release()

    def is_blocked(self, number):
        actor = self._actors[number]
        return bool(actor.blocked_on and actor.blocked_on.depth)

    def switch_until(self, condition):
        """Sleep until the other threads have made the condition true."""
        self.block(Condition(condition), -1, interruptible=False)

    def interrupts_waits_for(self, lock):
        return self._cuts_exits_short if lock.reentrant else self._interrupts_waits

    def block(self, lock, timeout, interruptible):
        actor = self._current
        actor.interruptible = interruptible
        actor.blocked_on, actor.deadline = lock, None if timeout < 0 else self.now + timeout
        try:
            while lock.depth and not actor.verdict:
                if self.failure:
                    raise Abort
                self.switch()
            if actor.verdict == "interrupt":
                raise Interrupt
            return not actor.verdict
        finally:
            actor.blocked_on = actor.verdict = None


class Condition:
    """Looks like a lock that is held until a condition of the test's own is true."""

    def __init__(self, is_true):
        self._is_true = is_true

    @property
    def depth(self):
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            return not self._is_true()
        finally:
            sys.settrace(tracer)


def each_seed(config, play, share=1.0):
    """Play that share of the schedules that were asked for, and add up what they count."""
    first, count = config.getoption("seed"), math.ceil(config.getoption("schedules") * share)
    total = collections.Counter()
    for seed in range(first, first + count):
        try:
            total.update(play(seed))
        except BaseException as error:
            error.add_note(f"replay this test with: --seed {seed} --schedules 1")
            raise
    return total


class Lock:
    def __init__(self, scheduler, reentrant):
        self._scheduler, self.reentrant = scheduler, reentrant
        self._owner = None
        self.depth = 0

    def acquire(self, blocking=True, timeout=-1):
        free = not self.depth or self._is_owned()
        if not free and blocking and timeout != 0:
            free = self._scheduler.block(self, timeout, self._scheduler.interrupts_waits_for(self))
        if free:
            self._owner = threading.get_ident()
            self.depth += 1
        self._scheduler.maybe_interrupt()
        return free

    def release(self):
        self.__exit__()
        self._scheduler.maybe_interrupt()

    def __exit__(self, *exc_info):
        if not self.depth or (self.reentrant and not self._is_owned()):
            raise RuntimeError("release of a lock that is not held")
        self.depth -= 1

    def _is_owned(self):
        return self.reentrant and self.depth > 0 and self._owner == threading.get_ident()
