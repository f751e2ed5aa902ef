"""Ways to share a table of agents, each used as its authors intend."""

import copy
import ctypes
import functools
import importlib.util
import platform
import threading
import time
from collections.abc import Callable, Iterable, MutableMapping
from contextlib import AbstractContextManager
from typing import TypeVar

from oslo_concurrency import lockutils
from readerwriterlock import rwlock

from benchmarks.contention.events import Changes
from rwcache import Agent, AgentRegistry, AgentType, RWCache, RWLock

T = TypeVar("T")
Body = Callable[[Iterable[Agent]], T]
Side = Callable[[], AbstractContextManager[object]]


def _first_gateway(agents: Iterable[Agent]) -> Agent | None:
    gateway = AgentType.GATEWAY
    for agent in agents:
        if agent.type is gateway:
            return agent
    return None


class Strategy:
    """What readers and writers ask of the table."""

    def loop(self, body: Body[T]) -> T:
        """Run `body` on all the agents."""
        raise NotImplementedError

    def get(self, agent_id: str) -> Agent | None:
        raise NotImplementedError

    def apply(self, changes: Changes) -> None:
        """Apply one or more whole transactions."""
        raise NotImplementedError

    def first_gateway(self) -> Agent | None:
        return self.loop(_first_gateway)

    def on_host(self, host: str) -> list[Agent]:
        return self.loop(lambda agents: [agent for agent in agents if agent.host == host])


def _apply(table: MutableMapping[str, Agent], changes: Changes) -> None:
    for key, agent in changes.items():
        if agent is None:
            table.pop(key, None)
        else:
            table[key] = agent


class Unsafe(Strategy):
    def __init__(self, agents: list[Agent]) -> None:
        self.table = {agent.id: agent for agent in agents}

    def loop(self, body: Body[T]) -> T:
        return body(self.table.values())

    def get(self, agent_id: str) -> Agent | None:
        return self.table.get(agent_id)

    def apply(self, changes: Changes) -> None:
        _apply(self.table, changes)


class Copy(Unsafe):
    def loop(self, body: Body[T]) -> T:
        return body(copy.copy(self.table).values())


class PoliteCopy(Copy):
    """Offers the GIL once a millisecond: the control for how much of a low lag is politeness."""

    _offer_at = 0.0

    def loop(self, body: Body[T]) -> T:
        if (now := time.monotonic()) >= self._offer_at:
            self._offer_at = now + 0.001
            time.sleep(0)
        return super().loop(body)


class CopyOnWrite(Unsafe):
    def __init__(self, agents: list[Agent]) -> None:
        super().__init__(agents)
        self._writing = threading.Lock()

    def apply(self, changes: Changes) -> None:
        with self._writing:
            table = self.table.copy()
            _apply(table, changes)
            self.table = table


class Locked(Unsafe):
    def __init__(self, agents: list[Agent], read: Side, write: Side) -> None:
        super().__init__(agents)
        self._read, self._write = read, write

    def loop(self, body: Body[T]) -> T:
        with self._read():
            return body(self.table.values())

    def get(self, agent_id: str) -> Agent | None:
        with self._read():
            return self.table.get(agent_id)

    def apply(self, changes: Changes) -> None:
        with self._write():
            _apply(self.table, changes)


def _mutex(agents: list[Agent]) -> Strategy:
    side = functools.partial(lockutils.lock, "agents", do_log=False)
    return Locked(agents, side, side)


def _oslo(agents: list[Agent]) -> Strategy:
    lock = lockutils.ReaderWriterLock()
    return Locked(agents, lock.read_lock, lock.write_lock)


def _readerwriterlock(agents: list[Agent]) -> Strategy:
    lock = rwlock.RWLockFair()
    return Locked(agents, lock.gen_rlock, lock.gen_wlock)


def _rwlocker(agents: list[Agent]) -> Strategy:
    lock = importlib.import_module("rwlocker.thread_rwlock").RWLockFair()
    return Locked(agents, lambda: lock.read, lambda: lock.write)


class _PthreadSide:
    def __init__(self, take: Callable[[], int], release: Callable[[], int]) -> None:
        self._take, self._release = take, release

    def __enter__(self) -> None:
        self._take()

    def __exit__(self, *_: object) -> None:
        self._release()


def _pthread(agents: list[Agent]) -> Strategy:
    """glibc's lock. It is told to prefer writers, or busy readers would starve them."""
    libc, prefer_writers = ctypes.CDLL(None), 2
    lock, options = (ctypes.c_long * 16)(), (ctypes.c_long * 16)()  # more room than either needs
    libc.pthread_rwlockattr_init(options)
    libc.pthread_rwlockattr_setkind_np(options, prefer_writers)
    libc.pthread_rwlock_init(lock, options)
    release = functools.partial(libc.pthread_rwlock_unlock, lock)
    read = _PthreadSide(functools.partial(libc.pthread_rwlock_rdlock, lock), release)
    write = _PthreadSide(functools.partial(libc.pthread_rwlock_wrlock, lock), release)
    return Locked(agents, lambda: read, lambda: write)


class Registry(Strategy):
    def __init__(self, agents: list[Agent], backend: str = "fair") -> None:
        self.registry = AgentRegistry(agents, lock=RWLock(backend, warn_after=None))

    def loop(self, body: Body[T]) -> T:
        with self.registry.read() as agents:
            return body(agents)

    def get(self, agent_id: str) -> Agent | None:
        return self.registry.get(agent_id)

    def on_host(self, host: str) -> list[Agent]:
        return self.registry.find(host=host)

    def apply(self, changes: Changes) -> None:
        with self.registry.write() as txn:
            for key, agent in changes.items():
                txn.discard(key) if agent is None else txn.put(agent)


class Versions(Registry):
    """A single lookup needs no version, so only the loops differ from `Registry`."""

    def loop(self, body: Body[T]) -> T:
        return body(self.registry.version())


class Unindexed(Strategy):
    def __init__(self, agents: list[Agent]) -> None:
        self.cache = RWCache({agent.id: agent for agent in agents}, lock=RWLock(warn_after=None))

    def loop(self, body: Body[T]) -> T:
        with self.cache.read() as view:
            return body(view.values())

    def get(self, agent_id: str) -> Agent | None:
        return self.cache.get(agent_id)

    def apply(self, changes: Changes) -> None:
        with self.cache.write() as txn:
            _apply(txn, changes)


STRATEGIES: dict[str, Callable[[list[Agent]], Strategy]] = {
    "unsafe": Unsafe,
    "copy": Copy,
    "copy-polite": PoliteCopy,
    "copy-on-write": CopyOnWrite,
    "mutex": _mutex,
    "oslo-rw": _oslo,
    "readerwriterlock": _readerwriterlock,
    "rwlocker": _rwlocker,
    "pthread": _pthread,
    "rwcache": Registry,
    "rwcache-version": Versions,
    "rwcache-no-index": Unindexed,
    "rwcache-write": functools.partial(Registry, backend="write"),
    "rwcache-read": functools.partial(Registry, backend="read"),
    "rwcache-oslo": functools.partial(Registry, backend="oslo"),
}
BACKENDS = ("rwcache", "rwcache-write", "rwcache-read", "rwcache-oslo")
COPIES = ("copy", "copy-polite", "copy-on-write")
OURS = ("rwcache", "rwcache-version")
QUICK = ("unsafe", "copy", "copy-polite", "mutex", "oslo-rw", "readerwriterlock", *OURS)
DEFAULT = (*COPIES, "readerwriterlock", *OURS)


def is_installed(name: str) -> bool:
    if name == "pthread":
        return platform.libc_ver()[0] == "glibc"
    return name != "rwlocker" or importlib.util.find_spec(name) is not None
