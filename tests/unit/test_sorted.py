"""SortedIndex and range, beyond what test_cache_model compares with a dict."""

import contextlib
import dataclasses
import decimal
import math
import operator
import pickle
import random

import pytest

from rwcache import ByKey, DuplicateKeyError, MultiIndex, RWCache, SortedIndex, UniqueIndex


def same(value):
    return value


def by_value(items=()):
    return RWCache(items, indexes={"value": SortedIndex(same)})


@pytest.mark.parametrize("start", [0, 9000])
def test_ranges_of_a_deep_tree_and_of_its_versions_agree_with_sorting(start):
    chance, model = random.Random(start), {key: 2 * key for key in range(start)}
    cache, states = by_value(model), []
    for round_number in range(12):
        for _ in range(2100):
            key = chance.randrange(9000)
            if chance.random() < (0.1 if round_number < 6 else 0.95):
                assert cache.pop(key, None) == model.pop(key, None)
            else:
                cache[key] = model[key] = chance.randrange(6000)
        states.append((cache.version(), sorted(model.values())))
    for state, values in [*states, (cache, sorted(model.values()))]:
        assert state.index_keys("value") == sorted(set(values))
        for _ in range(20):
            low, high, limit = chance.randrange(6000), chance.randrange(6000), chance.randrange(99)
            between = [value for value in values if low <= value < high]
            assert state.range("value", low, high) == between
            assert state.count("value", low) == values.count(low)
            assert state.range("value", low, high, True, limit) == between[::-1][:limit]


def test_a_range_works_in_every_block_and_on_a_version_beside_a_write(threads):
    cache = by_value({"a": 3, "b": 1, "c": 2, "unfiled": None})
    with cache.read() as view:
        assert view.range_keys("value", low=2) == ["c", "a"]
    writer = threads.hold(cache.write(), inside=lambda txn: txn.update(a=0))
    assert cache.version(wait=False).range("value", high=3, reverse=True) == [2, 1]
    writer.leave()
    with cache.write() as txn:
        del txn["b"]
        assert (txn.range("value"), txn.lookup("value", 2)) == ([0, 2], [2])


@pytest.mark.parametrize(
    ("present", "bad"),
    [
        ([1, 2], "text"),
        ([1.0, 2.0], math.nan),
        ([], math.nan),
        ([], 1j),
        ([1, 2], decimal.Decimal("nan")),
        ([(1, "a"), (2, "b")], (1, 2)),
        ([frozenset("a")], frozenset("b")),
        (list(range(200)), math.nan),
    ],
)
def test_a_key_without_a_place_in_the_order_changes_nothing(present, bad):
    cache = by_value(enumerate(present))
    for write in (
        lambda: cache.update(fine=None, bad=bad),
        lambda: cache.replace({**cache.snapshot(), "bad": bad}),
    ):
        with pytest.raises(TypeError, match="sorted index 'value' cannot be compared"):
            write()
    assert (cache.range("value"), len(cache), cache.generation) == (present, len(present), 0)


def test_the_keys_of_one_value_must_compare_with_each_other():
    cache = RWCache(indexes={"all": SortedIndex(MultiIndex(same))})
    with pytest.raises(TypeError, match="cannot be compared"):
        cache["k"] = (1, "a")
    cache["k"] = ("b", "a", "b")
    assert cache.index_keys("all") == ["a", "b"]


@pytest.mark.parametrize(
    "index",
    [SortedIndex(UniqueIndex(MultiIndex(list))), UniqueIndex(SortedIndex(MultiIndex(list)))],
)
def test_the_wrappers_combine_and_are_pickled(index):
    stored = pickle.dumps(RWCache({1: "adz", 2: "c", 3: "e"}, indexes={"all": index}))
    cache = pickle.loads(stored)
    assert b"rwcache._" not in stored
    assert cache.range_keys("all") == cache.range_keys("all", limit=3) == [1, 2, 3]
    assert cache.range("all", "b", limit=2) == ["c", "adz"]
    with pytest.raises(DuplicateKeyError):
        cache[4] = "z"


def test_a_limit_does_not_visit_all_values_of_one_key():
    class Key(int):
        def __hash__(self):
            hashed.append(self)
            return int(self)

    hashed = []
    cache = by_value({Key(number): 0 for number in range(1000)})
    version = cache.version()
    cache[Key(0)] = 1
    hashed.clear()
    assert cache.range("value", limit=2) == version.range("value", limit=2) == [0, 0]
    assert len(hashed) < 30


@pytest.mark.parametrize("bound", ["low", "high"])
@pytest.mark.parametrize("bad", ["text", math.nan, decimal.Decimal("nan")])
def test_a_bound_without_a_place_in_the_order_is_refused(bound, bad):
    with pytest.raises(TypeError, match="does not fit the index 'value'"):
        by_value({"k": 1}).range("value", **{bound: bad})


def test_bad_arguments_are_named():
    cache = RWCache(
        {"k": "x"}, indexes={"plain": len, "first": SortedIndex(operator.itemgetter(0))}
    )
    with pytest.raises(TypeError, match=r"'plain' has no order: wrap it in rwcache\.SortedIndex"):
        cache.range("plain")
    with pytest.raises(ValueError, match="limit must be zero or more"):
        cache.range("first", limit=-1)
    with pytest.raises(TypeError, match="limit must be a number"):
        cache.range("first", limit="1")
    with pytest.raises(TypeError, match="a bound does not fit the index 'first'"):
        cache.range("first", low=1)
    with pytest.raises(TypeError, match="inclusive must be a pair"):
        cache.range("first", inclusive=True)
    with pytest.raises(TypeError, match="ByKey needs a function"):
        ByKey(0)
    with pytest.raises(TypeError, match="SortedIndex needs a function"):
        SortedIndex("free")
    assert cache.range("first", limit=0) == cache.range("first", "z", "a") == []


def test_the_pages_of_a_version_miss_nothing_while_its_ties_are_written():
    orders = RWCache(dict.fromkeys(range(100), (100, 1)), indexes={"price": SortedIndex(max)})
    version, seen = orders.version(), []
    for page in range(1, 11):
        seen += version.range_keys("price", limit=10 * page)[-10:]
        orders.update(dict.fromkeys(range(page, 100, 13), (100, page + 1)))
    assert seen == orders.range_keys("price") == list(range(100))


@pytest.mark.parametrize("inclusive", [(True, True), (True, False), (False, True), [False, False]])
def test_each_bound_can_be_inclusive_or_not(inclusive):
    values = [number // 210 for number in range(9000)]
    cache = by_value(enumerate(values))
    for low, high in ((3, 20), (5, 5), (-1, 0), (42, 99), (9, 8)):
        keys = [
            key
            for key, value in enumerate(values)
            if low + (not inclusive[0]) <= value < high + inclusive[1]
        ]
        assert cache.range_keys("value", low, high, inclusive=inclusive) == keys
        assert cache.range_keys("value", low, high, True, inclusive=inclusive) == keys[::-1]


@pytest.mark.parametrize("size", [0, 5, 500])
@pytest.mark.parametrize("absent", [math.nan, decimal.Decimal("nan"), None, "text", (1,), 0.5, 1j])
def test_a_key_without_a_place_in_the_order_finds_nothing(size, absent):
    cache = by_value(enumerate(range(size)))
    assert (cache.lookup("value", absent), cache.count("value", absent)) == ([], 0)
    with pytest.raises(TypeError, match="unhashable"):
        cache.count("value", [])


@dataclasses.dataclass(order=True, unsafe_hash=True)
class Rank:
    number: int


def test_a_key_that_was_changed_in_place_is_an_error_and_leaves_no_ghost():
    cache = by_value({number: Rank(number) for number in range(100)})
    cache[5].number = 90
    for write in (lambda: cache.pop(5), lambda: cache.update({5: cache[5]})):
        with pytest.raises(RuntimeError, match="changed in place"):
            write()
    with pytest.raises(ZeroDivisionError), cache.write() as txn:
        txn["new"] = Rank(200)
        txn["new"].number = -1
        raise ZeroDivisionError
    assert sorted(cache.range_keys("value")) == list(cache) == list(range(100))
    cache.replace(cache)
    assert cache.pop(5) and len(cache.range("value")) == 99


@pytest.mark.parametrize("bad", ["text", math.nan, 7])
def test_a_bulk_update_that_fails_changes_nothing(bad):
    cache = RWCache(enumerate(range(50)), indexes={"value": UniqueIndex(SortedIndex(same))})
    with contextlib.suppress(DuplicateKeyError), cache.write() as txn:
        txn[0] = 0
        with contextlib.suppress(TypeError):
            txn.update({number: number + 1000 for number in range(20, 500)} | {"bad": bad})
    assert cache.range("value") == list(cache.values()) == list(range(50))


def test_by_key_indexes_the_caches_own_keys():
    indexes = {
        "key": SortedIndex(ByKey()),
        "zone": ByKey(operator.itemgetter(0)),
        "part": MultiIndex(ByKey()),
        "name": UniqueIndex(ByKey(operator.itemgetter(1))),
    }
    cache = RWCache({("org", "b"): 1, ("com", "c"): 2, ("org", "a"): 3}, indexes=indexes)
    for mapping in (cache, cache.version(), pickle.loads(pickle.dumps(cache))):
        assert mapping.range_keys("key", low=("org",)) == [("org", "a"), ("org", "b")]
        assert (mapping.count("zone", "org"), mapping.lookup("part", "c")) == (2, [2])
    with pytest.raises(DuplicateKeyError):
        cache["net", "a"] = 4


def test_by_key_gets_the_key_that_the_cache_keeps():
    cache = RWCache({1: "int"}, indexes={"text": ByKey(repr)})
    cache[1.0] = "float"
    assert cache.index_keys("text") == ["1"]
