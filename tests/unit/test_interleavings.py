"""Exclusion and progress under seeded schedules. Replay one with --seed N --schedules 1."""

import collections
import contextlib
import functools

import pytest

from rwcache import LockTimeout, RWLock
from rwcache._locking.lock import raw_lock
from tests.support import GREEN, enter
from tests.unit.scheduler import Scheduler, each_seed

pytestmark = [
    pytest.mark.traces,
    pytest.mark.skipif(GREEN, reason="the scheduler traces real threads"),
]

NESTINGS = ["r", "r", "r", "w", "w", "w", "rr", "wr", "ww", "wrw"]
TIMEOUTS = [None, None, None, 0, 1, 1]


def play(backend, seed):
    scheduler = Scheduler(seed)
    chance, inside, outcomes = scheduler.chance, {}, collections.Counter()

    def hold(lock, actor, modes, timeout):
        with lock.read(timeout) if modes[0] == "r" else lock.write(timeout):
            outermost = actor not in inside
            try:
                inside.setdefault(actor, modes[0])
                assert len(inside) == 1 or "w" not in inside.values(), f"no exclusion: {inside}"
                scheduler.switch()
                if modes[1:]:
                    hold(lock, actor, modes[1:], timeout)
            finally:
                if outermost:
                    del inside[actor]

    def step(lock, actor):
        modes, timeout = chance.choice(NESTINGS), chance.choice(TIMEOUTS)

        def run():
            outcomes["begun"] += 1
            with (
                contextlib.suppress(LockTimeout)
                if timeout is not None
                else contextlib.nullcontext()
            ):
                hold(lock, actor, modes, timeout)
                outcomes["held"] += 1
            outcomes["ended"] += 1

        return run

    with scheduler.installed():
        lock = RWLock(backend, warn_after=None)
        actors = range(chance.choice((2, 3, 4, 4)))
        scheduler.run([[step(lock, actor) for _ in range(3)] for actor in actors])
        now = lock.statistics()
        assert (now.holders, now.waiters) == ((), ())
        scheduler.calls_until_interrupt = 0
        assert enter(lock.write(timeout=0))
    return scheduler.history, outcomes


@pytest.mark.timeout(3600)
def test_schedules(backend, pytestconfig):
    total = each_seed(pytestconfig, lambda seed: play(backend, seed)[1])
    if pytestconfig.getoption("schedules") >= 100:  # they reach successes, timeouts and interrupts
        assert total["begun"] > total["ended"] > total["held"] > 0


def test_a_seed_replays_its_schedule(backend):
    histories = [[play(backend, seed)[0] for seed in range(10)] for _ in range(2)]
    assert histories[0] == histories[1]
    assert len(set(map(tuple, histories[0]))) == 10


@pytest.mark.parametrize(
    ("backend", "order"),
    [
        ("fair", "r1 w1 r2 w2 w3"),
        ("write", "w1 w2 w3 r r"),
        ("oslo", "w1 w2 w3 r r"),
        ("read", "r r w1 w2 w3"),
    ],
)
def test_the_backend_decides_who_goes_next(backend, order):
    """Whichever of the woken threads runs first."""
    arrivals = ["r1", "w1", "r2", "w2", "w3"]

    def serve(seed):
        scheduler, served = Scheduler(seed, interrupts=False), []

        def hold_until_all_wait():
            with lock.write():
                served.append("first")
                scheduler.switch_until(lambda: has_arrived(len(arrivals)))
                # The gate would keep writers in order too, but the library lets only one get there.
                assert len(raw_lock(lock).gate) <= 2

        def has_arrived(number):
            listed = len(lock.statistics().waiters) == number
            return served and listed and (number == 0 or scheduler.is_blocked(number))

        def arrive(number, name):
            scheduler.switch_until(lambda: has_arrived(number))
            with lock.read() if name[0] == "r" else lock.write():
                served.append(name)

        with scheduler.installed():
            lock = RWLock(backend, warn_after=None)
            programs = [[functools.partial(arrive, *each)] for each in enumerate(arrivals)]
            scheduler.run([[hold_until_all_wait], *programs])
        return served[1:]

    for seed in range(25):
        served = serve(seed)
        assert len(served) == 5 and all(map(str.startswith, served, order.split())), (seed, served)
