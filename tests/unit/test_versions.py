"""Versions and wait_for, beyond what test_cache_model compares with old copies of a dict."""

import contextlib
import copy
import gc
import pickle
import random
import time
import tracemalloc
import weakref

import pytest

from rwcache import Agent, AgentRegistry, AgentType, MultiIndex, RWCache, RWLock
from rwcache._locking import primitives
from tests.support import ASLEEP, PATIENCE, assert_free, table_of, until, until_queued


class Value:
    def __init__(self, group=0):
        self.group = group


@pytest.fixture
def cache(backend):
    return RWCache({"a": 1, "b": 2}, indexes={"odd": lambda n: n % 2}, lock=RWLock(backend))


def test_a_version_holds_no_lock_and_never_changes(cache, threads):
    version = cache.version()
    assert_free(cache.lock, threads)
    threads.call(cache.update, {"a": 4, "c": 5})
    threads.hold(cache.write(), inside=lambda txn: txn.clear())
    assert (version, version.generation) == ({"a": 1, "b": 2}, 0)
    assert (version.lookup("odd", 1), version.lookup_keys("odd", 0)) == ([1], ["b"])
    assert repr(version) == "<CacheVersion: 2 items, generation 0>"
    with pytest.raises(TypeError):
        version["a"] = 0
    with pytest.raises(KeyError, match="no index named"):
        version.lookup("even", 1)
    assert copy.copy(version) is version
    with pytest.raises(TypeError, match="snapshot"):
        pickle.dumps(version)


@pytest.mark.parametrize("take", [lambda cache: dict(cache.version()), lambda c: dict(c.items())])
def test_it_waits_for_the_write_under_way_but_not_for_the_next(cache, threads, take):
    reader = threads.hold(cache.read())
    first = threads.queue(cache.write(), "first", inside=lambda txn: txn.update(a=3))
    until_queued(cache.lock, "first")
    assert take(cache) == {"a": 1, "b": 2}
    reader.leave()
    first.wait()
    threads.queue(cache.write(), "second", inside=lambda txn: txn.clear())
    until_queued(cache.lock, "second")
    taken = threads.start(take, cache, name="taker")
    until_queued(cache.lock, "taker")
    first.leave()
    assert taken.result(PATIENCE) == {"a": 3, "b": 2}


def test_a_version_inside_a_transaction_is_refused(cache):
    with cache.write() as txn:
        txn["a"] = 3
        with pytest.raises(RuntimeError, match="may yet be undone"):
            cache.version()
    with cache.read():
        assert cache.version()["a"] == 3


def allocated_by(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def large():
    return RWCache({n: Value(n % 2) for n in range(20_000)}, indexes={"g": lambda v: v.group})


def test_a_version_causes_no_copy_unless_a_loop_is_running(large):
    table = allocated_by(large.snapshot)

    def write():
        large[1] = Value(1 - large[1].group)

    write()
    assert allocated_by(large.version) < table / 20
    version = large.version()
    assert (len(version), len(version.lookup("g", 0)), 1 in version) == (20_000, 10_001, True)
    assert allocated_by(write) < table / 20
    assert allocated_by(lambda: version.index_keys("g")) < table / 20
    version = large.version()
    assert sum(1 for _ in version) == 20_000
    assert allocated_by(write) < table / 20
    loop = iter(large.version().values())
    assert next(loop).group == 0
    assert table * 0.9 < allocated_by(write) < table * 1.1
    assert allocated_by(write) < table / 20
    old = weakref.ref(version[1])
    version = loop = None
    assert old() is None


def test_an_old_version_keeps_only_its_own_entries():
    cache, stored = RWCache({"k": Value()}, indexes={"g": lambda v: v.group}), weakref.WeakSet()
    old = cache.version()

    def churn():
        for number in range(3000):
            cache[number] = cache["k"] = value = Value(number)
            stored.add(value)
            cache.version()
            del cache[number]
            with contextlib.suppress(ZeroDivisionError), cache.write() as txn:
                del txn["k"]
                raise ZeroDivisionError

    churn()
    assert allocated_by(churn) < 20_000
    assert (len(stored), old["k"].group, old.index_keys("g")) == (1, 0, [0])


def test_a_loop_keeps_its_state_when_another_thread_drops_its_neighbour(large, threads):
    loops = [iter(large.values()) for _ in range(2)]
    threads.call(lambda: loops.pop() and None)
    threads.call(large.clear)
    large[0] = Value()
    assert len(list(loops[0])) == 20_000


def test_a_version_that_is_being_collected_is_never_wrong():
    class Session:
        def __del__(self):
            seen.append(dict(self.version))
            cache["b"] = 4
            try:
                seen.append(self.version["b"])
            except RuntimeError:
                seen.append(2)

    cache, seen, session = RWCache({"a": 1, "b": 2}), [], Session()
    session.version, session.cycle = cache.version(), session
    cache["a"] = 3
    del session
    gc.collect()
    assert seen == [{"a": 1, "b": 2}, 2]


def test_only_the_difference_is_refiled():
    members = list(range(20))
    cache = RWCache({"group": members}, indexes={"member": MultiIndex(list)})
    buckets = table_of(cache).contents.index("member").buckets.by_index_key
    before = dict(buckets)
    cache["group"] = [*members[1:], 99]
    assert all(buckets[member] is before[member] for member in members[1:])
    assert (cache.lookup_keys("member", 0), cache.lookup_keys("member", 99)) == ([], ["group"])


def test_without_waiting_it_is_the_last_committed_state(cache, threads):
    def scribble(txn):
        txn.update(a=4, c=5)
        del txn["b"]
        assert cache.version(wait=False) == {"a": 1, "b": 2}
        txn.replace({"z": 7})

    writer = threads.hold(cache.write(), inside=scribble)
    version = cache.version(wait=False)
    writer.leave()
    assert (list(version.items()), version.generation) == ([("a", 1), ("b", 2)], 0)
    assert (version.lookup_keys("odd", 1), sorted(version.index_keys("odd"))) == (["a"], [0, 1])
    assert cache.version(wait=False) == {"z": 7}


def test_a_registry_has_versions():
    registry = AgentRegistry([Agent("a", AgentType.CONTROLLER, "h1", "a")])
    version = registry.version()
    with registry.write() as txn:
        txn.put(Agent("a", AgentType.GATEWAY, "h2", "a"))
    assert list(version) == version.find(host="h1") == [version.get("a")] == [version["a"]]
    assert (len(version), version.find(host="h2"), version.generation) == (1, [], 0)


def test_wait_for_gives_the_first_true_result(cache, threads):
    assert cache.wait_for(lambda view: view.get("a"), timeout=0) == 1
    waiting = threads.start(cache.wait_for, lambda view: view.get("k"), name="waiter")
    until(lambda: "waiter" in ASLEEP)
    with pytest.raises(ZeroDivisionError), cache.write() as txn:
        txn["k"] = 7
        raise ZeroDivisionError
    cache["k"] = 0
    cache["k"] = 9
    assert waiting.result(PATIENCE) == 9


def test_wait_for_times_out_even_behind_a_write(cache, threads):
    with pytest.raises(TimeoutError, match=r"did not come true within 0\.01 s"):
        cache.wait_for(lambda view: "k" in view, timeout=0.01)
    with pytest.raises(ZeroDivisionError):
        cache.wait_for(lambda view: 1 / 0)
    threads.hold(cache.write())
    with pytest.raises(TimeoutError):
        cache.wait_for(len, timeout=0.01)


@pytest.mark.parametrize("mode", ["read", "write"])
def test_wait_for_is_refused_to_a_holder_of_the_lock(cache, mode):
    with getattr(cache, mode)(), pytest.raises(RuntimeError, match="holds the lock"):
        cache.wait_for(len)


def test_the_clock_alone_can_end_a_registrys_wait():
    agent = Agent("a", AgentType.CONTROLLER, "h", "a", expires_at=time.time() + 0.2)
    assert AgentRegistry([agent]).wait_for(lambda now: now.find(alive=False), PATIENCE) == [agent]


def test_async_predicates_and_subscribers_are_refused(cache):
    async def later(_):
        return False

    for use in (cache.wait_for, cache.subscribe, AgentRegistry().wait_for):
        with pytest.raises(TypeError, match="is async"):
            use(later)


def test_each_of_many_versions_keeps_just_what_it_can_see():
    chance, stored, kept = random.Random(0), weakref.WeakSet(), []
    cache = RWCache(indexes={"g": lambda value: value.group})
    for _ in range(400):
        key, action = chance.randrange(12), chance.random()
        if action < 0.6:
            cache[key] = Value(chance.randrange(3))
            stored.add(cache[key])
        elif action < 0.7:
            cache.pop(key, None)
        elif action < 0.73:
            cache.clear()
        elif kept:
            del kept[chance.randrange(len(kept))]
        if chance.random() < 0.5:
            kept.append((cache.version(), {key: id(value) for key, value in cache.items()}))
        seen = {each for _, ids in kept for each in ids.values()} | set(map(id, cache.values()))
        assert set(map(id, stored)) == seen
    for version, ids in kept:
        assert [(key, id(value)) for key, value in version.items()] == list(ids.items())
        assert sum(len(version.lookup("g", group)) for group in range(3)) == len(ids)


def test_a_version_does_not_keep_what_came_and_went_after_it():
    cache = RWCache({"k": Value()})
    version, later = cache.version(), Value()
    cache["later"], gone = later, weakref.ref(later)
    del later
    cache.replace({})
    assert (gone(), list(version)) == (None, ["k"])


class Counted(int):
    """Its hashes stand for the work that is done on each key."""

    hashes = 0

    def __hash__(self):
        Counted.hashes += 1
        return int(self)


def hashes_in(action):
    Counted.hashes = 0
    action()
    return Counted.hashes


def test_a_write_does_not_visit_each_version():
    cache, versions = RWCache({Counted(0): 0}), []
    for number in range(500):
        cache["other"] = number
        versions.append(cache.version())
    assert hashes_in(lambda: cache.update({Counted(0): 1})) < 40
    assert {version[0] for version in versions} == {0}


@pytest.mark.parametrize("delete", [lambda txn: txn.pop(5), lambda txn: txn.popitem()])
def test_neither_an_undone_delete_nor_an_old_versions_loop_visits_each_key(delete):
    def undo():
        for _ in range(3):
            with contextlib.suppress(ZeroDivisionError), cache.write() as txn:
                delete(txn)
                raise ZeroDivisionError

    cache = RWCache({Counted(number): number for number in range(2000)})
    version = cache.version()
    assert hashes_in(undo) < 200
    del cache[7]
    assert hashes_in(lambda: list(version.values())) < 200
    assert list(version) == list(range(2000))
    assert list(cache) == [number for number in range(2000) if number != 7]


def test_a_version_does_not_take_an_undone_move_for_its_own():
    """The bucket has the key when it is read, and the entry is the old one when that is."""

    class Key(str):
        def __hash__(self):
            if block and not moved_back:
                moved_back.append(True)
                block.pop().close()
            return hash(str(self))

    def move():
        with cache.write() as txn:
            txn["k"] = 1
            yield

    block, moved_back = [], []
    cache = RWCache({Key("k"): 0}, indexes={"value": int})
    version, moving = cache.version(), move()
    next(moving)
    block.append(moving)
    assert (version.lookup("value", 1), moved_back) == ([], [True])


@pytest.mark.skipif(primitives.has_gil(), reason="only without the GIL can it run at any moment")
def test_a_finaliser_can_read_while_another_thread_drops_versions(threads):
    class Finalised:
        def __del__(self):
            try:
                counts.append(len(cache.lookup("all", 0)))
            except RuntimeError as error:
                counts.append(error)

    counts = []
    cache = RWCache({key: Finalised() for key in range(4)}, indexes={"all": lambda _: 0})
    threads.repeat(lambda: cache.version(wait=False).get(0))
    for number in range(10_000):
        cache[number % 4] = Finalised()
    threads.finish()
    assert set(counts) == {4}


def test_a_loop_that_escapes_a_read_block_on_any_thread_keeps_its_state(threads):
    def block():
        with cache.read() as view:
            yield iter(view.values())

    for end in (list, lambda generator: threads.call(list, generator)):
        cache = RWCache({"a": 1})
        loop = next(generator := block())
        end(generator)
        cache.update(a=2, b=2)
        assert list(loop) == [1]
