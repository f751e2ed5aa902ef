"""`wait_for`: waiting for a committed state that satisfies a predicate."""

from collections.abc import Callable
from typing import Generic, TypeVar

from rwcache._cache.callables import refuse_async
from rwcache._cache.store.access import Tables
from rwcache._cache.store.versions import Version
from rwcache._cache.wakeups import wait_until, wait_until_async
from rwcache._cache.watching.watchers import Keys, Watcher
from rwcache._locking import primitives

T = TypeVar("T")


class Condition(Generic[T]):
    """The predicate is asked after commits on `keys`, and at least `ask_every` so many seconds."""

    def __init__(
        self,
        source: Tables,
        predicate: Callable[[list[Version]], T | None],
        timeout: float | None,
        ask_every: float,
        keys: Keys = None,
    ) -> None:
        primitives.check_timeout(timeout)
        source.refuse_to_wait_if_holding()
        self._source, self._predicate, self._timeout = source, predicate, timeout
        self._deadline = primitives.deadline_for(timeout)
        self._patience = lambda: ask_every
        self._watcher = Watcher(source.tables, keys)

    def wait(self) -> T:
        def look() -> T | None:
            left = max(self._deadline - primitives.now(), 0.0)
            return self._ask(lambda: self._source.present_versions(left))

        try:
            self._watcher.start()
            result = wait_until(self._watcher.bells, look, self._deadline, self._patience)
        finally:
            self._watcher.stop()
        return self._in_time(result)

    async def wait_async(self) -> T:
        def look() -> T | None:
            return self._ask(self._source.versions)

        bells = self._watcher.bells
        try:
            self._watcher.start()
            result = await wait_until_async(bells, look, self._deadline, self._patience)
        finally:
            self._watcher.stop()
        return self._in_time(result)

    def _ask(self, versions: Callable[[], list[Version]]) -> T | None:
        ending = self._watcher.ending()  # first, so that the last commit is not missed
        result = refuse_async(self._predicate(versions()), "predicate")
        if not result and ending is not None:
            raise ending
        return result

    def _in_time(self, result: T | None) -> T:
        if result is None:
            raise TimeoutError(f"the condition did not come true within {self._timeout:g} s")
        return result
