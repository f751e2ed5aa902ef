"""However a block ends, it ends itself and no other: out of order, elsewhere, or with no stack."""

import asyncio
import contextlib
import copy
import gc
import pickle
import sys
import threading
from collections import UserString

import greenlet
import pytest

from rwcache import Agent, AgentRegistry, AgentType, LockTimeout, MultiIndex, RWCache, RWLock
from tests.support import GREEN, PATIENCE, assert_free, enter, until, until_queued


class Bare:
    def __init__(self, lock):
        self.lock = self.target = lock

    def put(self, _txn, key):
        pass

    def has(self, *keys):
        return True


class Cache(Bare):
    indexes = None

    def __init__(self, lock):
        self.lock, self.target = lock, RWCache(indexes=self.indexes, lock=lock)

    def put(self, txn, key):
        txn[key] = key

    def has(self, *keys):
        return list(self.target) == list(keys)


class IndexedCache(Cache):
    indexes = {"same": str}  # noqa: RUF012

    def has(self, *keys):
        return super().has(*keys) and sorted(self.target.index_keys("same")) == sorted(keys)


class Registry(Bare):
    def __init__(self, lock):
        self.lock, self.target = lock, AgentRegistry(lock=lock)

    def put(self, txn, key):
        txn.put(Agent(key, AgentType.CONTROLLER, "h", key))

    def has(self, *keys):
        return [agent.id for agent in self.target.find(host="h")] == list(keys)


@pytest.fixture(params=[Bare, Cache, IndexedCache, Registry])
def subject(request, backend):
    return request.param(RWLock(backend))


@pytest.fixture(params=[Cache, IndexedCache, Registry])
def store(request, backend):
    return request.param(RWLock(backend))


def in_a_statement(guard):
    with guard as value:
        yield value


def in_an_exit_stack(guard):
    with contextlib.ExitStack() as stack:
        yield stack.enter_context(guard)


@pytest.fixture(params=[in_a_statement, in_an_exit_stack])
def suspend(request):
    return request.param


def is_locked(lock, threads):
    with pytest.raises(LockTimeout):
        threads.call(enter, lock.write(timeout=0))
    return True


@pytest.mark.parametrize("inner", ["read", "write"])
def test_the_end_of_an_earlier_write_leaves_a_later_block_locked(subject, threads, suspend, inner):
    generator = suspend(subject.lock.write())
    next(generator)
    with getattr(subject.target, inner)():
        list(generator)
        assert is_locked(subject.lock, threads)
    assert_free(subject.lock, threads)


def test_one_stored_guard_ends_the_right_one_of_its_blocks(store, threads):
    guard = store.target.read()
    generator = in_a_statement(guard)
    earlier = next(generator)
    with guard as later:
        list(generator)
        assert len(later) == 0
        with pytest.raises(RuntimeError, match="after its with block"):
            len(earlier)
    assert_free(store.lock, threads)


@pytest.mark.parametrize("finish", [list, lambda generator: generator.close()])
def test_an_outer_write_that_ends_first_undoes_both(store, threads, suspend, finish):
    with pytest.raises(RuntimeError, match="did not end in the order"):
        with store.target.write() as outer:
            store.put(outer, "before")
            generator = suspend(store.target.write())
            inner = next(generator)
            store.put(inner, "inner")
            store.put(outer, "after")
    assert is_locked(store.lock, threads)
    for use in (lambda: store.put(inner, "late"), lambda: enter(store.target.write())):
        with pytest.raises(RuntimeError, match="did not end in the order"):
            use()
    with pytest.raises(RuntimeError) if finish is list else contextlib.nullcontext():
        finish(generator)
    assert (store.has(), store.target.generation) == (True, 0)
    assert_free(store.lock, threads)


def test_closing_an_inner_write_undoes_that_one_alone(store, suspend):
    with store.target.write() as outer:
        store.put(outer, "before")
        generator = suspend(store.target.write())
        store.put(next(generator), "inner")
        generator.close()
        store.put(outer, "after")
    assert store.has("before", "after")


def test_closing_an_inner_write_cannot_take_half_of_the_outer_one(store, suspend):
    with pytest.raises(RuntimeError, match="did not end in the order"):
        with store.target.write() as outer:
            store.put(outer, "before")
            generator = suspend(store.target.write())
            next(generator)
            store.put(outer, "meanwhile")
            generator.close()
    assert store.has()


def test_a_write_that_ends_on_another_thread_is_undone(subject, threads, suspend):
    generator = suspend(subject.target.write())
    subject.put(next(generator), "lost")
    waiter = threads.start(enter, subject.lock.read(), name="waiter")
    until_queued(subject.lock, "waiter")
    with pytest.raises(RuntimeError, match="ended on another"):
        threads.call(list, generator)
    assert waiter.result(PATIENCE)
    assert_free(subject.lock, threads)
    with subject.target.write() as txn:
        subject.put(txn, "kept")
    assert threads.call(subject.has, "kept")


@pytest.mark.parametrize("mode", ["read", "write"])
@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_a_block_that_is_collected_on_another_thread_ends(
    subject, threads, suspend, mode, in_a_cycle
):
    def drop():
        box.clear()
        if in_a_cycle:
            gc.collect(1)

    gc.collect(1)
    box = [[suspend(getattr(subject.target, mode)())]]
    next(box[0][0])
    box[0].append(box[0] if in_a_cycle else None)
    threads.call(drop)
    # Without the GIL, the thread that made an object has to notice that it is garbage.
    until(lambda: not subject.lock.statistics().holders or gc.collect() < 0)
    assert not subject.lock.is_reading() and not subject.lock.is_writing()
    assert_free(subject.lock, threads)


def test_a_collected_generator_keeps_the_lock_until_its_body_is_done(subject, threads):
    def generator(cycle):
        with subject.target.write():
            try:
                yield
            finally:
                seen.append(subject.lock.is_writing())

    seen, cycle = [], []
    cycle.append(generator(cycle))
    next(cycle[0])
    del cycle
    gc.collect()
    assert seen == [True]
    assert_free(subject.lock, threads)


def test_a_new_thread_never_inherits_the_write_of_a_dead_one(store, threads):
    generator = in_a_statement(store.target.write())
    first = threading.Thread(target=lambda: store.put(next(generator), "uncommitted"))
    first.start()
    first.join()
    for _ in range(10):  # one of these gets its id
        assert not threads.call(store.lock.is_writing)
        with pytest.raises(LockTimeout):
            threads.call(enter, store.target.read(timeout=0))
    generator.close()
    assert store.has()


def at_each_depth(dive):
    """Have the stack run out at each point of `dive`'s cycle."""

    def padded(frames):
        return padded(frames - 1) if frames else dive(0)

    limit = sys.getrecursionlimit()
    frame, depth = sys._getframe(), 0
    while frame := frame.f_back:
        depth += 1
    for padding in range(12):
        try:
            sys.setrecursionlimit(depth + 60)
            padded(padding)
        except RecursionError:
            pass
        else:
            pytest.fail("the stack never ran out")
        finally:
            sys.setrecursionlimit(limit)
        yield


@pytest.mark.parametrize("mode", ["read", "write"])
def test_nested_blocks_that_run_out_of_stack_are_undone(subject, threads, mode):
    def dive(depth):
        with getattr(subject.target, mode)() as txn:
            if mode == "write":
                subject.put(txn, str(depth))
            dive(depth + 1)

    for _ in at_each_depth(dive):
        assert_free(subject.lock, threads)
        assert subject.has()


@pytest.mark.parametrize("kind", [Cache, IndexedCache])
@pytest.mark.parametrize("subscribed", [False, True])
def test_single_writes_that_run_out_of_stack_are_whole(kind, backend, threads, subscribed):
    subject = kind(RWLock(backend))
    cache, replayed = subject.target, {}

    def dive(depth):
        cache[f"{depth:03}"] = f"{depth:03}"
        dive(depth + 1)

    def replay(event):
        replayed.pop(event.key) if event.kind == "removed" else replayed.update({event.key: 0})

    with cache.subscribe(replay) if subscribed else contextlib.nullcontext():
        for _ in at_each_depth(dive):
            assert_free(cache.lock, threads)
            assert subject.has(*(f"{depth:03}" for depth in range(len(cache))))
            until(lambda: not subscribed or list(replayed) == list(cache))
            cache.clear()


def test_a_waiter_gets_a_lock_whose_exit_had_no_stack(subject, threads):
    def generator():
        with subject.target.write() as txn:
            subject.put(txn, "undone")
            while True:
                yield

    def dive(depth):
        next(suspended)
        dive(depth + 1)

    suspended = generator()
    next(suspended)
    waiter = threads.start(enter, subject.lock.write(), name="waiter")
    until_queued(subject.lock, "waiter")
    next(at_each_depth(dive))
    suspended.close()  # in case the error struck outside it
    assert waiter.result(PATIENCE)
    assert subject.has()


@pytest.mark.skipif(GREEN, reason="about greenlets on a thread that is not patched")
@pytest.mark.parametrize("mode", ["read", "write"])
def test_a_greenlet_cannot_join_the_write_of_another(subject, threads, mode):
    def write():
        with subject.target.write() as txn:
            subject.put(txn, "whole")
            main.switch()

    main, writer = greenlet.getcurrent(), greenlet.greenlet(write)
    writer.switch()
    guard = getattr(subject.target, mode)()
    for intrude in (lambda: enter(guard), greenlet.greenlet(lambda: enter(guard)).switch):
        with pytest.raises(RuntimeError, match="greenlet"):
            intrude()
    writer.switch()
    assert subject.has("whole")
    assert_free(subject.lock, threads)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_lock_cannot_be_copied(backend, clone):
    with pytest.raises(TypeError, match="cannot be copied or pickled"):
        clone(RWLock(backend))


@pytest.mark.parametrize("neighbours", [0, 3, 20])
@pytest.mark.parametrize(
    ("key", "equal"), [("a", UserString("a")), (UserString("a"), "a"), (1, 1.0)]
)
def test_equal_keys_are_one_key_everywhere(backend, neighbours, key, equal):
    others = {f"other{number}": "xy" for number in range(neighbours)}
    indexes = {"whole": str, "letters": MultiIndex(list)}
    cache = RWCache({key: "xy", **others}, indexes=indexes, lock=RWLock(backend))
    before = cache.version()
    cache[equal] = "xz"
    assert [type(each) for each in cache.lookup_keys("whole", "xz")] == [type(key)]
    with pytest.raises(ZeroDivisionError), cache.write() as txn:
        del txn[equal]
        raise ZeroDivisionError
    assert cache.lookup("letters", "z") == ["xz"]
    del cache[equal]
    assert sorted(cache.lookup_keys("letters", "x")) == sorted(others)
    assert cache.lookup("whole", "xz") == []
    assert len(before.lookup("whole", "xy")) == neighbours + 1


@pytest.mark.skipif(GREEN, reason="FastAPI's pool needs real threads")
def test_a_fastapi_application_with_a_write_in_a_dependency_keeps_serving(backend, threads):
    import fastapi
    import httpx

    cache, app = RWCache(lock=RWLock(backend)), fastapi.FastAPI()
    arrived, proceed = threading.Event(), threading.Event()

    def transaction():
        with cache.write() as txn:
            txn["visits"] = txn.get("visits", 0) + 1
            yield txn

    @app.post("/visit", dependencies=[fastapi.Depends(transaction)])
    def visit():
        arrived.set()
        assert proceed.wait(PATIENCE)

    @app.put("/plain")
    def plain():
        cache["plain"] = cache.get("plain", 0) + 1
        return cache["plain"]

    async def requests():
        transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://app") as client:
            for number in range(1, 6):
                arrived.clear()
                proceed.clear()
                visits = [asyncio.create_task(client.post("/visit"))]
                assert await asyncio.to_thread(arrived.wait, PATIENCE)
                visits += [asyncio.create_task(client.post("/visit")) for _ in range(3)]
                await asyncio.to_thread(until, lambda: cache.lock.statistics().waiters)
                proceed.set()
                await asyncio.wait_for(asyncio.gather(*visits), PATIENCE)
                assert (await client.put("/plain")).json() == number

    asyncio.run(requests())
    assert_free(cache.lock, threads)
    assert cache["plain"] == 5


def test_a_plain_put_is_not_lost_in_silence_with_a_generator_that_is_closed():
    def suspended():
        with cache.write():
            yield

    cache = RWCache()
    with pytest.raises(RuntimeError, match="did not end in the order"), cache.write():
        next(generator := suspended())
        cache["k"] = 1
        generator.close()
    assert cache == {}
