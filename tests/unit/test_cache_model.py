"""RWCache against a plain dict: contents, order, indexes, rollback, loops, versions and commits."""

import contextlib
import functools

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from rwcache import (
    ByKey,
    CacheGroup,
    DuplicateKeyError,
    MultiIndex,
    RWCache,
    SortedIndex,
    UniqueIndex,
)
from tests.support import PATIENCE

POISON = 13
ALL_KEYS = [*"abcdefghijk", 0, 1]  # enough text keys to outgrow a small bucket
KEYS = st.sampled_from(ALL_KEYS)
VALUES = st.integers(0, POISON)
TABLES = st.dictionaries(KEYS, VALUES, max_size=12)


class Poisoned(Exception):
    pass


def third(value):
    return value % 3 or None


def divisors(value):
    if value == POISON:
        raise Poisoned
    return [n for n in (1, 2, 2, 3, 4) if value % n == 0]


def rare(value):
    return value if value > 10 else None


KEYS_OF = {
    "all": lambda _: [1],
    "third": lambda v: [third(v)],
    "divisors": divisors,
    "rare": lambda v: [rare(v)],
}


def has_duplicates(model):
    values = [value for value in model.values() if rare(value)]
    return len(values) != len(set(values))


def assert_agrees(mapping, model):
    assert list(mapping.items()) == list(model.items())
    assert list(reversed(mapping.items())) == list(reversed(model.items()))
    assert list(mapping.snapshot().items()) == list(model.items())
    assert mapping == model and len(mapping) == len(model)
    assert all(mapping.get(key) == model.get(key) for key in ALL_KEYS)
    for name, keys_of in KEYS_OF.items():
        buckets = {
            index_key: {key for key, value in model.items() if index_key in keys_of(value)}
            for index_key in (1, 2, 3, 4, 11, 12)
        }
        assert sorted(mapping.index_keys(name)) == [each for each in buckets if buckets[each]]
        for index_key, keys in buckets.items():
            assert sorted(mapping.lookup_keys(name, index_key), key=str) == sorted(keys, key=str)
            assert mapping.count(name, index_key) == len(keys)
            assert sorted(mapping.lookup(name, index_key)) == sorted(map(model.get, keys))
    rare_ones = sorted(value for value in model.values() if rare(value))
    assert mapping.range("rare") == rare_ones
    assert mapping.range("rare", high=12, reverse=True, limit=1) == [11] * (11 in rare_ones)
    found, even = mapping.range("divisors", 2, 4), [v for v in model.values() if v % 2 == 0]
    assert found == even + [value for value in model.values() if value % 6 == 3]
    assert mapping.range_keys("divisors", 1, 1, True, inclusive=(True, True)) == list(model)[::-1]
    assert mapping.range_keys("name") == sorted(model, key=str)


def replay(replayed, event):
    assert event.previous == replayed.get(event.key)
    assert (event.kind == "added") == (event.key not in replayed)
    if event.kind == "removed":
        del replayed[event.key]
    else:
        replayed[event.key] = event.value


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        indexes = {"third": third, "divisors": SortedIndex(MultiIndex(divisors))}
        indexes |= {"name": SortedIndex(ByKey(str)), "all": lambda _: 1}
        self.cache = RWCache(indexes=indexes | {"rare": UniqueIndex(SortedIndex(rare))})
        self.other, self.other_model = RWCache(lock=self.cache.lock), {}
        self.group = CacheGroup({"cache": self.cache, "other": self.other})
        self.group_versions = []
        self.versions = []
        self.is_looking = True
        self.replayed = {}
        self.subscription = self.cache.subscribe(functools.partial(replay, self.replayed))
        self.model = {}
        self.blocks = []  # the guard, its transaction, and both models from before it
        self.loops = []
        self.committed = ([], 0)
        self.unread_versions = []  # reading a version fills its caches, which could hide a fault
        self.history = {0: {}}  # by generation
        self.watches = []  # each with what it has replayed, and up to which generation

    def target(self, direct):
        return self.cache if direct or not self.blocks else self.blocks[-1][1]

    def both(self, direct, operation):
        trial = dict(self.model)
        try:
            expected = operation(trial)
            if POISON in trial.values():
                raise Poisoned
            if has_duplicates(trial) and not self.blocks:
                raise DuplicateKeyError
        except (KeyError, Poisoned, DuplicateKeyError) as error:
            with pytest.raises(type(error)):
                operation(self.target(direct))
        else:
            assert operation(self.target(direct)) == expected
            self.model = trial

    @rule(
        direct=st.booleans(),
        key=KEYS,
        value=VALUES,
        name=st.sampled_from(["__setitem__", "setdefault", "pop", "get"]),
    )
    def with_key_and_value(self, direct, key, value, name):
        self.both(direct, lambda mapping: getattr(mapping, name)(key, value))

    @rule(
        direct=st.booleans(),
        key=KEYS,
        name=st.sampled_from(["__delitem__", "__getitem__", "__contains__", "pop"]),
    )
    def with_key(self, direct, key, name):
        self.both(direct, lambda mapping: getattr(mapping, name)(key))

    @rule(direct=st.booleans(), name=st.sampled_from(["popitem", "popitem", "clear"]))
    def with_nothing(self, direct, name):
        self.both(direct, lambda mapping: getattr(mapping, name)())

    @rule(direct=st.booleans(), table=TABLES)
    def update(self, direct, table):
        self.both(direct, lambda mapping: mapping.update(table))

    @rule(direct=st.booleans(), table=TABLES)
    def replace(self, direct, table):
        self.both(
            direct, lambda m: m.clear() or m.update(table) if type(m) is dict else m.replace(table)
        )

    @rule(key=KEYS, value=VALUES)
    def get_or_load(self, key, value):
        self.both(
            True,
            lambda m: (
                m.setdefault(key, value) if type(m) is dict else m.get_or_load(key, lambda _: value)
            ),
        )

    @rule(key=KEYS, value=st.none() | VALUES)
    def write_to_the_other_table(self, key, value):
        for mapping in (self.other, self.other_model):
            mapping.pop(key, None) if value is None else mapping.update({key: value})

    @precondition(lambda self: not self.blocks and len(self.group_versions) < 3)
    @rule()
    def take_group_version(self):
        self.group_versions.append((self.group.version(), dict(self.model), dict(self.other_model)))

    @rule(on=st.sampled_from(["cache", "other", "group"]))
    def begin(self, on):
        guard = getattr(self, on).write()
        entered = guard.__enter__()
        txn = entered["cache"] if on == "group" else entered if on == "cache" else self.cache
        self.blocks.append((guard, txn, (dict(self.model), dict(self.other_model))))

    @precondition(lambda self: self.blocks)
    @rule(fail=st.booleans())
    def end(self, fail):
        guard, _, before = self.blocks.pop()
        refused = not fail and not self.blocks and has_duplicates(self.model)
        with pytest.raises(DuplicateKeyError) if refused else contextlib.nullcontext():
            assert not guard.__exit__(ValueError if fail else None, None, None)
        if fail or refused:
            self.model, self.other_model = before

    @rule(unread=st.booleans())
    def take_version(self, unread):
        version, (items, generation) = self.cache.version(wait=not self.blocks), self.committed
        (self.unread_versions if unread else self.versions).append(
            (version, dict(items), generation)
        )

    @precondition(lambda self: self.unread_versions)
    @rule()
    def read_version(self):
        self.versions.append(self.unread_versions.pop(0))

    @precondition(lambda self: self.versions)
    @rule()
    def start_loop_on_version(self):
        version, model, _ = self.versions[-1]
        self.loops.append((iter(version.items()), list(model.items())))

    @precondition(lambda self: not self.blocks and len(self.watches) < 3)
    @rule(initial=st.booleans(), max_backlog=st.sampled_from([1, 4, 1000]))
    def watch(self, initial, max_backlog):
        watch = self.cache.watch(initial=initial, max_backlog=max_backlog)
        known = {} if initial else dict(self.model)
        self.watches.append([watch, known, self.cache.generation - initial])

    @precondition(lambda self: self.watches and not self.blocks)
    @rule(which=st.integers(0, 2))
    def consume(self, which):
        watch, replayed, generation = state = self.watches[which % len(self.watches)]
        if generation == self.cache.generation:
            with pytest.raises(TimeoutError):
                watch.next(0)
            return
        commit = watch.next(0)
        assert commit.merged == (commit.generation > generation + 1)
        assert commit.generation > generation
        for event in commit.events:
            assert event.merged == commit.merged
            replay(replayed, event)
        assert replayed == self.history[commit.generation]
        state[2] = commit.generation

    @precondition(lambda self: len(self.versions) > 3)
    @rule(which=st.integers(0, 3))
    def drop_version(self, which):
        del self.versions[which]

    @rule(table=TABLES, key=KEYS, replace=st.booleans())
    def start_loop_in_a_block_that_fails(self, table, key, replace):
        self.begin(on="cache")
        self.with_key_and_value(direct=False, key=key, value=1, name="__setitem__")
        self.start_loop(direct=False)
        if replace:
            self.replace(direct=False, table=table)
        self.end(fail=True)

    @rule(direct=st.booleans())
    def start_loop(self, direct):
        self.loops.append((iter(self.target(direct).items()), list(self.model.items())))

    @precondition(lambda self: self.loops)
    @rule()
    def finish_loop(self):
        iterator, expected = self.loops.pop(0)
        assert list(iterator) == expected

    @rule()
    def look_or_look_away(self):
        """A loop over the cache puts its order right, which could hide a fault."""
        self.is_looking = not self.is_looking

    @invariant()
    def agrees(self):
        if self.is_looking:
            assert_agrees(self.target(direct=False), self.model)
        assert list(self.other.items()) == list(self.other_model.items())
        for version, model, generation in self.versions:
            assert_agrees(version, model)
            assert version.generation == generation

    @invariant()
    def generation_counts_commits(self):
        items, generation = self.committed
        step = self.cache.generation - generation
        if self.blocks:
            assert step == 0
        else:
            assert step == 1 if items != list(self.model.items()) else step in (0, 1)
            self.committed = (list(self.model.items()), self.cache.generation)
            self.history[self.cache.generation] = dict(self.model)

    def teardown(self):
        with contextlib.ExitStack() as stack:
            for guard, _, _ in self.blocks:
                stack.push(lambda *_, guard=guard: guard.__exit__(ValueError, None, None))
        self.blocks = []
        for version, model, _ in self.unread_versions:
            assert_agrees(version, model)
        for version, model, other_model in self.group_versions:
            assert_agrees(version["cache"], model)
            assert list(version["other"].items()) == list(other_model.items())
        for which, state in enumerate(self.watches):
            while state[2] < self.cache.generation:
                self.consume(which=which)
        with self.subscription:
            self.subscription.flush(PATIENCE)
        assert (self.subscription.failures, self.replayed) == (0, self.cache.snapshot())


TestAgainstDict = Machine.TestCase
TestAgainstDict.settings = settings(
    max_examples=100, stateful_step_count=40, derandomize=True, deadline=None, database=None
)
