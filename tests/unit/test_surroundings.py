"""The core beside forks, patched threads, frozen clocks, mocks, loggers and introspection."""

import gc
import inspect
import logging
import operator
import os
import threading
import tracemalloc
import typing
from unittest import mock

import freezegun
import pytest

import rwcache
from rwcache import AgentRegistry, CacheEvent, LockTimeout, RWCache, RWLock
from rwcache._cache.watching.watchers import Watchers
from rwcache._locking import fork
from rwcache._locking.lock import raw_lock
from tests.support import GREEN, enter, in_child, python, until_queued

CLASSES = [each for name in rwcache.__all__ if inspect.isclass(each := getattr(rwcache, name))]


def test_an_idle_cache_is_light_and_costs_a_fork_nothing():
    RWCache()
    repairs = len(fork._repairs)
    tracemalloc.start()
    try:
        caches = [RWCache() for _ in range(200)]
        weight = tracemalloc.get_traced_memory()[0] / len(caches)
    finally:
        tracemalloc.stop()
    assert weight < 7000 or GREEN  # gevent's `local` alone has 5 kB
    assert len(fork._repairs) <= repairs


def test_a_child_gets_new_containers(backend, threads):
    """Without the GIL, another thread may have had the mutex of one of them at the fork."""

    def containers():
        raw = raw_lock(cache.lock)
        watchers = cache._store.table.listener(Watchers)
        lists = operator.attrgetter("everyone", "writers", "bells", "kept_turns", "queue")
        return [raw.readers, raw.gate, *lists(raw.waiters), watchers._arrived]

    def child():
        assert not any(map(operator.is_, containers(), parents))
        cache["k"] = 1

    cache = RWCache(lock=RWLock(backend))
    with cache.watch():
        threads.hold(cache.write())
        threads.queue(cache.read(), "waiter")
        until_queued(cache.lock, "waiter")
        parents = containers()
        in_child(child)


@pytest.mark.skipif(GREEN, reason="green threads live on in the child")
def test_children_can_write_beside_contending_threads(backend, threads):
    cache = RWCache({"k": 0}, indexes={"same": int}, lock=RWLock(backend))
    for _ in range(2):
        threads.repeat(lambda: cache.update(k=1))
        threads.repeat(lambda: enter(cache.read()))
    for _ in range(5):
        in_child(lambda: cache.update(k=os.getpid()))


AT_EXIT = """
import greenlet, rwcache
greenlet.getcurrent()

class Session:
    def __init__(self):
        self.cache = rwcache.RWCache(indexes={"same": int})

    def __del__(self):
        with self.cache.write() as txn:
            txn["k"] = 1
        self.cache["j"] = 2
        with self.cache.read() as view:
            print(len(view))

session = Session()
"""


def test_a_finaliser_can_write_at_exit():
    done = python("-c", AT_EXIT)
    assert (done.stdout, done.stderr) == ("2\n", "")


PATCHED_LATE = """
import importlib, sys, rwcache
cache = rwcache.RWCache({"k": 0})
module, function = sys.argv[1:]
getattr(importlib.import_module(module), function)()
for write in (
    lambda: cache.__setitem__("k", 1), lambda: cache.pop("k"), cache.clear,
    cache.write().__enter__, cache.lock.acquire_write,
):
    try:
        write()
    except RuntimeError as error:
        print(error)
print(cache["k"])
cache = cache.copy()
cache["k"] = 2
print(cache["k"])
"""


@pytest.mark.parametrize("patch", ["eventlet monkey_patch", "gevent.monkey patch_all"])
def test_after_a_late_patch_all_writes_are_refused_and_a_copy_works(patch):
    *refusals, old, new = python("-c", PATCHED_LATE, *patch.split()).stdout.splitlines()
    assert (len(refusals), len(set(refusals)), old, new) == (5, 1, "0", "2")
    assert "made before threading was patched" in refusals[0]


@pytest.mark.skipif(GREEN, reason="freezegun stops the clock of the green threads' hub")
def test_timeouts_expire_under_a_frozen_clock(backend, threads):
    cache, loading = RWCache(lock=RWLock(backend)), threading.Event()
    threads.start(cache.get_or_load, "k", lambda _: loading.set() or threads.stop.wait())
    loading.wait()
    watch = cache.watch()
    threads.hold(cache.read())
    with freezegun.freeze_time("2020-01-01"):
        with pytest.raises(LockTimeout):
            enter(cache.write(timeout=0.02))
        for wait in (cache.wait_for, lambda *_, timeout: watch.next(timeout)):
            with pytest.raises(TimeoutError):
                wait(len, timeout=0.02)
        with pytest.raises(TimeoutError):
            cache.get_or_load("k", str, timeout=0.02)
    assert cache.lock.statistics().longest_wait < 1000


@pytest.mark.skipif(GREEN, reason="trio needs the real select module")
@pytest.mark.parametrize("use", [lambda c: enter(c.read()), RWCache.clear, lambda c: c["k"]])
def test_a_trio_task_cannot_join_the_write_of_another(use):
    import trio

    async def other():
        with pytest.raises(RuntimeError, match="trio task"):
            use(cache)
        refused.append(True)

    async def main():
        with cache.write() as txn:
            txn["k"] = 1
            async with trio.open_nursery() as nursery:
                nursery.start_soon(other)

    cache, refused = RWCache(), []
    trio.run(main)
    assert (refused, cache) == ([True], {"k": 1})


@pytest.mark.skipif(GREEN, reason="trio needs the real select module")
def test_a_trio_task_is_told_that_waiting_needs_asyncio():
    import trio

    async def call(function, *arguments):
        await function(*arguments)

    cache = RWCache()
    with cache.watch(initial=True) as commits:
        waits = [anext, commits], [cache.wait_for_async, bool], [cache.get_or_load_async, "k", str]
        for wait in waits:
            with pytest.raises(RuntimeError, match="needs an asyncio event loop"):
                trio.run(call, *wait)
        assert commits.next(0).generation == 0


@pytest.mark.parametrize(
    ("kind", "name", "arguments"),
    [
        (RWCache, "get", ["k"]),
        (RWCache, "lookup", ["index", 1]),
        (RWCache, "pop", ["k"]),
        (RWCache, "read", []),
        (RWLock, "write", []),
        (AgentRegistry, "get", ["k"]),
    ],
)
def test_a_method_can_be_patched_with_autospec(kind, name, arguments):
    instance = kind()
    with mock.patch.object(kind, name, autospec=True) as patched:
        assert getattr(instance, name)(*arguments) is patched.return_value
    assert patched.call_args.args[0] is instance


def test_object_new_makes_a_cache():
    cache = object.__new__(RWCache)
    cache.__init__({"k": 1})
    cache["j"] = 2
    assert (cache["j"], len(cache), hasattr(cache, "__dict__")) == (2, 2, False)


@pytest.mark.parametrize("kind", CLASSES)
def test_source_and_type_hints_can_be_inspected(kind):
    assert f"class {kind.__name__}" in inspect.getsource(kind)
    typing.get_type_hints(kind)
    for name, method in vars(kind).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            assert "return" in typing.get_type_hints(method)


def test_pydantic_can_carry_a_commit():
    import pydantic

    commit = rwcache.Commit(1, (CacheEvent(rwcache.EventKind.ADDED, "k", 2),))
    adapter = pydantic.TypeAdapter(rwcache.Commit[CacheEvent[str, int]])
    assert adapter.validate_json(adapter.dump_json(commit)) == commit


@pytest.mark.parametrize(("make", "things"), [(RWCache, "items"), (AgentRegistry, "agents")])
def test_blocks_and_versions_have_a_repr_that_never_raises(make, things, threads, caplog):
    def logged(block):
        logging.warning("%r", block)
        return caplog.messages[-1].partition(": ")[2]

    subject = make()
    with subject.read() as view:
        assert logged(view) == f"0 {things}, generation 0>"
    version = subject.version()
    with subject.write() as txn:
        assert threads.call(logged, txn) == f"0 {things}, open since generation 0>"
        assert threads.call(logged, version) == f"0 {things}, generation 0>"
    assert logged(view) == logged(txn) == "ended>"


def test_a_cache_is_freed_without_the_collector():
    class Value:
        def __del__(self):
            freed.append(True)

    freed = []
    gc.disable()
    try:
        cache = RWCache({"k": Value()})
        assert enter(cache.read()) and enter(cache.write()) and cache.version()
        del cache
        assert freed
    finally:
        gc.enable()
