"""How often an exception from a signal handler wedges a lock.

python -m benchmarks.contention.interrupts
"""

import contextlib
import functools
import importlib
import os
import random
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

from oslo_concurrency import lockutils
from readerwriterlock import rwlock

from benchmarks.shared import machine, text
from benchmarks.shared.flags import within
from rwcache import RWCache, RWLock
from rwcache._locking import primitives
from rwcache._locking.queues import BACKENDS
from rwcache._terminal import Parser

Side = Callable[[], AbstractContextManager[object]]
Sides = tuple[Side, Side]

_WEDGED_AFTER = 0.05
_SURELY_WEDGED_AFTER = 1.0
_BATCH = 100  # trials in one process, which takes their stuck threads with it


class Interrupt(BaseException):
    pass


def _fair() -> Sides:
    lock = rwlock.RWLockFair(threading.Lock)  # the default was bound before any patching
    return lock.gen_rlock, lock.gen_wlock


def _oslo() -> Sides:
    lock = lockutils.ReaderWriterLock()
    return lock.read_lock, lock.write_lock


def _ours(make: Callable[[], RWLock | RWCache[str, str]]) -> Callable[[], Sides]:
    def sides() -> Sides:
        subject = make()
        return subject.read, subject.write

    return sides


SUBJECTS: dict[str, Callable[[], Sides]] = {
    "bare RWLockFair": _fair,
    "bare oslo": _oslo,
    **{f"RWLock {name}": _ours(functools.partial(RWLock, name)) for name in BACKENDS},
    "RWCache": _ours(RWCache),
}


def wedges(sides: Sides, chance: random.Random, contended: bool, patience: float) -> bool:
    """Interrupt a loop of reads and writes, once. Then see if another thread can lock."""
    read, write = sides
    stop = threading.Event()
    finished = threading.Event()
    armed = fired = False

    def use_once() -> None:
        with read():
            pass
        with write():
            pass

    def keep_using() -> None:
        while not fired:  # CPython swallows an exception that strikes in a callback
            use_once()

    def rival() -> None:
        with contextlib.suppress(Exception):  # a torn lock can raise anything
            while not stop.is_set():
                use_once()
            use_once()
            finished.set()

    def handler(*_: object) -> None:
        nonlocal fired
        fired = True
        if armed:
            raise Interrupt

    other = threading.Thread(target=rival, daemon=True)
    previous = signal.signal(signal.SIGALRM, handler)
    if contended:
        other.start()
    try:
        armed = True
        signal.setitimer(
            signal.ITIMER_REAL, chance.uniform(0.00005, 0.002 if contended else 0.0005)
        )
        keep_using()
    except (Interrupt, RuntimeError):
        armed = False
    finally:
        armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    stop.set()
    if not contended:
        other.start()
    return not finished.wait(patience)


def count(subject: str, contended: bool, trials: int, seed: int) -> int:
    sys.setswitchinterval(0.0001)  # so that two threads really meet within a trial
    chance = random.Random(seed)
    # Scheduling noise must not be booked as a wedge of a lock that hardly has any.
    often = subject.startswith("bare") or primitives.is_patched()
    patience = _WEDGED_AFTER if often else _SURELY_WEDGED_AFTER
    return sum(wedges(SUBJECTS[subject](), chance, contended, patience) for _ in range(trials))


def _count_in_child(subject: str, contended: bool, trials: int, seed: int) -> int:
    if (child := os.fork()) == 0:
        os._exit(count(subject, contended, trials, seed))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main() -> int:
    parser = Parser(prog="python -m benchmarks.contention.interrupts")
    parser.add_argument("--trials", type=within(int, 1_000_000), default=1000)
    parser.add_argument("--eventlet", action="store_true", help="with green threads")
    given = parser.parse_args()
    trials = given.trials
    cases = {"alone": False, "beside a busy thread": True}
    if given.eventlet:
        importlib.import_module("eventlet").monkey_patch()
        cases = {"alone, under eventlet": False}  # a busy green thread would never yield
    batches = [(min(_BATCH, trials - done), done) for done in range(0, trials, _BATCH)]
    rows = [
        [subject]
        + [
            f"{sum(_count_in_child(subject, contended, *batch) for batch in batches):,}"
            for contended in cases.values()
        ]
        for subject in SUBJECTS
    ]
    title = f"Wedged in {trials:,} interrupts; {machine.label(machine.describe())}"
    text.table(title, ("lock", *cases), rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
