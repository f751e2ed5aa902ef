"""Caches on one lock commit together, and CacheGroup shows them as one state."""

import asyncio
import contextlib
import gc
import random
import time
import weakref

import pytest

from rwcache import (
    Agent,
    AgentRegistry,
    AgentType,
    CacheEvent,
    CacheGroup,
    DuplicateKeyError,
    LockTimeout,
    RWCache,
    RWLock,
    SortedIndex,
    UniqueIndex,
)
from tests.support import ASLEEP, GREEN, PATIENCE, assert_free, breathe, enter, until


class Undo(Exception):
    pass


@pytest.fixture
def lock(backend):
    return RWLock(backend)


@pytest.fixture
def a(lock):
    return RWCache({"old": 0}, indexes={"one": UniqueIndex(int)}, lock=lock)


@pytest.fixture
def b(lock):
    return RWCache(lock=lock)


@pytest.fixture
def db(a, b):
    return CacheGroup({"a": a, "b": b})


@pytest.mark.parametrize("order", [list, reversed])
def test_a_unique_index_on_one_table_undoes_both(a, b, order):
    commits, (first, second) = b.watch(), order([a, b])
    with pytest.raises(DuplicateKeyError), first.write(), second.write():
        a["new"], b["new"] = 0, 0
    assert (a, b, a.generation, b.generation) == ({"old": 0}, {}, 0, 0)
    with pytest.raises(TimeoutError):
        commits.next(0)


def test_nothing_shows_between_the_two_exits(a, b, threads):
    with a.write() as outer:
        with b.write() as inner:
            outer["k"], inner["k"] = 1, 1
        assert threads.call(lambda: dict(b.version(wait=False))) == {}
    assert (a["k"], b["k"]) == (1, 1)


def test_a_transaction_covers_plain_writes_to_other_caches(a, b):
    with pytest.raises(Undo), a.write():
        b["k"] = 1
        b.get_or_load("loaded", str)
        raise Undo
    assert b == {}


def test_a_nested_block_is_a_savepoint_for_all(a, b):
    with a.write() as txn:
        txn["kept"] = 1
        with contextlib.suppress(Undo), b.write():
            del txn["old"]
            b["lost"] = 1
            a.clear()
            raise Undo
    assert (list(a), b, a.generation, b.generation) == (["old", "kept"], {}, 1, 0)


def test_a_bare_lock_undoes_nothing(lock, a, b, db):
    with pytest.raises(Undo), lock.write():
        a["k"], b["k"] = 1, 1
        raise Undo
    assert (a["k"], b["k"], db.generation) == (1, 1, 2)


def test_another_cache_has_a_version_until_the_transaction_changes_it(a, b, db):
    with a.write():
        assert b.version() == {}
        b["k"] = 1
        for use in (b.version, b.watch, db.version, db.watch):
            with pytest.raises(RuntimeError, match="may yet be undone"):
                use()
        assert db.version(wait=False)["b"] == {}


def test_a_group_is_a_mapping_in_which_a_member_stands_for_its_name(lock, a, b, db):
    assert (list(db), db["a"] is a, db[b] is b, db.lock) == (["a", "b"], True, True, lock)
    assert a in db and RWCache(lock=lock) not in db
    with db.write() as txn:
        txn[a]["k"] = txn["b"]["k"] = 1
    with db.read() as view:
        assert view[a]["k"] == view["b"]["k"] == db.version()[b]["k"] == 1
    with pytest.raises(RuntimeError, match="after its with block"):
        view["a"]["k"]
    with pytest.raises(KeyError, match="no member 'c'; this group has: 'a', 'b'"):
        db.version()["c"]


def test_bad_members_are_named(a):
    for members, kind, complaint in (
        ({"a": a, "b": RWCache()}, ValueError, "'a' and 'b' have different locks"),
        ({}, ValueError, "at least one"),
        ({"a": a, "again": a}, ValueError, "one name only"),
        ({"a": {}}, TypeError, "caches or registries"),
        ([a], TypeError, "mapping of names"),
    ):
        with pytest.raises(kind, match=complaint):
            CacheGroup(members)


@pytest.mark.parametrize("mode", ["read", "write"])
def test_blocks_take_a_timeout(db, threads, mode):
    threads.hold(db.write())
    with pytest.raises(LockTimeout):
        enter(getattr(db, mode)(timeout=0.01))


def test_a_watch_gives_each_commit_with_its_state(lock, a, b, db):
    outsider = RWCache(lock=lock)
    with db.watch(initial=True) as commits:
        with db.write():
            a["k"], b["k"] = 1, 1
        outsider["k"] = 1
        del b["k"]
        first, second, third = (commits.next(0) for _ in range(3))
        with pytest.raises(TimeoutError):
            commits.next(0)
    assert first.events == {"a": (CacheEvent("added", "old", 0),), "b": ()}
    assert second.events[a] == second.events["b"] == (CacheEvent("added", "k", 1),)
    assert [each.version[b] for each in (first, second, third)] == [{}, {"k": 1}, {}]
    assert [each.generation for each in (first, second, third)] == [0, 1, 3]
    assert third.version.generation == db.generation == 3
    assert (third.version[a].generation, third.version[b].generation) == (1, 2)


def test_a_late_watcher_gets_whole_merged_commits(a, b, db):
    commits = db.watch(max_backlog=1)
    for number in range(1, 5):
        with db.write():
            a["k"], b["k"] = number, number
    commit = commits.next(0)
    assert (commit.merged, commit.generation, commit.version[a]["k"]) == (True, 4, 4)
    assert commit.events[a] == commit.events[b] == (CacheEvent("added", "k", 4, merged=True),)


def test_a_registry_is_a_member_and_its_clock_runs(lock, b, monkeypatch):
    clock, step = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: clock() + step[0])
    agents = AgentRegistry(lock=lock)
    db = CacheGroup({"agents": agents, "b": b})
    commits = db.watch()
    with db.write() as txn:
        txn[agents].put(Agent("x", AgentType.CONTROLLER, "h", "x", expires_at=clock() + 500))
        txn[b]["k"] = 1
    assert commits.next(0).events[agents][0].kind == "added"
    step[0] = 1000
    assert db.wait_for(lambda now: now[agents].find(alive=False), PATIENCE)
    commit = commits.next(PATIENCE)
    assert (commit.events[agents][0].kind, commit.generation) == ("went-down", 1)
    assert (commit.version[b], commit.events[b]) == ({"k": 1}, ())


def test_wait_for_is_woken_by_any_member(a, b, db, threads):
    waiting = threads.start(db.wait_for, lambda now: now[b].get(now[a]["old"]), name="waiter")
    until(lambda: "waiter" in ASLEEP)
    b[0] = "found"
    assert waiting.result(PATIENCE) == "found"


@pytest.mark.skipif(GREEN, reason="about event loops on real threads")
def test_a_task_follows_a_group_beside_an_open_write(a, b, db, threads):
    async def follow():
        waiting = asyncio.create_task(db.wait_for_async(lambda now: now[b].get("k")))
        async with db.watch() as commits:
            threads.start(writer.leave)
            commit = await anext(commits)
        return commit.version[a]["k"], await waiting

    writer = threads.hold(db.write(), inside=lambda _: (a.update(k=1), b.update(k=2)))
    assert asyncio.run(asyncio.wait_for(follow(), PATIENCE)) == (1, 2)


def test_a_lock_does_not_keep_a_cache_that_was_dropped(lock):
    gc.disable()
    try:
        cache = RWCache(lock=lock)
        cache["k"] = value = Undo()
        gone = weakref.ref(value)
        del cache, value
        assert gone() is None
    finally:
        gc.enable()


class Cloud:
    """Each VM has a host and a port, and each host's free room is what its VMs leave of 8."""

    def __init__(self, lock):
        hosts = RWCache(dict.fromkeys(range(5), 8), indexes={"free": SortedIndex(int)}, lock=lock)
        vms = RWCache(indexes={"host": int}, lock=lock)
        ports = RWCache(indexes={"address": UniqueIndex(int)}, lock=lock)
        self.db = CacheGroup({"hosts": hosts, "vms": vms, "ports": ports})

    def change(self, chance):
        hosts, vms, ports = self.db.values()
        vm = chance.randrange(30)
        with contextlib.suppress(Undo, DuplicateKeyError), ports.write(), vms.write():
            if vm in vms:
                hosts[vms.pop(vm)] += 1
                del ports[vm]
            else:
                (host,) = hosts.range_keys("free", low=1, limit=1)
                hosts[host] -= 1
                breathe()
                vms[vm], ports[vm] = host, chance.randrange(40)
            if chance.random() < 0.2:
                raise Undo

    @staticmethod
    def audit(state):
        hosts, vms, ports = state["hosts"], state["vms"], state["ports"]
        assert list(vms) == list(ports) and len(ports.index_keys("address")) == len(ports)
        assert all(free + len(vms.lookup("host", host)) == 8 for host, free in hosts.items())
        assert hosts.range("free") == sorted(hosts.values())


def test_no_read_version_or_watch_of_three_tables_shows_half(lock, threads, pytestconfig):
    def read():
        with db.read() as view:
            cloud.audit(view)

    def follow():
        with contextlib.suppress(TimeoutError):
            commit = commits.next(0.01)
            for name, events in commit.events.items():
                for event in events:
                    assert replayed[name].pop(event.key, None) == event.previous
                    if event.kind != "removed":
                        replayed[name][event.key] = event.value
            assert replayed == dict(commit.version)
            cloud.audit(commit.version)

    cloud = Cloud(lock)
    db, replayed = cloud.db, {"hosts": {}, "vms": {}, "ports": {}}
    commits = db.watch(initial=True, max_backlog=50)
    steps = [lambda c=random.Random(seed): cloud.change(c) for seed in range(2)]  # noqa: B008
    steps += [lambda wait=wait: cloud.audit(db.version(wait=wait)) for wait in (False, True)]
    workers = [threads.repeat(step) for step in (*steps, read, follow)]
    threads.stop.wait(pytestconfig.getoption("stress_seconds") / 4)
    until(lambda: db.generation > 20 or any(worker.done() for worker in workers))
    threads.finish()
    assert_free(lock, threads)


def test_a_stalled_watch_keeps_few_versions():
    lock = RWLock()
    table = RWCache(dict.fromkeys(range(100), 0), indexes={"order": SortedIndex(int)}, lock=lock)
    commits = CacheGroup({"table": table}).watch(max_backlog=5000)
    for number in range(1, 6001):
        table[number % 100] = number
    commits.close(drain=True)
    *whole, last = commits
    assert 100 < len(whole) < 600 and not any(commit.merged for commit in whole)
    assert (last.merged, last.version["table"]) == (True, table)


def test_a_commit_between_the_versions_of_two_tables_is_not_shown_by_half(threads):
    class Key:
        def __hash__(self):
            if armed and not b.lock.is_writing():  # the version of `b` notes the open write
                armed.pop().leave()
            return 0

    def write(txn):
        txn["a"]["k"] = txn["b"][key] = 1

    armed, key, lock = [], Key(), RWLock()
    a, b = RWCache({"k": 0}, lock=lock), RWCache({key: 0}, lock=lock)
    db = CacheGroup({"a": a, "b": b})
    armed.append(threads.hold(db.write(), inside=write))
    version = db.version(wait=False)
    assert not armed and version["a"]["k"] == version["b"][key]
