"""Watches, subscriptions and waits that follow some keys only."""

import asyncio

import pytest

from rwcache import Agent, AgentRegistry, AgentType, CacheEvent, Commit, RWCache
from rwcache._cache.watching.watchers import Watchers
from tests.support import ASLEEP, GREEN, PATIENCE, table_of, until


def test_a_watch_gets_no_commit_for_other_keys():
    cache = RWCache({"a": 0, "x": 0})
    with cache.watch(initial=True, keys=iter("ab")) as commits:
        cache["x"] = 1
        cache.update(b=1, y=1)
        cache.replace({"a": 0, "b": 1})
        cache.clear()
        assert [commits.next(0) for _ in range(3)] == [
            Commit(0, (CacheEvent("added", "a", 0),)),
            Commit(2, (CacheEvent("added", "b", 1),)),
            Commit(4, (CacheEvent("removed", "a", 0, 0), CacheEvent("removed", "b", 1, 1))),
        ]
        with pytest.raises(TimeoutError):
            commits.next(0)


def test_a_subscription_is_flushed_although_the_last_commit_was_not_its_own():
    cache, seen = RWCache(), []
    with cache.subscribe(seen.append, keys=["a"]) as subscription:
        cache["a"] = cache["x"] = 1
        subscription.flush(PATIENCE)
        assert seen == [CacheEvent("added", "a", 1)]


def test_a_wait_is_not_asked_for_other_keys(threads):
    def predicate(version):
        asked.append(version.generation)
        return version.get("a")

    cache, asked = RWCache(), []
    waiting = threads.start(lambda: cache.wait_for(predicate, keys=["a"]), name="waiter")
    until(lambda: "waiter" in ASLEEP)
    for number in range(50):
        cache["x"] = number
    cache["a"] = 7
    assert (waiting.result(PATIENCE), asked) == (7, [0, 51])


@pytest.mark.skipif(GREEN, reason="about event loops on real threads")
def test_each_task_wakes_for_its_own_key_and_leaves_nothing_behind():
    async def main():
        waits = [cache.wait_for_async(lambda now, k=k: now.get(k), keys=[k]) for k in range(100)]
        tasks = list(map(asyncio.create_task, waits))
        await asyncio.sleep(0)
        for key, task in enumerate(tasks):
            cache[key] = key + 1
            assert await task == key + 1

    cache = RWCache()
    asyncio.run(asyncio.wait_for(main(), PATIENCE))
    dropped = cache.watch(keys=["k"])
    cache["x"] = 1
    del dropped
    cache["x"] = 2
    assert not table_of(cache).listener(Watchers)._by_key


def test_a_registry_tells_the_clock_for_those_keys_only():
    def agent(name, **fields):
        return Agent(name, AgentType.CONTROLLER, "h", name, **fields)

    registry = AgentRegistry([agent("a"), agent("x")])
    commits = registry.watch(keys=["a"])
    with registry.write() as txn:
        txn.replace([agent("a", expires_at=0), agent("x", expires_at=0)])
    assert [(each.kind, each.agent.id) for each in commits.next(0).events] == [("went-down", "a")]


def test_a_registry_takes_agents_for_their_ids():
    agent = Agent("a", AgentType.CONTROLLER, "h", "a")
    registry = AgentRegistry([agent])
    commits = registry.watch(keys=registry)
    with registry.write() as txn:
        txn.discard("a")
    assert [each.agent for each in commits.next(0).events] == [agent]
    with pytest.raises(TypeError, match="not 7"):
        registry.watch(keys=[7])


@pytest.mark.parametrize(("keys", "complaint"), [("ab", r"pass \['ab'\]"), ([[]], "unhashable")])
def test_bad_keys_are_refused_at_once(keys, complaint):
    cache = RWCache()
    for use in (cache.watch, lambda keys: cache.wait_for(len, keys=keys)):
        with pytest.raises(TypeError, match=complaint):
            use(keys=keys)


def test_watches_of_all_keys_of_some_and_of_none_each_get_their_own():
    cache = RWCache()
    watches = [cache.watch(max_backlog=2), cache.watch(keys=[], max_backlog=1)]
    cache["a"] = cache["b"] = 1
    watches.append(cache.watch(keys=["a"]))
    cache["a"] = cache["b"] = 2
    for watch in watches:
        watch.close(drain=True)
    assert [[commit.generation for commit in watch] for watch in watches] == [[1, 4], [], [3]]
