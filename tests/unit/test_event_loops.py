"""What an event loop is spared, however large a write is and however many tasks follow it."""

import asyncio
import itertools
import time

import pytest

from rwcache import Agent, AgentRegistry, AgentType, CacheGroup, RWCache
from rwcache._cache import wakeups
from rwcache._locking import primitives
from tests.support import GREEN
from tests.unit.test_asyncio import Loader, on_a_loop, until

pytestmark = pytest.mark.skipif(GREEN, reason="about event loops on real threads")


class Counted(int):
    uses = 0

    def __hash__(self):
        Counted.uses += 1
        return int(self)

    def __eq__(self, other):
        Counted.uses += 1
        return int(self) == other


@pytest.fixture
def clock(monkeypatch):
    """Each hash or comparison of a Counted takes 0.1 ms, and all else takes no time."""
    monkeypatch.setattr(primitives, "now", lambda: Counted.uses / 10_000)


async def most_uses_in_a_round(awaitable):
    task, counts = asyncio.ensure_future(awaitable), [Counted.uses]
    while not task.done():
        await asyncio.sleep(0)
        counts.append(Counted.uses)
    return max(b - a for a, b in itertools.pairwise(counts)), task.result()


@on_a_loop
async def test_a_task_does_not_work_out_the_state_before_a_long_write(threads):
    def write(txn):
        txn["other"]["k"] = 1
        txn["cache"].update(dict.fromkeys(keys, Counted(1)))

    keys = list(map(Counted, range(5000)))
    cache = RWCache(dict.fromkeys(keys, Counted(0)), indexes={"same": lambda value: value})
    other, idle = RWCache({"k": 0}, lock=cache.lock), RWCache({"k": 0}, lock=cache.lock)
    db = CacheGroup({"cache": cache, "other": other, "idle": idle})
    threads.hold(db.write(), inside=write)
    before = Counted.uses
    for key in range(50):
        assert await cache.get_or_load_async(key, Loader()) == 0
    version = db.version(wait=False)
    assert (version["other"], version["idle"]) == ({"k": 0}, {"k": 0})
    assert version["cache"].lookup("same", 7) == []
    assert Counted.uses - before < 1000


@pytest.mark.parametrize("initial", [False, True])
@pytest.mark.parametrize("watches", [1, 10])
@on_a_loop
async def test_other_tasks_go_on_while_a_large_commit_is_told(clock, initial, watches):
    cache = RWCache({Counted(key): Counted(0) for key in range(3000)})
    streams = [cache.watch(initial=initial) for _ in range(watches)]
    cache.update({key: Counted(0) for key in cache})
    most, commits = await most_uses_in_a_round(asyncio.gather(*map(anext, streams)))
    assert most < 100
    assert {len(commit.events) for commit in commits} == {3000 * initial}


@on_a_loop
async def test_other_tasks_go_on_while_a_registry_tells_of_many_agents(clock):
    def agents():
        for n in range(3000):
            yield Agent(f"a{n}", AgentType.CONTROLLER, "h", "c", nb_cfg=Counted(n), expires_at=end)

    end = time.time() + 1000
    registry = AgentRegistry(agents())
    commits = registry.watch()
    with registry.write() as txn:
        txn.replace(agents())
    most, commit = await most_uses_in_a_round(anext(commits))
    assert (most < 100, commit.generation, commit.events) == (True, 1, ())


@pytest.mark.parametrize("then", ["await", "block", "drain", "close"])
@on_a_loop
async def test_a_commit_that_is_half_told_survives_a_cancellation(clock, then):
    cache = RWCache({key: Counted(0) for key in range(3000)})
    commits = cache.watch()
    cache.update({key: Counted(1) for key in cache})
    task, before = asyncio.ensure_future(anext(commits)), Counted.uses
    while Counted.uses == before:
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    if then in ("drain", "close"):
        commits.close(drain=then == "drain")
        told = [commit async for commit in commits]
    else:
        told = [await anext(commits) if then == "await" else commits.next(0)]
    assert [len(commit.events) for commit in told] == ([] if then == "close" else [3000])


@on_a_loop
async def test_a_writer_wakes_a_loop_once(monkeypatch):
    def noted(*arguments):
        wake_ups.append(call_soon_threadsafe(*arguments))

    a = RWCache()
    b, loop, wake_ups = RWCache(lock=a.lock), asyncio.get_running_loop(), []
    call_soon_threadsafe, asleep = loop.call_soon_threadsafe, len(wakeups.asleep)
    waits = [anext(a.watch()) for _ in range(100)] + [b.wait_for_async(len) for _ in range(100)]
    everyone = asyncio.gather(*waits)
    await until(lambda: len(wakeups.asleep) >= asleep + 200)
    monkeypatch.setattr(loop, "call_soon_threadsafe", noted)
    with a.write():
        a["k"] = b["k"] = 1
    assert (len(await everyone), len(wake_ups)) == (200, 1)


def test_a_long_write_lets_other_threads_have_the_gil(monkeypatch):
    """Compiled code gives it up only where it calls Python code."""
    cache, chances = RWCache(), []
    monkeypatch.setattr(primitives, "let_others_run", lambda: chances.append(1))
    for write in (cache.update, cache.replace):
        chances.clear()
        write(dict.fromkeys(range(10_000)))
        assert len(chances) > 30
