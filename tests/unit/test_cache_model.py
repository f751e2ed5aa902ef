"""RWCache against a plain dict: contents, order, indexes, rollback and open iterators."""

import contextlib

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from rwcache import MultiIndex, RWCache

POISON = 13
KEYS = st.sampled_from([*"abcdefghijk", 0, 1])  # enough text keys to outgrow a small bucket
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


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cache = RWCache(indexes={"third": third, "divisors": MultiIndex(divisors)})
        self.model = {}
        self.blocks = []  # the guard, its transaction, and the model from before it
        self.loops = []
        self.committed = ([], 0)

    def target(self, direct):
        return self.cache if direct or not self.blocks else self.blocks[-1][1]

    def both(self, direct, operation):
        trial = dict(self.model)
        try:
            expected = operation(trial)
            if POISON in trial.values():
                raise Poisoned
        except (KeyError, Poisoned) as error:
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

    @rule()
    def begin(self):
        guard = self.cache.write()
        self.blocks.append((guard, guard.__enter__(), dict(self.model)))

    @precondition(lambda self: self.blocks)
    @rule(fail=st.booleans())
    def end(self, fail):
        guard, _, before = self.blocks.pop()
        assert not guard.__exit__(ValueError if fail else None, None, None)
        if fail:
            self.model = before

    @rule(direct=st.booleans())
    def start_loop(self, direct):
        self.loops.append((iter(self.target(direct).items()), list(self.model.items())))

    @precondition(lambda self: self.loops)
    @rule()
    def finish_loop(self):
        iterator, expected = self.loops.pop(0)
        assert list(iterator) == expected

    @invariant()
    def agrees(self):
        assert list(self.cache.items()) == list(self.model.items())
        assert list(reversed(self.cache)) == list(reversed(self.model))
        assert self.cache == self.model
        for name, keys_of in (("third", lambda value: [third(value)]), ("divisors", divisors)):
            expected = {
                key: sorted(value for value in self.model.values() if key in keys_of(value))
                for key in range(1, 5)
            }
            assert {key: sorted(self.cache.lookup(name, key)) for key in expected} == expected
            assert set(self.cache.index_keys(name)) == {k for k in expected if expected[k]}

    @invariant()
    def generation_counts_commits(self):
        items, generation = self.committed
        step = self.cache.generation - generation
        if self.blocks:
            assert step == 0
        else:
            assert step == 1 if items != list(self.model.items()) else step in (0, 1)
            self.committed = (list(self.model.items()), self.cache.generation)

    def teardown(self):
        with contextlib.ExitStack() as stack:
            for guard, _, _ in self.blocks:
                stack.push(guard)


TestAgainstDict = Machine.TestCase
TestAgainstDict.settings = settings(
    max_examples=150, stateful_step_count=40, derandomize=True, deadline=None, database=None
)
