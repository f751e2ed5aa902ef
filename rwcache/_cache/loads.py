"""One load for each key, however many threads miss it."""

import threading
from collections.abc import Callable
from typing import Any

from rwcache._cache.store import MISSING
from rwcache._locking import fork


class _Load:
    """The loading thread holds `running`, so that its end is one uninterruptible call."""

    def __init__(self) -> None:
        self.running = threading.RLock()
        self.thread = threading.get_ident()
        self.over = False
        self.value: Any = MISSING
        self.error: Exception | None = None


# What each thread waits for. Shared by all caches, because a loader may use another cache.
_awaited: dict[int, _Load] = {}


class Loads:
    def __init__(self) -> None:
        self._loads: dict[Any, _Load] = {}
        fork.register(self._after_fork)

    def share(self, key: Any, load: Callable[[], Any]) -> Any:
        """Return `load()`, or the outcome of the call that another thread has under way."""
        while True:
            mine = _Load()
            with mine.running:
                try:
                    leader = self._loads.setdefault(key, mine)
                    stale = leader.over  # an interrupt can keep a load from retiring itself
                    if leader is mine:
                        mine.value = load()
                        return mine.value
                except Exception as error:
                    mine.error = error
                    raise
                finally:
                    mine.over = True
                    self._retire(key, mine)
            _wait_for(leader, key)
            self._retire(key, leader)
            if stale:
                continue
            if leader.error is not None:
                raise leader.error
            if leader.value is not MISSING:
                return leader.value
            # Its thread was interrupted, so somebody else must load.

    def _retire(self, key: Any, load: _Load) -> None:
        with load.running:
            if self._loads.get(key) is load:
                del self._loads[key]

    def _after_fork(self) -> None:
        me = threading.get_ident()
        self._loads = {key: load for key, load in self._loads.items() if load.thread == me}
        _awaited.clear()


def _wait_for(load: _Load, key: Any) -> None:
    me = threading.get_ident()
    try:
        _awaited[me] = load
        if _leads_to(me, load):
            raise RuntimeError(f"loading {key!r} needs a value whose loader waits for it")
        with load.running:
            pass
    finally:
        _awaited.pop(me, None)


def _leads_to(thread: int, load: _Load | None) -> bool:
    seen = set()
    while load is not None and not load.over and load not in seen:
        if load.thread == thread:
            return True
        seen.add(load)
        load = _awaited.get(load.thread)
    return False
