"""Real threads move money between accounts. For a long run: --stress-seconds 600 -s"""

import collections
import contextlib
import gc
import random
import sys
import time
from typing import NamedTuple

import pytest

from rwcache import LockTimeout, RWCache, RWLock
from rwcache._locking import primitives
from tests.support import BACKENDS, PATIENCE, assert_free, breathe

ACCOUNTS, TOTAL = 40, 4000
TURN = 0.25  # seconds for each backend

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


class Account(NamedTuple):
    bank: int
    balance: int


class Abandon(Exception):
    pass


def transfer(cache, chance):
    source, target = chance.sample(range(ACCOUNTS), 2)
    with contextlib.suppress(Abandon), cache.write(chance.choice((None, None, 0, 0.001))) as txn:
        amount, taken = chance.randrange(10), txn.pop(source)
        txn[target] = Account(-1, -TOTAL * 9)  # must never be seen
        with contextlib.suppress(Abandon), cache.write() as inner:
            inner.clear()
            raise Abandon
        breathe()
        if chance.random() < 0.2:
            raise Abandon
        others = sum(account.balance for key, account in txn.items() if key != target)
        txn[source] = Account(chance.randrange(4), taken.balance - amount)
        txn[target] = Account(chance.randrange(4), TOTAL - others - txn[source].balance)


def audit(cache, chance):
    assert cache[chance.randrange(ACCOUNTS)].bank >= 0
    assert (len(cache), cache.lookup("bank", -1)) == (ACCOUNTS, [])
    assert sum(breathe() or account.balance for account in cache.values()) == TOTAL
    with cache.read(chance.choice((None, None, 0, 0.001))) as view:
        generation = cache.generation
        breathe()
        assert sum(a.balance for bank in range(4) for a in view.lookup("bank", bank)) == TOTAL
        assert cache.generation == generation


@pytest.mark.timeout(24 * 3600)  # a hang shows sooner, as a thread that makes no progress
def test_money_is_conserved(threads, pytestconfig):
    caches = [
        RWCache(
            {key: Account(key % 4, TOTAL // ACCOUNTS) for key in range(ACCOUNTS)},
            indexes={"bank": lambda account: account.bank},
            lock=RWLock(backend),
        )
        for backend in BACKENDS
    ]
    rounds = [0] * 6
    current = collections.deque(caches)

    def work(number, step):
        chance = random.Random(number)

        def once():
            with contextlib.suppress(LockTimeout):
                step(current[0], chance)
            rounds[number] += 1

        return once

    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.0001)
    workers = [threads.repeat(work(n, transfer if n < 2 else audit)) for n in range(len(rounds))]
    end, blocks = time.monotonic() + pytestconfig.getoption("stress_seconds"), []
    stalled = [0] * len(rounds)
    try:
        while time.monotonic() < end or len(blocks) < 4:
            before = rounds.copy()
            threads.stop.wait(TURN)
            if any(worker.done() for worker in workers):
                break
            # A backend may starve one side during its turn, but not beyond it.
            stalled = [(n + 1) * (a == b) for n, a, b in zip(stalled, before, rounds, strict=True)]
            assert max(stalled) * TURN < PATIENCE, "a thread hangs"
            current.rotate()
            if len(blocks) < 4:
                gc.collect()
                blocks.append(sys.getallocatedblocks())
        gc.collect()
        growth = sys.getallocatedblocks() - blocks[-1] if blocks else 0
        threads.finish()
    finally:
        sys.setswitchinterval(interval)
    print(f"{sum(rounds):,} rounds; allocated blocks grew by {growth:,} from {blocks[-1]:,}")
    assert growth < 5000
    for cache in caches:
        assert cache.generation > 0
        assert_free(cache.lock, threads)


@pytest.mark.skipif(primitives.has_gil(), reason="only without the GIL are loops recorded")
def test_loops_that_end_side_by_side_raise_nothing(threads):
    def loop():
        for _ in range(300_000):
            assert list(cache) == ["k"]

    cache = RWCache({"k": 1})
    for worker in [threads.start(loop) for _ in range(4)]:
        worker.result()
