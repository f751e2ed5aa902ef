"""The cache under seeded schedules. Replay one with --seed N --schedules 1."""

import collections
import contextlib
import gc
import itertools
import threading
import time

import pytest

from rwcache import Agent, AgentRegistry, AgentType, CacheGroup, RWCache, RWLock, SortedIndex
from tests.support import GREEN, Interrupt
from tests.unit.scheduler import Scheduler, each_seed

pytestmark = [
    pytest.mark.traces,
    pytest.mark.skipif(GREEN, reason="the scheduler traces real threads"),
    pytest.mark.timeout(3600),
]

UNCOMMITTED = -1


class Undo(Exception):
    pass


class Bank:
    """In each committed state, "a" and "b" are equal and not negative, and there are two keys."""

    def __init__(self, scheduler, backend):
        self.scheduler, self.chance = scheduler, scheduler.chance
        lock = RWLock(backend, warn_after=None)
        self.cache = RWCache({"a": 0, "b": 0}, indexes={"value": SortedIndex(int)}, lock=lock)
        self.plain = RWCache({"k": 0}, lock=lock)
        self.twin = RWCache({"a": 0}, lock=lock)  # its "a" is the cache's
        self.both = CacheGroup({"cache": self.cache, "twin": self.twin})
        self.suspended = []

    def check(self, state):
        value = state["a"]
        self.scheduler.switch()
        assert value >= 0 and dict(state.items()) == {"a": value, "b": value}
        assert sorted(state.lookup_keys("value", value)) == ["a", "b"]
        assert list(state.index_keys("value")) == [value]
        assert state.range("value") == [value, value]

    def scribble(self, txn):
        value = txn.pop("b")
        txn["a"] = txn["c"] = UNCOMMITTED
        self.scheduler.switch()
        txn["d"] = txn["e"] = UNCOMMITTED
        return value

    def commit(self):
        with self.cache.write() as txn:
            value = self.scribble(txn) + 1
            del txn["c"], txn["d"], txn["e"]
            txn.update(a=value, b=value)
            self.twin["a"] = value

    def roll_back(self):
        with contextlib.suppress(Undo), self.cache.write() as txn, self.plain.write() as plain:
            plain["k"] = self.twin["a"] = UNCOMMITTED
            self.scribble(txn)
            raise Undo

    def write_plainly(self):
        self.plain["k"] = 1

    def read_without_the_lock(self):
        for _ in range(3):
            assert self.cache["b"] >= 0
            assert self.cache.get("a") >= 0
            assert self.plain["k"] >= 0
            assert (len(self.cache), self.cache.lookup("value", UNCOMMITTED)) == (2, [])

    def read(self):
        with self.cache.read() as view:
            self.check(view)

    def borrow(self):
        loop = iter(self.cache.values())
        first = next(loop)
        self.scheduler.switch()
        assert first >= 0 and list(loop) == [first]

    def take_a_version(self):
        self.check(self.cache.version())

    def take_a_version_at_once(self):
        version = self.cache.version(wait=False)
        self.scheduler.switch()
        assert self.plain.version(wait=False)["k"] >= 0
        assert len(version) == 2 and "c" not in version and not version.lookup("value", UNCOMMITTED)
        assert version["a"] <= version.generation
        self.check(version)

    def take_a_version_of_both(self):
        version = self.both.version(wait=False)
        self.check(version["cache"])
        assert version["twin"] == {"a": version["cache"]["a"]}

    def nest(self):
        with self.cache.write() as outer:
            value = outer["a"]
            with self.cache.write() as inner:
                self.scribble(inner)
            with contextlib.suppress(Undo), self.cache.write() as inner:
                inner.replace({"b": UNCOMMITTED})
                self.scribble(inner)
                raise Undo
            outer.replace({"a": value, "b": value})

    def block(self, guard):
        with guard as value:
            yield value

    def end_out_of_order(self):
        with contextlib.closing(self.block(self.cache.lock.write())) as earlier:
            next(earlier)
            with self.cache.write() as txn:
                list(earlier)
                value = self.scribble(txn)
                txn.replace({"a": value, "b": value})

    def hand_over(self):
        """Begin a block, and leave it to whichever thread is next."""
        write = self.chance.random() < 0.5
        generator = self.block(self.cache.write() if write else self.cache.read())
        try:
            mapping = next(generator)
            if write:
                self.scribble(mapping)
        except BaseException:
            generator.close()
            raise
        self.suspended.append(generator)
        del generator
        try:
            for _ in range(5):  # meanwhile it may be ended under our feet
                with contextlib.suppress(RuntimeError):
                    if write:
                        mapping["f"] = UNCOMMITTED
        finally:
            lock = self.cache.lock
            me = threading.current_thread().name
            self.scheduler.switch_until(
                lambda: me not in [user.thread for user in lock.statistics().holders]
            )

    def end_what_is_handed_over(self):
        try:
            while self.suspended:
                self.suspended.pop().close()
        except Interrupt:
            gc.collect()  # without the GIL, only that shows the lost exit of a sleeper
            raise


def play(backend, seed):
    scheduler = Scheduler(seed)
    steps = ["commit", "roll_back", "roll_back", "write_plainly", "end_out_of_order", "hand_over"]
    steps += ["read_without_the_lock"] * 3 + ["read", "borrow", "take_a_version"]
    steps += ["nest"] + ["take_a_version_at_once", "take_a_version_of_both"] * 2
    with scheduler.installed():
        bank = Bank(scheduler, backend)
        programs = [
            [getattr(bank, name) for name in scheduler.chance.choices(steps, k=3)]
            for _ in range(scheduler.chance.choice((2, 3, 3)))
        ]
        scheduler.run(programs, helper=(lambda: bank.suspended, bank.end_what_is_handed_over))
        scheduler.calls_until_interrupt = 0
        with bank.cache.write(timeout=0) as txn:
            assert dict(txn.items()) == {"a": txn["a"], "b": txn["a"]}
            assert bank.twin["a"] == txn["a"] <= bank.cache.generation
    return collections.Counter(commits=bank.cache.generation)


def test_no_schedule_shows_or_keeps_half_a_write(backend, pytestconfig):
    assert each_seed(pytestconfig, lambda seed: play(backend, seed), share=0.4)["commits"]


def test_no_schedule_loses_the_wake_up_of_wait_for(pytestconfig):
    def wait_and_write(seed):
        scheduler = Scheduler(seed, interrupts=False)
        with scheduler.installed():
            cache = RWCache(lock=RWLock(warn_after=None))

            def relay(number):
                cache.wait_for(lambda view: number == 0 or number - 1 in view)
                cache[number] = None

            scheduler.run([[lambda n=n: relay(n)] for n in range(3)])
            assert list(cache) == [0, 1, 2]

    each_seed(pytestconfig, wait_and_write)


def store_and_delete(cache):
    with cache.write() as txn:
        txn["k"] = 1
        del txn["k"]


@pytest.mark.parametrize(
    "invalidate",
    [lambda c: c.pop("k", None), RWCache.clear, lambda c: c.replace({"x": 0}), store_and_delete],
)
def test_no_schedule_keeps_a_value_that_was_loaded_before_an_invalidation(pytestconfig, invalidate):
    def load_and_invalidate(seed):
        scheduler = Scheduler(seed, interrupts=False)
        with scheduler.installed():
            cache, source, outcomes = RWCache(lock=RWLock(warn_after=None)), ["old"], []

            def loader(key):
                value = source[0]
                scheduler.switch()
                return value

            def load():
                outcomes.append(cache.get_or_load("k", loader))

            def change():
                scheduler.switch()
                source[0] = "new"
                invalidate(cache)
                assert cache.get_or_load("k", loader) == "new"

            scheduler.run([[load], [load], [change]])
            assert cache.get("k") == "new"
            return collections.Counter(outcomes)

    assert each_seed(pytestconfig, load_and_invalidate, share=0.25).keys() == {"old", "new"}


def test_no_schedule_shows_a_watcher_a_gap_or_half_a_commit(pytestconfig):
    def write_and_watch(seed):
        scheduler = Scheduler(seed, interrupts=False)
        with scheduler.installed():
            cache = RWCache({"a": 0, "b": 0}, lock=RWLock(warn_after=None))

            def write():
                cache.update(dict.fromkeys("ab", cache.generation + 1))

            def watch():
                replayed = {}
                with cache.watch(initial=True, max_backlog=2 + seed % 4) as commits:
                    while replayed.get("a") != 4:
                        commit = commits.next()
                        assert all(e.previous == replayed.get(e.key) for e in commit.events)
                        replayed.update({event.key: event.value for event in commit.events})
                        assert replayed == dict.fromkeys("ab", commit.generation)

            scheduler.run([[write] * 4, [watch], [watch]])

    each_seed(pytestconfig, write_and_watch, share=0.5)


def test_no_schedule_shows_a_groups_watcher_or_a_keys_waiter_half_a_commit(pytestconfig):
    def write_and_watch(seed):
        scheduler = Scheduler(seed, interrupts=False)
        with scheduler.installed():
            lock = RWLock(warn_after=None)
            db = CacheGroup({name: RWCache({"k": 0}, lock=lock) for name in "ab"})

            def write():
                with db.write() as txn:
                    txn["a"]["k"] = txn["b"]["k"] = txn["a"]["k"] + 1

            def watch():
                told = None
                with db.watch(initial=True, max_backlog=1 + seed % 6) as commits:
                    while told != 3:
                        commit = commits.next()
                        (event,), number = commit.events["a"], commit.generation
                        assert (event.previous, event.value) == (told, number)
                        assert commit.events["b"] == (event,)
                        assert commit.version == {name: {"k": number} for name in "ab"}
                        told = number

            def wait():
                db["b"].wait_for(lambda now: now["k"] == 3, keys=["k"])

            scheduler.run([[write] * 3, [watch], [wait]])

    each_seed(pytestconfig, write_and_watch, share=0.4)


def test_no_schedule_changes_what_one_of_many_versions_has(pytestconfig):
    def write_and_read(seed):
        scheduler = Scheduler(seed, interrupts=False)
        with scheduler.installed():
            model, chance = dict.fromkeys("abcdevwxyz", 0), scheduler.chance
            indexes = {"value": int, "all": lambda _: 1}
            cache = RWCache(model, indexes=indexes, lock=RWLock(warn_after=None))
            kept = [(cache.version(), dict(model))]

            def write():
                key, other = chance.sample("abcdefg", 2)
                with contextlib.suppress(Undo), cache.write() as txn:
                    txn.pop(key, None)
                    txn[other] = txn[key] = 1
                    raise Undo
                for mapping in (cache, model):
                    mapping.pop(key, None)
                    mapping[other] = len(kept) % 2
                if chance.random() < 0.2:
                    cache.replace(model)
                kept.append((cache.version(), dict(model)))

            def read():
                version, items = chance.choice(kept)
                assert sorted(version.lookup_keys("value", 1)) == sorted(filter(items.get, items))
                assert version.count("all", 1) == len(items)
                assert list(version.items()) == list(items.items())
                assert min(cache.values(), default=0) >= 0

            scheduler.run([[write] * 6, [read] * 10, [read] * 10])

    each_seed(pytestconfig, write_and_read, share=0.25)


def test_no_schedule_has_an_agent_go_down_twice(pytestconfig, monkeypatch):
    def write_and_watch(seed):
        scheduler, ticks = Scheduler(seed, interrupts=False), itertools.count()
        monkeypatch.setattr(time, "time", lambda: float(next(ticks)))
        with scheduler.installed():
            agents = [
                Agent(f"a{n}", AgentType.CONTROLLER, "h", "c", expires_at=n) for n in range(12)
            ]
            registry = AgentRegistry(agents, lock=RWLock(warn_after=None))
            commits, kinds = registry.watch(), collections.Counter()

            def write():
                with registry.write() as txn:
                    txn.put(Agent("busy", AgentType.CONTROLLER, "h", "c"))

            def watch():
                with contextlib.suppress(TimeoutError):
                    kinds.update(event.kind for event in commits.next(0).events)

            scheduler.run([[write] * 4, [watch] * 8])
            return kinds

    kinds = each_seed(pytestconfig, write_and_watch, share=0.25)
    assert kinds["went-down"] and not kinds["came-up"]
