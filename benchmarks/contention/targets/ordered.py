"""Sorted indexes and groups, against what else gives order and transactions."""

import itertools
import random
import sqlite3
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from sortedcontainers import SortedList  # type: ignore[import-untyped]

from benchmarks.contention.targets.cases import Case, Names
from rwcache import CacheGroup, RWCache, RWLock, SortedIndex

_HOSTS = 100_000
_MOST_FREE = 1_000_000


class Host(NamedTuple):
    id: int
    free: int


class Ours:
    def __init__(self, hosts: Sequence[Host]) -> None:
        lock, table = RWLock(), {host.id: host for host in hosts}
        self.hosts = RWCache(table, lock=lock, indexes={"free": SortedIndex(lambda h: h.free)})
        self.group = CacheGroup({"hosts": self.hosts, "vms": RWCache[int, int](lock=lock)})

    def get(self, key: int) -> Host:
        return self.hosts[key]

    def ten(self, low: int) -> Sequence[Host]:
        return self.hosts.range("free", low=low, limit=10)

    def put(self, host: Host) -> None:
        self.hosts[host.id] = host

    def place(self, host: Host) -> None:
        with self.group.write() as txn:
            txn["hosts"][host.id] = host
            txn["vms"][host.id] = host.free


class Sorted:
    """A dict and a SortedList under a mutex, with no rollback."""

    def __init__(self, hosts: Sequence[Host]) -> None:
        self.mutex, self.hosts = threading.Lock(), {host.id: host for host in hosts}
        self.order = SortedList((host.free, host.id) for host in hosts)

    def ten(self, low: int) -> Sequence[Host]:
        with self.mutex:
            return [self.hosts[key] for _, key in itertools.islice(self.order.irange((low,)), 10)]

    def put(self, host: Host) -> None:
        with self.mutex:
            self.order.remove((self.hosts[host.id].free, host.id))
            self.order.add((host.free, host.id))
            self.hosts[host.id] = host


class Sqlite:
    """Threads share a database in memory through one connection, so they need a mutex.

    The keys are row ids, the index covers the range, and sqlite3 keeps each statement prepared.
    Rows stay tuples.
    """

    def __init__(self, hosts: Sequence[Host]) -> None:
        self.mutex = threading.Lock()
        self.connection = sqlite3.connect(":memory:", check_same_thread=False)
        self.execute = self.connection.cursor().execute
        with self.connection:
            self.execute("CREATE TABLE hosts (id INTEGER PRIMARY KEY, free INTEGER)")
            self.execute("CREATE TABLE vms (id INTEGER PRIMARY KEY, size INTEGER)")
            self.connection.executemany("INSERT INTO hosts VALUES (?, ?)", hosts)
            self.execute("CREATE INDEX by_free ON hosts (free)")

    def get(self, key: int) -> Any:
        with self.mutex:
            return self.execute("SELECT * FROM hosts WHERE id = ?", (key,)).fetchone()

    def ten(self, low: int) -> Sequence[Any]:
        with self.mutex:
            query = "SELECT * FROM hosts WHERE free >= ? ORDER BY free LIMIT 10"
            return self.execute(query, (low,)).fetchall()

    def place(self, host: Host) -> None:
        with self.mutex:
            self.execute("BEGIN")  # unlike `with connection`, these two stay prepared
            self.execute("UPDATE hosts SET free = ? WHERE id = ?", (host.free, host.id))
            self.execute("INSERT OR REPLACE INTO vms VALUES (?, ?)", (host.id, host.free))
            self.execute("COMMIT")


def cases() -> tuple[Names, list[Case]]:
    chance = random.Random(1)
    keys = chance.sample(range(_HOSTS), _HOSTS)
    hosts = [Host(key, chance.randrange(_MOST_FREE)) for key in range(_HOSTS)]
    # Each key gets two values in turn, so that every put moves it in the order.
    moves = [Host(key, chance.randrange(_MOST_FREE)) for key in keys * 2]
    names: Names = {
        "ours": Ours(hosts),
        "sorted_list": Sorted(hosts),
        "sqlite": Sqlite(hosts),
        "keys": itertools.cycle(keys),
        "lows": itertools.cycle([host.free for host in hosts]),
        **{f"{side}_moves": itertools.cycle(moves) for side in ("ours", "sorted_list", "sqlite")},
    }
    listed, sqlite = ("SortedList, mutex", "sorted_list"), ("SQLite", "sqlite")
    return names, [
        Case(work, against, call.format("ours"), call.format(rival))
        for work, (against, rival), call in (
            ("ten values from a range", listed, "{0}.ten(next(lows))"),
            ("a put that moves one", listed, "{0}.put(next({0}_moves))"),
            ("a transaction on two tables", sqlite, "{0}.place(next({0}_moves))"),
            ("a lookup", sqlite, "{0}.get(next(keys))"),
            ("ten values from a range", sqlite, "{0}.ten(next(lows))"),
        )
    ]
