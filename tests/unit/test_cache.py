"""RWCache beyond what test_cache_model compares with a dict."""

import copy
import operator
import pickle

import pytest

from rwcache import LockTimeout, LockUpgradeError, MultiIndex, RWCache, RWLock
from tests.support import breathe, enter, until_waiting


class Labelled(RWCache):
    pass


@pytest.fixture
def cache():
    return RWCache({"a": "xy", "b": "xz"}, indexes={"first": operator.itemgetter(0)})


@pytest.mark.parametrize("mode", ["read", "write"])
def test_a_view_or_transaction_ends_with_its_block(cache, mode):
    with getattr(cache, mode)() as mapping:
        items = mapping.items()
    uses = (len, list, operator.itemgetter("a"), lambda m: m.lookup("first", "x"))
    for use in (*uses, lambda _: list(items)):
        with pytest.raises(RuntimeError, match="after its with block"):
            use(mapping)


def test_a_view_is_read_only(cache):
    with cache.read() as view:
        with pytest.raises(TypeError):
            view["c"] = "x"
        with pytest.raises(LockUpgradeError):
            cache["c"] = "x"


def test_an_iterator_that_escapes_a_view_keeps_its_version(cache):
    with cache.read() as view:
        escaped = iter(view.values())
    cache.update(a="no", c="no")
    assert list(escaped) == ["xy", "xz"]


def test_views_can_end_out_of_order(cache, threads):
    def reader():
        with cache.read() as view:
            while True:
                yield view["a"]

    first, second = reader(), reader()
    assert next(first) == next(second)
    first.close()
    assert next(second) == "xy"
    second.close()
    assert threads.call(enter, cache.write(timeout=0))


def test_a_transaction_belongs_to_its_thread(cache, threads):
    with cache.write() as txn, pytest.raises(RuntimeError, match="thread that began it"):
        threads.call(txn.__setitem__, "c", "x")


@pytest.mark.parametrize(
    "read",
    [
        operator.itemgetter("a"),
        lambda cache: cache.get("b"),
        lambda cache: "b" in cache,
        len,
        list,
        lambda cache: cache.lookup("first", "x"),
        RWCache.snapshot,
        lambda cache: cache == {"a": "xy", "b": "xz"},
    ],
)
def test_no_other_thread_sees_an_uncommitted_write(cache, threads, read):
    before = read(cache)
    with pytest.raises(ValueError), cache.write() as txn:
        txn["a"] = "uncommitted"
        del txn["b"]
        seen = threads.start(read, cache)
        until_waiting(cache.lock, 1)
        raise ValueError
    assert (
        sorted(seen.result(30)) == sorted(before)
        if type(before) is list
        else seen.result(30) == before
    )


def test_a_key_read_does_not_wait_for_a_writer_that_is_itself_waiting(cache, threads):
    threads.hold(cache.read())
    threads.queue(cache.write())
    until_waiting(cache.lock, 1)
    assert (cache["a"], cache.lookup("first", "x")) == ("xy", ["xy", "xz"])


def test_caches_that_share_a_lock_change_together(threads):
    lock = RWLock()
    left, right = RWCache(lock=lock), RWCache(lock=lock)
    with lock.write():
        left["k"] = 1
        seen = threads.start(lambda: (left["k"], right["k"]))
        until_waiting(lock, 1)
        right["k"] = 1
    assert seen.result(30) == (1, 1)


def test_inherited_methods_are_atomic(threads):
    cache = RWCache(dict.fromkeys(range(2000)))

    def take():
        won = []
        for key in range(2000):
            won += [key] * (cache.pop(key, 0) is None)
            breathe()
        return won

    takers = [threads.start(take) for _ in range(3)]
    assert sorted(key for taker in takers for key in taker.result(60)) == list(range(2000))
    setters = [
        threads.start(lambda n: [cache.setdefault(key, n) for key in range(1000)], n)
        for n in range(3)
    ]
    assert len({tuple(setter.result(60)) for setter in setters}) == 1


def test_a_finished_loop_costs_the_next_write_no_copy(cache):
    finished = iter(cache)
    list(finished)
    next(iter(cache.items()))
    table = id(cache._store.table.items)
    cache["c"] = "x"
    assert id(cache._store.table.items) == table


def test_an_open_loop_costs_one_copy(cache):
    tables = set()
    for key in cache:
        cache[key * 2] = "x"
        tables.add(id(cache._store.table.items))
    assert len(tables) == 1
    assert list(cache) == ["a", "b", "aa", "bb"]


def test_a_mutated_value_is_still_unfiled():
    cache = RWCache(indexes={"first": operator.itemgetter(0)})
    value = cache["k"] = ["old"]
    value[0] = "new"
    cache["k"] = value
    assert (cache.lookup("first", "old"), cache.lookup("first", "new")) == ([], [value])


@pytest.mark.parametrize(
    ("index", "complaint"),
    [(list, "'bad' gave a key that cannot be hashed"), (MultiIndex(str), "not the text")],
)
def test_a_bad_index_key_changes_nothing(index, complaint):
    cache = RWCache(indexes={"good": len, "bad": index})
    with pytest.raises(TypeError, match=complaint):
        cache["k"] = "text"
    assert (len(cache), cache.generation, cache.lookup("good", 4)) == (0, 0, [])


def test_bad_arguments_are_named(cache):
    with pytest.raises(KeyError, match="no index named 'last'; this cache has: 'first'"):
        cache.lookup("last", "x")
    with pytest.raises(TypeError, match="index 'x' must be a function"):
        RWCache(indexes={"x": "host"})
    with pytest.raises(TypeError, match="lock must be"):
        RWCache(lock="fair")


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))]
)
def test_a_copy_is_independent(clone):
    original = Labelled({"a": "xy"}, indexes={"all": MultiIndex(list)}, lock=RWLock("write"))
    original.label = "mine"
    other = clone(original)
    other["b"] = "yz"
    assert (type(other), other.label, other.lock.backend) == (Labelled, "mine", "write")
    assert other.lock is not original.lock
    assert (other.lookup("all", "y"), original.lookup("all", "y")) == (["xy", "yz"], ["xy"])


def test_a_pickle_of_format_1_opens():
    stored = (
        b"ccopy_reg\n_reconstructor\n(crwcache\nRWCache\nc__builtin__\nobject\nNtR(dVformat\nI1\n"
        b"sVdata\n(dVa\nVxy\nssVindexes\n(dVn\nc__builtin__\nlen\nssVbackend\nVfair\n"
        b"sVwarn_after\nF5.0\nsVattributes\n(dsb."
    )
    assert pickle.loads(stored).lookup("n", 2) == ["xy"]
    assert b"rwcache._" not in pickle.dumps(RWCache(indexes={"n": MultiIndex(list)}))


def test_repr_never_blocks(cache, threads):
    assert repr(cache) == "<RWCache: 2 items, generation 0>"
    threads.hold(cache.write())
    assert repr(cache) == "<RWCache: being written>"
    with pytest.raises(LockTimeout):
        enter(cache.read(timeout=0))


def test_key_and_item_views_are_sets(cache):
    assert cache.keys() == {"a", "b"} == cache.copy().keys()
    assert cache.keys() & {"a", "c"} == {"a"}
    assert {"a", "c"} - cache.keys() == {"c"}
    assert cache.items() >= {("a", "xy")}
    assert cache.keys().isdisjoint(["c"])
    assert "xz" in cache.values()
