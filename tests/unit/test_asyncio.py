"""The async calls: they block no loop, and leak nothing when cancelled."""

import asyncio
import contextlib
import dataclasses
import functools
import json
import threading
import time

import pytest

from rwcache import Agent, AgentRegistry, AgentType, RWCache, RWLock
from rwcache._cache.loading import waits
from tests import support
from tests.support import GREEN, PATIENCE, loads_of, python, watchers_of

pytestmark = pytest.mark.skipif(GREEN, reason="about event loops on real threads")


def on_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), PATIENCE))

    return run


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


def waiters(cache, key="k"):
    load = loads_of(cache).get(key)
    return len(load.callers) if load else 0


class Loader:
    def __init__(self, outcome="loaded"):
        self.calls, self.outcome, self.finish = 0, outcome, asyncio.Event()

    async def __call__(self, key):
        self.calls += 1
        await self.finish.wait()
        if isinstance(self.outcome, BaseException):
            raise self.outcome
        return self.outcome


async def start_loads(cache, loader, count):
    tasks = [asyncio.create_task(cache.get_or_load_async("k", loader)) for _ in range(count)]
    await until(lambda: loader.calls and waiters(cache) == count)
    return tasks


def test_importing_does_not_import_asyncio():
    program = "import sys, rwcache; rwcache.RWCache().watch(); print('asyncio' in sys.modules)"
    assert python("-c", program).stdout == "False\n"


@on_a_loop
async def test_a_watch_and_a_wait_go_on_beside_an_open_write(threads):
    cache = RWCache({"k": 0})
    writer = threads.hold(cache.write(), inside=lambda txn: txn.update(k=1))
    waiting = asyncio.create_task(cache.wait_for_async(lambda version: version["k"]))
    async with cache.watch(initial=True) as commits:
        assert (await anext(commits)).events[0].value == 0
        assert await cache.get_or_load_async("k", Loader()) == 0
        with pytest.raises(TimeoutError, match="did not come true"):
            await cache.wait_for_async(lambda version: version["k"], timeout=0.01)
        threads.start(writer.leave)
        async for commit in commits:
            assert (commit.generation, await waiting) == (1, 1)
            threads.start(commits.close)
    assert commits.closed


@on_a_loop
async def test_the_clock_alone_ends_the_waits_on_a_registry():
    agent = Agent("a", AgentType.CONTROLLER, "h", "a", expires_at=time.time() + 0.3)
    registry = AgentRegistry([agent])
    async with registry.watch() as commits:
        was_alive = agent.alive
        assert await registry.wait_for_async(lambda now: now.find(alive=False)) == [agent]
        assert not was_alive or (await anext(commits)).events[0].kind == "went-down"


@on_a_loop
async def test_a_long_backlog_lets_other_tasks_run():
    cache = RWCache()
    commits, other = cache.watch(), asyncio.create_task(asyncio.sleep(0))
    for number in range(5):
        cache[number] = number
    async for commit in commits:
        if commit.generation == 5:
            break
    assert other.done()


@on_a_loop
async def test_misuse_is_named_and_changes_nothing():
    cache = RWCache()
    commits = cache.watch()
    with pytest.raises(TypeError, match="must be async"):
        await cache.get_or_load_async("k", str)
    with pytest.raises(TypeError, match="predicate is async"):
        await cache.wait_for_async(Loader())
    with cache.read():
        for wait in (
            anext(commits),
            cache.wait_for_async(len),
            cache.get_or_load_async(1, Loader()),
        ):
            with pytest.raises(RuntimeError, match="holds the lock"):
                await wait
    first = asyncio.ensure_future(anext(commits))
    await asyncio.sleep(0)
    with pytest.raises(RuntimeError, match="one consumer"):
        await anext(commits)
    cache["j"] = 1
    assert ((await first).generation, cache) == (1, {"j": 1})


@on_a_loop
async def test_tasks_and_threads_share_a_load_that_outlives_its_first_caller(threads):
    cache, loader, running = RWCache(), Loader(), threading.active_count()
    first, *others = await start_loads(cache, loader, 50)
    assert threading.active_count() <= running
    thread = threads.start(cache.get_or_load, "k", str)
    await until(lambda: waiters(cache) == 51)
    first.cancel()
    with pytest.raises(TimeoutError, match="'k' was not loaded"):
        await cache.get_or_load_async("k", loader, timeout=0.01)
    with pytest.raises(RuntimeError, match="loader waits for it"):
        cache.get_or_load("k", str)  # it would block the loop that the loader needs
    loader.finish.set()
    assert set(await asyncio.gather(*others, asyncio.wrap_future(thread))) == {"loaded"}
    assert (loader.calls, cache) == (1, {"k": "loaded"})


@on_a_loop
async def test_a_task_joins_the_load_of_a_thread(threads):
    cache, go = RWCache(), threading.Event()
    threads.start(cache.get_or_load, "k", lambda key: go.wait(PATIENCE) and "the thread's")
    await until(lambda: loads_of(cache))
    task = asyncio.create_task(cache.get_or_load_async("k", Loader()))
    await until(lambda: waiters(cache))
    go.set()
    assert await task == "the thread's"


@pytest.mark.parametrize(
    ("meanwhile", "result", "stored"),
    [
        (lambda cache: cache.update(k="fresh"), "fresh", {"k": "fresh"}),
        (lambda cache: cache.pop("k", None), "loaded", {}),
        (RWCache.clear, "loaded", {}),
    ],
)
@on_a_loop
async def test_what_happens_to_the_key_meanwhile_wins(meanwhile, result, stored):
    cache, loader = RWCache(), Loader()
    tasks = await start_loads(cache, loader, 2)
    meanwhile(cache)
    loader.finish.set()
    assert (await asyncio.gather(*tasks), cache) == ([result] * 2, stored)


@pytest.mark.parametrize("mode", ["read", "write"])
@on_a_loop
async def test_loads_queue_for_a_taken_lock_on_one_thread(threads, mode):
    cache, loader = RWCache(), Loader()
    holder = threads.hold(getattr(cache, mode)())
    loader.finish.set()
    tasks = [asyncio.create_task(cache.get_or_load_async(key, loader)) for key in range(20)]
    await until(lambda: loader.calls == 20 and cache.lock.statistics().waiters)
    assert [user.mode for user in cache.lock.statistics().waiters] == ["write"]
    threads.start(holder.leave)
    assert await asyncio.gather(*tasks) == ["loaded"] * 20
    assert cache == dict.fromkeys(range(20), "loaded")


@on_a_loop
async def test_a_load_is_stored_beside_writers_that_never_leave_the_lock_free(threads):
    def write():
        with cache.write():
            deadline = time.monotonic() + 0.1
            while not cache.lock.statistics().waiters and time.monotonic() < deadline:
                time.sleep(0)

    cache, loader = RWCache(), Loader()
    loader.finish.set()
    threads.repeat(write), threads.repeat(write)
    for key in range(20):
        await cache.get_or_load_async(key, loader)
        assert key in cache.version(wait=False)


def test_a_store_that_has_outlived_its_loop_brings_no_deleted_key_back(threads):
    async def give_up():
        loader.finish.set()
        task = asyncio.create_task(cache.get_or_load_async("k", loader))
        await until(lambda: cache.lock.statistics().waiters or task.done())

    cache, loader = RWCache(), Loader()
    with cache.write():
        threads.call(asyncio.run, give_up())
        cache.pop("k", None)
    with cache.write():  # this queues behind the store
        assert cache == {}


@pytest.mark.parametrize(("index", "error"), [(int, ValueError), (next, RuntimeError)])
@on_a_loop
async def test_a_store_that_fails_on_its_thread_fails_the_load(threads, index, error):
    cache = RWCache(indexes={"bad": index})
    loader = Loader("text" if index is int else iter(()))
    holder = threads.hold(cache.read())
    loader.finish.set()
    task = asyncio.create_task(cache.get_or_load_async("k", loader))
    await until(lambda: cache.lock.statistics().waiters)
    threads.start(holder.leave)
    with pytest.raises(error, match=r"invalid literal|StopIteration"):
        await task


@on_a_loop
async def test_of_the_tasks_that_wait_for_a_load_only_one_has_a_timer(monkeypatch):
    cache, loader, loop, timers = RWCache(), Loader(), asyncio.get_running_loop(), []
    call_later = loop.call_later

    def noted(seconds, *args, **kwargs):
        timers.extend([asyncio.current_task()] * (seconds > 0.01))
        return call_later(seconds, *args, **kwargs)

    monkeypatch.setattr(loop, "call_later", noted)
    first, second, *others = await start_loads(cache, loader, 100)
    assert set(timers) == {first}
    first.cancel()
    await until(lambda: set(timers) == {first, second})
    loader.finish.set()
    assert set(await asyncio.gather(second, *others)) == {"loaded"}


@on_a_loop
async def test_a_failure_is_shared_and_forgotten():
    cache, loader = RWCache(), Loader(ValueError("no"))
    tasks = await start_loads(cache, loader, 3)
    loader.finish.set()
    errors = await asyncio.gather(*tasks, return_exceptions=True)
    assert list(map(repr, errors)) == ["ValueError('no')"] * 3
    loader.outcome = asyncio.CancelledError()
    with pytest.raises(asyncio.CancelledError):
        await cache.get_or_load_async("k", loader)
    loader.outcome = 1
    assert await cache.get_or_load_async("k", loader) == 1


@on_a_loop
async def test_loaders_that_need_each_other_are_an_error():
    async def other(key):
        await asyncio.sleep(0)
        return await cache.get_or_load_async(-key, other)

    cache = RWCache()
    loads = [cache.get_or_load_async(key, other) for key in (1, -1)]
    for error in await asyncio.gather(*loads, return_exceptions=True):
        assert "loader waits for it" in str(error)


@pytest.mark.parametrize("use", ["watch", "wait", "load"])
@pytest.mark.parametrize("steps", range(12))
@on_a_loop
async def test_cancelling_at_any_await_leaks_and_loses_nothing(use, steps):
    async def load(key):
        for _ in range(3):
            await asyncio.sleep(0)
        return key

    cache, before = RWCache(), asyncio.all_tasks()
    commits = cache.watch()
    calls = {
        "watch": lambda: anext(commits),
        "wait": lambda: cache.wait_for_async(len),
        "load": lambda: cache.get_or_load_async("k", load),
    }
    task = asyncio.ensure_future(calls[use]())
    for step in range(steps):
        await asyncio.sleep(0)
        if step == 3:
            cache["j"] = 1
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
    await until(lambda: asyncio.all_tasks() <= before)
    await asyncio.sleep(0)
    assert watchers_of(cache) == [commits._stream.backlog]
    assert not (loads_of(cache) or commits._stream.backlog.bells)
    cache["last"] = 1
    assert commits.next(0).generation == 1 + (use == "watch" and not task.cancelled())


@on_a_loop
async def test_a_load_that_nobody_wants_any_more_is_cancelled():
    cache, before = RWCache(), asyncio.all_tasks()
    for task in await start_loads(cache, Loader(), 3):
        task.cancel()
    await until(lambda: asyncio.all_tasks() <= before and not loads_of(cache))
    assert cache == {}


class Client:
    """Calls an ASGI application as a server would. httpx's transport waits for the whole body."""

    def __init__(self, app, stalled=False):
        self.flags, self.generation, self._stalled = {}, None, stalled
        self.gone = asyncio.Event()
        scope = {"type": "http", "method": "GET", "path": "/", "headers": [], "query_string": b""}
        self.task = asyncio.create_task(app(scope, self._receive, self._send))

    async def _receive(self):
        await self.gone.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message):
        if body := message.get("body"):
            self.generation, changes = json.loads(body)
            self.flags.update(changes)
            assert self.flags["a"] == self.flags["b"], "half a transaction"
            if self._stalled:
                await asyncio.Event().wait()


@on_a_loop
async def test_fastapi_streams_to_500_clients_beside_a_stalled_one(threads):
    import fastapi

    flags, app = RWCache({"a": 0, "b": 0}), fastapi.FastAPI()

    async def lines():
        async with flags.watch(initial=True, max_backlog=10) as commits:
            async for commit in commits:
                yield json.dumps([commit.generation, {e.key: e.value for e in commit.events}])

    @app.get("/")
    async def stream():
        return fastapi.responses.StreamingResponse(lines())

    running = threading.active_count()
    stalled, clients = Client(app, stalled=True), [Client(app) for _ in range(500)]
    await until(lambda: all(client.generation == 0 for client in (stalled, *clients)))
    assert threading.active_count() <= running
    threads.start(lambda: [flags.update(a=number, b=number) for number in range(1, 31)])
    await until(lambda: all(client.generation == 30 for client in clients))
    assert (stalled.generation, {client.flags["a"] for client in clients}) == (0, {30})
    assert max(backlog.undelivered() for backlog in watchers_of(flags)) <= 14
    for client in (stalled, *clients):
        client.gone.set()
    await asyncio.gather(*(client.task for client in clients), stalled.task)
    del stalled.task
    await until(lambda: len(watchers_of(flags)) <= 1)


async def upper(key):
    return key.upper()


@pytest.mark.parametrize(
    "ask",
    [
        lambda cache: asyncio.to_thread(cache.get_or_load, "k", str.upper),
        lambda cache: asyncio.to_thread(
            cache.get_or_load, "j", lambda _: cache.get_or_load("k", str.upper)
        ),
        lambda cache: asyncio.create_task(cache.get_or_load_async("k", upper)),
        lambda cache: asyncio.shield(cache.get_or_load_async("k", upper)),
    ],
)
@on_a_loop
async def test_a_circle_through_work_that_the_loader_started_ends(ask, monkeypatch):
    monkeypatch.setattr(waits, "SUSPECT_AFTER", 0)
    cache = RWCache()
    assert await cache.get_or_load_async("k", lambda _: ask(cache)) == cache["k"] == "K"


@on_a_loop
async def test_only_a_wait_for_anothers_load_is_logged(caplog):
    cache, loader = RWCache(lock=RWLock(warn_after=0)), Loader()
    for expected in (0, 1):  # the caller who began the load has gone by the second time
        with pytest.raises(TimeoutError):
            await cache.get_or_load_async("k", loader, timeout=0.01)
        assert len(caplog.messages) == expected


@on_a_loop
async def test_a_circle_through_a_blocked_loop_is_an_error(threads):
    def needs_k(key):
        assert has_blocked.wait(PATIENCE)
        return cache.get_or_load("k", str)

    cache, loader, has_blocked = RWCache(), Loader(), threading.Event()
    (task,) = await start_loads(cache, loader, 1)
    threads.start(pytest.raises, RuntimeError, cache.get_or_load, "j", needs_k)
    await until(lambda: "j" in loads_of(cache))
    threads.start(lambda: support.until(lambda: waiters(cache, "j")) and has_blocked.set())
    with pytest.raises(RuntimeError, match="loader waits for it"):
        cache.get_or_load("j", str)
    task.cancel()


@pytest.mark.parametrize("on_a_thread", [False, True])
@on_a_loop
async def test_work_that_a_loader_starts_but_does_not_await_is_no_circle(on_a_thread):
    async def load(key):
        ask = functools.partial(asyncio.to_thread, cache.get_or_load)
        call = ask(key, str) if on_a_thread else cache.get_or_load_async(key, load)
        background.append(asyncio.create_task(call))
        await until(lambda: waiters(cache) == 2 or background[0].done())
        return "loaded"

    cache, background = RWCache(), []
    assert await cache.get_or_load_async("k", load) == await background[0] == "loaded"


@pytest.mark.parametrize("here", [False, True])
def test_a_load_on_a_loop_that_is_left_idle_keeps_nobody_from_loading(threads, here):
    cache, loader = RWCache(), Loader("stale")
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        with pytest.raises(TimeoutError):
            loop.run_until_complete(cache.get_or_load_async("k", loader, timeout=0.01))
        load = functools.partial(cache.get_or_load, "k", str.upper)
        assert (load() if here else threads.call(load)) == "K"
        del cache["k"]
        loader.finish.set()
        loop.run_until_complete(asyncio.wait(asyncio.all_tasks(loop)))
    assert cache == {}


@on_a_loop
async def test_a_frozen_exception_reaches_the_caller():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    loader = Loader(Frozen(7))
    loader.finish.set()
    (error,) = await asyncio.gather(
        RWCache().get_or_load_async("k", loader), return_exceptions=True
    )
    assert error == Frozen(7)


def test_an_async_load_without_a_loop_leaves_the_key_free():
    cache = RWCache()
    with pytest.raises(RuntimeError, match="needs an asyncio event loop"):
        cache.get_or_load_async("k", Loader()).send(None)
    assert cache.get_or_load("k", str, timeout=0) == "k"
