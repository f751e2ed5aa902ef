"""RWCache beyond what test_cache_model compares with a dict."""

import copy
import dataclasses
import operator
import pickle
import threading

import pytest

from rwcache import (
    DuplicateKeyError,
    LockTimeout,
    LockUpgradeError,
    MultiIndex,
    RWCache,
    RWLock,
    UniqueIndex,
)
from tests.support import PATIENCE, breathe, enter, table_of, until, until_waiting


class Labelled(RWCache):
    pass


class Slotted(RWCache):
    __slots__ = ("__secret", "label", "unset")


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
    with cache.read() as view:
        assert next(iter(view)) == "a"
    table = id(table_of(cache).contents.items)
    cache["c"] = "x"
    assert id(table_of(cache).contents.items) == table


def test_an_open_loop_costs_one_copy(cache):
    tables = set()
    for key in cache:
        cache[key * 2] = "x"
        tables.add(id(table_of(cache).contents.items))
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
    [
        (list, "'bad' gave a key that cannot be hashed"),
        (lambda text: (letter for letter in text), "'bad' gave a generator.*MultiIndex"),
        (lambda text: map(str.upper, text), "'bad' gave a map"),
        (MultiIndex(str), "not the text"),
    ],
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


@pytest.mark.parametrize("clone", [RWCache.copy, lambda c: pickle.loads(pickle.dumps(c))])
def test_a_copy_keeps_slots_and_unique_indexes(clone):
    original = Slotted({"a": "xy"}, indexes={"whole": UniqueIndex(str)})
    original.label, original._Slotted__secret = "mine", 1
    other = clone(original)
    assert (other.label, other._Slotted__secret, hasattr(other, "unset")) == ("mine", 1, False)
    with pytest.raises(DuplicateKeyError):
        other["b"] = "xy"


def test_a_unique_index_is_judged_at_the_commit():
    indexes = {"first": UniqueIndex(operator.itemgetter(0)), "all": UniqueIndex(MultiIndex(list))}
    cache = RWCache({"a": "xy", "b": "z"}, indexes=indexes)
    with cache.write() as txn:
        txn["a"], txn["b"] = txn["b"], txn["a"]
    with pytest.raises(ValueError, match="'all' would have 'y' twice: for the keys 'b' and 'c'"):
        cache["c"] = "y"
    with pytest.raises(DuplicateKeyError):
        RWCache({"a": "x", "b": "x"}, indexes=indexes)
    assert (cache, cache.generation) == ({"a": "z", "b": "xy"}, 1)


def test_every_view_can_be_reversed(cache):
    views = (cache, cache.keys(), cache.values(), cache.items())
    assert [next(reversed(view)) for view in views] == ["b", "b", "xz", ("b", "xz")]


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


@pytest.mark.parametrize(
    "read",
    [
        operator.getitem,
        lambda cache, key: cache.get(key),
        lambda cache, key: cache.lookup("first", key)[0],
    ],
)
def test_a_write_that_begins_during_a_lock_free_read_is_not_seen(threads, read):
    def write():
        with pytest.raises(ZeroDivisionError), cache.write() as txn:
            txn["a"] = "also uncommitted"
            written.set()
            until(lambda: cache.lock.statistics().waiters or threads.stop.is_set())
            raise ZeroDivisionError

    class Key(str):
        def __hash__(self):
            if not written.is_set():
                threads.start(write)
                assert written.wait(PATIENCE)
            return hash("a")

    cache = RWCache({"a": "as committed"}, indexes={"first": operator.itemgetter(0)})
    written = threading.Event()
    assert read(cache, Key("a")) == "as committed"


@pytest.mark.parametrize("read", [operator.getitem, RWCache.get])
def test_nor_is_one_that_begins_while_a_stored_key_is_compared(threads, read):
    def write():
        with pytest.raises(ZeroDivisionError), cache.write() as txn:
            txn[key] = "uncommitted"
            written.set()
            until(lambda: cache.lock.statistics().waiters or threads.stop.is_set())
            raise ZeroDivisionError

    class Key(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            if not written.is_set():
                threads.start(write)
                assert written.wait(PATIENCE)
            return True

    key, written = Key("a"), threading.Event()
    cache = RWCache({key: "as committed"})
    assert read(cache, "a") == "as committed"


def test_a_duplicate_names_its_index_and_keys_also_after_pickling():
    cache = RWCache({"a": "x"}, indexes={"name": UniqueIndex(str)})
    with pytest.raises(DuplicateKeyError) as caught:
        cache["b"] = "x"
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.index, error.key, error.cache_keys) == ("name", "x", ("a", "b"))


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    pass


@pytest.mark.parametrize("kind", [ValueError, Frozen])
def test_an_index_function_that_raises_is_named(kind):
    def bad(value):
        raise kind

    for store in (RWCache(indexes={"bad": bad}).update, lambda d: RWCache(d, indexes={"bad": bad})):
        with pytest.raises(kind) as caught:
            store({"k": 1})
        assert "index 'bad' raised this for the key 'k'" in caught.value.__notes__[0]


@pytest.mark.parametrize("mode", ["read", "write"])
def test_async_with_says_what_to_do_instead(cache, mode):
    async def use():
        async with getattr(cache, mode)():
            pass

    with pytest.raises(TypeError, match=r"plain `with`.*version\(wait=False\)"):
        use().send(None)
    assert not cache.lock.statistics().holders
