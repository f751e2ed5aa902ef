"""`count` and the exact order, on the cache and on its versions."""

import collections
import contextlib
import random

import pytest

from rwcache import ByKey, MultiIndex, RWCache, SortedIndex, UniqueIndex
from tests.support import breathe, until

INDEXES = {
    "plain": lambda value: value % 3,
    "several": MultiIndex(lambda value: {value % 2, value % 3}),
    "sorted": SortedIndex(lambda value: value % 3),
    "key": UniqueIndex(SortedIndex(ByKey())),
}


class Undo(Exception):
    pass


class Frozen(dict):
    __hash__ = object.__hash__


@pytest.mark.parametrize("key", [None, (), ("a", "b"), Frozen(a=1), "text"])
def test_any_key_can_be_alone_in_its_bucket(key):
    cache = RWCache({key: 1, "other": 1}, indexes={"same": int})
    del cache["other"]
    assert (cache.lookup_keys("same", 1), cache.count("same", 1)) == ([key], 1)
    del cache[key]
    assert cache.index_keys("same") == []


@pytest.mark.parametrize("index", [int, SortedIndex(int)])
def test_a_count_visits_only_what_has_changed(index):
    class Key(int):
        def __hash__(self):
            hashed.append(self)
            return int(self)

    hashed = []
    cache = RWCache({Key(number): 0 for number in range(5000)}, indexes={"value": index})
    version = cache.version()
    cache.update({Key(7): 1, Key(9): 0, Key(5000): 0, Key(5001): 0})
    hashed.clear()
    with cache.read() as view:
        assert [it.count("value", 0) for it in (cache, view, version)] == [5001, 5001, 5000]
    assert len(hashed) < 50


def test_a_version_from_the_middle_of_a_write_that_has_undone_a_delete_counts_right():
    cache = RWCache(dict.fromkeys(range(20), 0), indexes={"value": int})
    with cache.write() as txn:
        txn["new"] = 0
        with contextlib.suppress(Undo), cache.write():
            del txn[3]
            raise Undo
        assert (cache.version(wait=False).count("value", 0), txn.count("value", 0)) == (20, 21)


def change(chance, cache, model, depth=0):
    """Make the same random changes to both, in a block that may be undone."""
    trial = dict(model)
    with contextlib.suppress(Undo), cache.write() as txn:
        for _ in range(chance.randrange(1, 5)):
            key, roll = chance.randrange(400), chance.random()
            if roll < 0.35:
                assert txn.pop(key, None) == trial.pop(key, None)
            elif roll < 0.75:
                cache[key] = trial[key] = chance.randrange(99)
            elif roll < 0.87:
                keys = chance.sample(range(400), chance.choice([3, 80, 300]))
                txn.update(items := {key: chance.randrange(99) for key in keys})
                trial.update(items)
            elif roll < 0.88:
                txn.replace(trial)
            elif depth < 2:
                change(chance, cache, trial, depth + 1)
            breathe()
        if chance.random() < 0.3:
            raise Undo
        model.clear()
        model.update(trial)


def audit(state, items):
    ordered = [key for key, value in sorted(items, key=lambda item: item[1] % 3)]
    assert state.range_keys("sorted") == ordered
    assert state.range_keys("sorted", reverse=True, limit=50) == ordered[::-1][:50]
    assert state.range_keys("key") == sorted(ordered)
    counts = collections.Counter(value % 3 for _, value in items)
    for key in range(3):
        assert state.count("plain", key) == state.count("sorted", key) == counts[key]
        assert state.count("several", key) == sum(key in (v % 2, v % 3) for _, v in items)
    assert list(state.items()) == items


def test_versions_beside_undo_and_bulk_updates_have_the_right_order_and_counts(
    threads, pytestconfig
):
    def write():
        change(chance, cache, model)
        states[cache.generation] = list(model.items())
        states.pop(cache.generation - 2000, None)

    def read(kept):
        kept.append(cache.version(wait=False))
        for version in (kept[-1], kept[0]):
            if (items := states.get(version.generation)) is not None:
                audit(version, items)
                audited.append(version.generation)

    def read_under_the_lock():
        with cache.read() as view:
            audit(view, list(view.items()))

    chance, cache, model = (
        random.Random(pytestconfig.getoption("seed")),
        RWCache(indexes=INDEXES),
        {},
    )
    states, audited = {0: []}, []
    readers = [lambda kept=collections.deque(maxlen=n): read(kept) for n in (2, 9)]
    workers = [threads.repeat(step) for step in (write, read_under_the_lock, *readers)]
    threads.stop.wait(pytestconfig.getoption("stress_seconds") / 2)
    until(lambda: len(set(audited)) > 20 or any(worker.done() for worker in workers))
    threads.finish()
    audit(cache, list(model.items()))
