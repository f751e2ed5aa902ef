"""What one thread pays for a write, a read and a version.

`baseline` also runs these cases on older releases, so they use only what 1.0 has.
"""

import dataclasses
import importlib
import importlib.util
import itertools
import threading
from collections.abc import Callable, Iterable

from readerwriterlock import rwlock

from benchmarks.contention import strategies
from benchmarks.contention.targets.cases import Case, Names
from benchmarks.shared.agents import population
from rwcache import Agent, RWCache, RWLock


def _by_hand(agents: list[Agent]) -> Callable[[str, Agent], None]:
    """A dict and an index under a mutex, with no rollback."""
    mutex = threading.Lock()
    table: dict[str, Agent] = {}
    index: dict[str, set[str]] = {}

    def put(key: str, agent: Agent) -> None:
        with mutex:
            old = table.get(key)
            table[key] = agent
            if old is None or old.host != agent.host:
                if old is not None:
                    index[old.host].discard(key)
                    if not index[old.host]:
                        del index[old.host]
                index.setdefault(agent.host, set()).add(key)

    for agent in agents:
        put(agent.id, agent)
    return put


def writes() -> tuple[Names, list[Case]]:
    agents = population(5000)
    table, first = {agent.id: agent for agent in agents}, agents[5000]
    watched = RWCache(table)
    names: Names = {
        "plain": RWCache(table),
        "indexed": RWCache(table, indexes={"host": lambda agent: agent.host}),
        "watched": watched,
        "watch": watched.watch(max_backlog=10**9),
        "put": _by_hand(agents),
        "mutex": threading.Lock(),
        "table": table,
        "key": first.id,
        "first": first,
        "later": dataclasses.replace(first, nb_cfg=2),
        "moved": dataclasses.replace(first, host=agents[0].host),
    }
    if importlib.util.find_spec("cereggii"):
        names["atomic"] = importlib.import_module("cereggii").AtomicDict(table)

    def twice(work: str, against: str, ours: str, theirs: str, second: str = "later") -> Case:
        """With two values in turn, so that every write changes something."""
        both = (f"{put.format('first')}\n{put.format(second)}" for put in (ours, theirs))
        return Case(work, against, *both)

    hundred = "\n    plain[key] = first\n    plain[key] = later" * 50
    indexed, plain, by_hand = "indexed[key] = {}", "plain[key] = {}", "put(key, {})"
    atomic = twice("put without an index", "cereggii", plain, "atomic[key] = {}")
    return names, [
        twice("indexed put, same index key", "by hand", indexed, by_hand),
        twice("indexed put, another index key", "by hand", indexed, by_hand, "moved"),
        twice("put in a transaction", "by hand", "with indexed.write() as t: t[key] = {}", by_hand),
        twice("put without an index", "dict, mutex", plain, "with mutex: table[key] = {}"),
        atomic if "atomic" in names else atomic._replace(theirs=None),
        twice("put beside an idle watch", "no watch", "watched[key] = {}", plain),
        Case(
            "100 puts inside write()", "outside", f"with plain.write():{hundred}", f"if 1:{hundred}"
        ),
    ]


def _visit(agents: Iterable[Agent]) -> None:
    for agent in agents:
        _ = agent.nb_cfg


def reads() -> tuple[Names, list[Case]]:
    """The rivals' guards are made once, which is their fastest use."""
    agents = population(5000)
    table, ours = {agent.id: agent for agent in agents}, strategies.Registry(agents)
    names: Names = {
        "lock": RWLock(),
        "cache": RWCache(table),
        "ours": ours,
        "registry": ours.registry,
        "copy": strategies.Copy(agents),
        "mutex": threading.Lock(),
        "fair": rwlock.RWLockFair().gen_rlock(),
        "table": table,
        "key": agents[5000].id,
        "host": agents[5000].host,
        "visit": _visit,
    }
    if importlib.util.find_spec("cachebox"):
        names["box"] = importlib.import_module("cachebox").Cache(0, table)  # 0: no size limit
    read, bare, locked = "with lock.read(): pass", "with mutex: pass", "with mutex: table[key]"
    return names, [
        Case("lock.read()", "threading.Lock", read, bare),
        Case("lock.read()", "readerwriterlock", read, "with fair: pass"),
        Case("lock.write()", "threading.Lock", "with lock.write(): pass", bare),
        Case("cache[k]", "cachebox", "cache[key]", "box[key]" if "box" in names else None),
        Case("one key in read()", "dict, mutex", "with cache.read() as view: view[key]", locked),
        Case("find(host=...)", "dict, mutex", "registry.find(host=host)", locked),
        Case("first match in read()", "copy", "ours.first_gateway()", "copy.first_gateway()"),
        Case("full scan in read()", "copy", "ours.loop(visit)", "copy.loop(visit)"),
    ]


def versions() -> tuple[Names, list[Case]]:
    sizes = {"large": 300_000, "small": 1000, "held": 1000, "free": 1000}
    caches = {name: RWCache(dict.fromkeys(range(size))) for name, size in sizes.items()}
    names: Names = {**caches, "kept": caches["held"].version(), "new": itertools.count()}
    request = "version = {0}.version()\n{0}[7] = next(new)\nversion[7]"
    large, small = request.format("large"), request.format("small")
    return names, [
        Case("a version, a put and a lookup, 300,000 keys", "1,000 keys", large, small),
        Case("put beside a version", "no version", "held[7] = next(new)", "free[7] = next(new)"),
    ]
