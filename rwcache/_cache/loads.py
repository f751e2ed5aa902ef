"""One load for each key, however many threads miss it."""

import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar, cast

from rwcache._cache.table import MISSING, Missing
from rwcache._locking import fork, primitives

K = TypeVar("K")
V = TypeVar("V")


class Load:
    """The loading thread holds `running`, so that its end is one uninterruptible call."""

    def __init__(self) -> None:
        self.running = primitives.new_owned_latch()
        self.retiring = primitives.new_mutex()
        self.thread = threading.get_ident()
        self.over = False
        self.cancelled = False  # its key was invalidated, so its value must not be stored
        self.error: Exception | None = None


class _LoadOf(Load, Generic[V]):
    value: V | Missing = MISSING


# What each thread waits for. Shared by all caches, because a loader may use another cache.
_awaited: dict[int, Load] = {}


class Loads(Generic[K, V]):
    def __init__(self) -> None:
        self._loads: dict[K, _LoadOf[V]] = {}
        fork.register(self._after_fork)

    def share(self, key: K, load: Callable[[Load], V], timeout: float | None) -> V:
        """Return what `load` does, or the outcome of the call that another thread has under way."""
        deadline = primitives.deadline_for(timeout)
        while True:
            mine: _LoadOf[V] = _LoadOf()
            leader, stale = primitives.exclusively(mine.running, self._lead, key, mine, load)
            if leader is mine:
                return cast("V", mine.value)
            if stale:  # an interrupt can keep a load from retiring itself
                self._retire(key, leader)
                continue
            if not _wait_for(leader, key, deadline):
                raise TimeoutError(f"another thread did not load {key!r} within {timeout:g} s")
            if leader.error is not None:
                raise leader.error
            if leader.value is not MISSING:
                return leader.value
            # Its thread was interrupted, so somebody else must load.

    def _lead(self, key: K, mine: _LoadOf[V], load: Callable[[Load], V]) -> tuple[_LoadOf[V], bool]:
        """Load, unless another thread does. Return whose load counts, and whether it is stale."""
        try:
            leader = self._loads.setdefault(key, mine)
            if leader is mine:
                mine.value = load(mine)
            return leader, leader.over or leader.cancelled
        except Exception as error:
            mine.error = error
            raise
        finally:
            mine.over = True
            self._retire(key, mine)

    def cancel(self, keys: Iterable[K] | None) -> None:
        """Keep the loads of these keys, or of all, from being stored or joined."""
        if self._loads:
            for load in self._loads.copy().values() if keys is None else map(self._loads.get, keys):
                if load is not None:
                    load.cancelled = True

    def _retire(self, key: K, load: _LoadOf[V]) -> None:
        def remove() -> None:
            if self._loads.get(key) is load:
                del self._loads[key]

        primitives.exclusively(load.retiring, remove)  # or a second thread might remove the next

    def _after_fork(self) -> None:
        me = threading.get_ident()
        self._loads = {key: load for key, load in self._loads.items() if load.thread == me}
        _awaited.clear()


def _wait_for(load: Load, key: object, deadline: float) -> bool:
    me = threading.get_ident()
    try:
        _awaited[me] = load
        if _leads_to(me, load):
            raise RuntimeError(f"loading {key!r} needs a value whose loader waits for it")
        _pass_through(load.running, deadline)
    finally:
        _awaited.pop(me, None)
    return load.over


def _pass_through(latch: primitives.Latch, deadline: float) -> None:
    try:
        latch.acquire(True, primitives.timeout_for(deadline - primitives.now()))
    finally:
        try:  # noqa: SIM105 - the release must be the first call
            latch.release()
        except RuntimeError:  # we did not get it
            pass


def _leads_to(thread: int, load: Load | None) -> bool:
    seen = set()
    while load is not None and not load.over and load not in seen:
        if load.thread == thread:
            return True
        seen.add(load)
        load = _awaited.get(load.thread)
    return False
