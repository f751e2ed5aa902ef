"""Keys that break, finalisers and interrupts at awkward moments inside the cache."""

import contextlib
import inspect
import itertools
import linecache
import sys
import threading

import pytest

from rwcache import CacheGroup, LockTimeout, RWCache, RWLock, SortedIndex
from rwcache._locking.holds import Hold
from rwcache._locking.lock import raw_lock
from tests.support import (
    ASLEEP,
    GREEN,
    PATIENCE,
    Interrupt,
    assert_free,
    enter,
    in_child,
    table_of,
    until,
)


class Model:
    """Like an ORM's object: it compares only with its kind, and needs an id to be hashed."""

    def __init__(self, number):
        self.number = number

    def __hash__(self):
        return self.number + 0

    def __eq__(self, other):
        return self.number == other.number


def test_an_index_key_is_compared_only_as_a_dict_would():
    cache = RWCache(indexes={"model": lambda number: Model(number) if number else None})
    for number in (1, 1, 0, 2):
        cache["k"] = number
    assert (cache.lookup("model", Model(2)), cache.lookup("model", Model(1))) == ([2], [])


def test_a_key_whose_hash_has_changed_does_not_stop_an_undo():
    model = Model(1)
    cache = RWCache({"a": 1, model: 2})
    model.number = 5
    with pytest.raises(ZeroDivisionError), cache.write() as txn:
        del txn["a"]
        raise ZeroDivisionError
    assert (cache["a"], len(cache)) == (1, 2)


def test_a_write_that_cannot_be_undone_frees_the_lock_and_is_never_seen(threads):
    model, lock = Model(1), RWLock()
    cache, neighbour = RWCache({model: 1}, lock=lock), RWCache(lock=lock)
    with pytest.raises(TypeError), cache.write() as txn:
        del txn[model]
        model.number = None
        raise ZeroDivisionError
    threads.call(neighbour.__setitem__, "k", 1)
    assert_free(lock, threads)
    with pytest.raises(RuntimeError, match="hash and comparison must keep working"):
        cache.get("k")


def test_an_undone_delete_restores_the_key_that_was_stored():
    cache = RWCache({1: "a"})
    with pytest.raises(ZeroDivisionError), cache.write() as txn:
        del txn[True]
        raise ZeroDivisionError
    assert [type(key) for key in cache] == [int]


def test_an_old_transaction_does_not_revive_in_a_new_one():
    cache = RWCache({"a": 1})
    with cache.write() as old:
        pass
    with cache.write(), pytest.raises(RuntimeError, match="after its with block"):
        old["a"]


def interrupt():
    raise Interrupt


def at_each_call(action, operation, lines=False):
    """Run `operation` again and again, with `action` at its first call, its second, and so on.

    With `lines`, also at each line.
    """

    def trace(frame, event, argument):
        if not frame.f_globals["__name__"].startswith("rwcache"):
            return None
        # CPython runs no finaliser or handler between this store and the test before it.
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        if line.strip() != "self.writes = after" and next(calls) == turn:
            action()
        return trace if lines else None

    for turn in itertools.count():
        calls = itertools.count()
        sys.settrace(trace)
        try:
            with contextlib.suppress(Interrupt):
                operation()
        finally:
            sys.settrace(None)
        yield
        if next(calls) <= turn:
            return


@pytest.mark.traces
def test_an_interrupt_anywhere_in_a_write_leaves_versions_right():
    cache = RWCache({"k": 0}, indexes={"same": int})
    version, value = cache.version(), 0
    for _ in at_each_call(interrupt, lambda: cache.update(k=cache["k"] + 1)):
        assert (version.lookup_keys("same", value), version.index_keys("same")) == (["k"], [value])
        version, value = cache.version(), cache["k"]
        assert version.lookup("same", value) == [value]
    assert value > 0


@pytest.mark.traces
def test_a_write_from_a_signal_handler_does_not_confuse_popitem():
    def insert():
        with contextlib.suppress(RuntimeError):
            number = next(numbers)
            cache[number] = number

    numbers = itertools.count(1000)
    cache, popped = RWCache({n: n for n in range(1000)}, indexes={"same": int}), []
    for _ in at_each_call(insert, lambda: popped.append(cache.popitem()[0])):
        assert popped[-1] not in cache
    assert sorted(cache) == sorted(cache.index_keys("same"))


@pytest.mark.traces
def test_a_write_from_a_signal_handler_is_committed_and_told_if_it_returns():
    def insert():
        with contextlib.suppress(RuntimeError):
            cache[next(numbers)] = 0

    numbers, cache, told = itertools.count(), RWCache(), {}
    with cache.watch() as commits:
        for _ in at_each_call(insert, lambda: cache.update({next(numbers): 1})):
            with contextlib.suppress(TimeoutError):
                while commit := commits.next(0):
                    told |= {event.key: event.value for event in commit.events}
            assert told == cache.snapshot() == dict(cache.version())
    assert 0 in told.values()


@pytest.mark.traces
def test_a_finaliser_in_a_watcher_never_waits_for_a_writer_that_waits_for_it(threads):
    def write(inside):
        with cache.write() as txn:
            txn["k"] += 1
            inside.set()
            assert may_commit.acquire(timeout=PATIENCE)

    def read_beside_a_commit():
        writers.append(threads.start(write, inside := threading.Event()))
        assert inside.wait(PATIENCE)
        may_commit.release()
        with contextlib.suppress(RuntimeError):
            enter(cache.read(timeout=PATIENCE))

    cache, may_commit, writers = RWCache({"k": 0}), threading.Semaphore(0), []
    with cache.watch() as commits:
        cache["k"] = 1
        for _ in at_each_call(read_beside_a_commit, commits.next):
            threads.finish()
    assert cache["k"] == 1 + len(writers)


def suspended_in(guard):
    def generator():
        with guard:
            yield

    next(suspended := generator())
    return suspended


@pytest.mark.traces
@pytest.mark.parametrize("mode", ["read", "write"])
def test_a_block_has_the_lock_even_if_a_finaliser_ends_the_write_around_it(threads, mode):
    def nest():
        with contextlib.suppress(RuntimeError), getattr(lock, mode)():
            sys.settrace(None)
            with pytest.raises(LockTimeout):
                threads.call(enter, lock.write(timeout=0))

    lock = RWLock()
    outer = [suspended_in(lock.write())]
    for _ in at_each_call(lambda: outer[0].close(), nest, lines=True):
        outer[0].close()
        assert_free(lock, threads)
        outer[0] = suspended_in(lock.write())


@pytest.mark.traces
def test_a_second_end_of_a_write_leaves_its_threads_next_write_alone(threads):
    def begin_another():
        holds.append(Hold(seat, True, None))
        assert raw.try_write(holds[-1])

    raw = raw_lock(lock := RWLock())
    seat, holds = raw.seat(), []
    begin_another()
    raw.end(ended := holds.pop())
    for _ in at_each_call(begin_another, lambda: raw.end(ended), lines=True):
        assert seat.writes == tuple(holds)
        while holds:
            raw.end(holds.pop())
        assert_free(lock, threads)


@pytest.mark.skipif(GREEN, reason="green threads live on in a child")
def test_in_a_child_the_exit_of_a_dead_threads_block_ends_no_other(threads):
    def child():
        assert enter(lock.write(timeout=PATIENCE))
        with lock.read():
            orphan.close()
            assert lock.is_reading()

    lock = RWLock()
    orphan = threads.call(suspended_in, lock.read())
    in_child(child)


@pytest.mark.parametrize("mode", ["read", "write"])
def test_a_read_that_outlasts_its_block_never_gives_anothers_write(threads, mode):
    class Slow(str):
        def __hash__(self):
            threads.call(block.close)
            threads.hold(cache.write(), inside=lambda txn: txn.update(k="uncommitted"))
            return hash("k")

    def generator():
        with getattr(cache, mode)() as view:
            yield view

    cache = RWCache({"k": "committed"})
    view = next(block := generator())
    with pytest.raises(RuntimeError, match="after its with block"):
        view[Slow("k")]


def test_an_interrupt_while_a_commit_is_being_told_closes_the_watch():
    class Value:
        def __eq__(self, other):
            raise Interrupt

    cache = RWCache({"k": Value()})
    with cache.watch() as commits:
        cache["k"] = Value()
        cache["later"] = 1
        with pytest.raises(Interrupt):
            commits.next(0)
        assert (commits.closed, list(commits)) == (True, [])


@pytest.mark.traces
def test_an_interrupted_merge_adds_all_of_a_commit_or_none():
    def fresh():
        cache = RWCache({Model(2): 0})
        commits = cache.watch(max_backlog=1)
        cache.update({Model(1): 1, Model(2): 1})
        return cache, commits

    def write():
        with cache.write() as txn:
            txn.update({"new": 2, Model(2): 2})
            del txn[Model(1)]

    first = [("added", Model(1), 1, None), ("changed", Model(2), 1, 0)]
    whole = {1: first, 2: [("changed", Model(2), 2, 0), ("added", "new", 2, None)]}
    cache, commits = fresh()
    for _ in at_each_call(interrupt, write):
        enter(cache.write())
        commit = commits.next(0)
        told = [(event.kind, event.key, event.value, event.previous) for event in commit.events]
        assert (commit.generation, told) == (cache.generation, whole[commit.generation])
        cache, commits = fresh()


def test_flush_delivers_a_commit_whose_writer_ran_out_of_stack():
    def write_at(depth):
        return write_at(depth - 1) if depth else cache.update(k=next(numbers))

    cache, numbers, events = RWCache(), itertools.count(), []
    room = sys.getrecursionlimit() - len(inspect.stack(0))
    with cache.subscribe(events.append) as subscription:
        for depth in range(room - 60, room):
            with contextlib.suppress(RecursionError):
                write_at(depth)
            subscription.flush(PATIENCE)
            assert len(events) == cache.generation > 0


@pytest.mark.skipif(GREEN, reason="about the end of a real thread")
def test_a_finaliser_may_lock_while_its_thread_ends():
    cache, local, done = RWCache(), threading.local(), threading.Event()

    class Session:
        def __del__(self):
            with cache.lock.write(), cache.write(timeout=PATIENCE) as txn:
                del txn["session"]
            done.set()

    def work():
        with cache.lock.write():
            cache["session"] = 1
        local.session = Session()

    threading.Thread(target=work, daemon=True).start()
    assert done.wait(PATIENCE)


def test_an_exit_that_somebody_keeps_does_not_wedge_the_lock(threads):
    lock = RWLock()
    members = dict(inspect.getmembers(lock.write()))
    with contextlib.ExitStack() as stack:
        stack.enter_context(lock.write())
    for _ in range(2):
        members["__enter__"]()
        with lock.read():
            members["__exit__"](None, None, None)
            assert (lock.is_reading(), lock.is_writing()) == (True, False)
    assert_free(lock, threads)


def undo_deletes(cache, keys):
    with contextlib.suppress(ZeroDivisionError), cache.write() as txn:
        for key in keys:
            del txn[key]
        raise ZeroDivisionError


@pytest.mark.traces
def test_a_loop_beside_a_writer_that_restores_the_order_leaves_it_right(threads):
    def fresh():
        cache = RWCache(dict.fromkeys(range(40)))
        version = cache.version()
        undo_deletes(cache, range(35))
        cache["last"] = None
        return cache, version

    def loop():
        list(cache)

    def tidy():
        threads.call(table_of(cache).contents.newest)  # the first step of popitem()

    cache, version = fresh()
    for _ in itertools.islice(at_each_call(tidy, loop, lines=True), 60):
        assert (cache.popitem()[0], list(cache)) == ("last", list(version))
        assert list(version) == list(range(40))
        cache, version = fresh()


@pytest.mark.traces
def test_a_version_has_its_ranges_at_each_step_of_a_clear():
    def fresh():
        cache = RWCache({"a": 1}, indexes={"same": SortedIndex(int)})
        older = cache.version()
        cache["b"] = 0
        return cache, older, cache.version()

    def clear():
        cache.clear()

    def check():
        assert (older.range("same"), newer.range("same")) == ([1], [0, 1])

    cache, older, newer = fresh()
    for _ in at_each_call(check, clear, lines=True):
        cache, older, newer = fresh()


def test_a_long_undo_survives_one_exception_after_another(threads):
    class Key(int):
        def __hash__(self):
            if self in strikes:
                strikes.remove(self)
                raise TimeoutError
            return int(self)

    cache, strikes = RWCache(), []
    with pytest.raises(TimeoutError), cache.write() as txn:
        txn.update(dict.fromkeys(map(Key, range(9))))
        strikes += [6, 3]
        raise ZeroDivisionError
    with pytest.raises(TimeoutError):
        len(cache)
    assert (cache, strikes) == ({}, [])


def test_a_sleeping_watcher_hears_a_commit_whose_writer_ran_out_of_stack(threads):
    def write_at(depth):
        return write_at(depth - 1) if depth else cache.update(k=next(numbers))

    cache, numbers, heard = RWCache(), itertools.count(), [0]
    room = sys.getrecursionlimit() - len(inspect.stack(0))
    with cache.watch() as commits:
        threads.start(lambda: [heard.append(each.generation) for each in commits], name="watcher")
        for depth in range(room - 60, room):
            until(lambda: "watcher" in ASLEEP)
            with contextlib.suppress(RecursionError):
                write_at(depth)
            until(lambda: heard[-1] == cache.generation)
    assert 0 < cache.generation < 60


@pytest.mark.traces
def test_an_interrupt_in_next_loses_no_commit_and_a_close_raises_nothing():
    def fresh():
        cache = RWCache()
        commits = CacheGroup({"cache": cache}).watch(initial=True)
        cache["k"] = 1
        return commits, []

    def close():
        commits.close()

    def consume():
        with contextlib.suppress(TimeoutError, RuntimeError):
            while True:
                seen.append(commits.next(0).generation)

    for action in (interrupt, close):
        commits, seen = fresh()
        for _ in at_each_call(action, consume):
            consume()
            assert seen == [0, 1][: len(seen) if commits.closed else 2]
            commits, seen = fresh()
