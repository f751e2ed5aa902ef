"""`wait_for`: waiting for a version that satisfies a predicate."""

import math
from collections.abc import Callable
from typing import TypeVar

from rwcache._cache.callables import refuse_async
from rwcache._cache.store import Store
from rwcache._cache.versions import Version
from rwcache._cache.wakeups import wait_until, wait_until_async
from rwcache._locking import primitives

T = TypeVar("T")

Predicate = Callable[[Version], T | None]


def wait_for(
    store: Store,
    predicate: Predicate[T],
    timeout: float | None,
    ask_every: float = math.inf,
) -> T:
    deadline = _deadline(store, timeout)

    def look() -> T | None:
        version = store.read_locked(store.present, max(deadline - primitives.now(), 0.0))
        return refuse_async(predicate(version), "predicate")

    bells = store.audience.commit_bells()
    return _in_time(wait_until(bells, look, deadline, lambda: ask_every), timeout)


async def wait_for_async(
    store: Store,
    predicate: Predicate[T],
    timeout: float | None,
    ask_every: float = math.inf,
) -> T:
    deadline = _deadline(store, timeout)

    def look() -> T | None:
        return refuse_async(predicate(store.committed()), "predicate")

    bells = store.audience.commit_bells()
    return _in_time(await wait_until_async(bells, look, deadline, lambda: ask_every), timeout)


def _deadline(store: Store, timeout: float | None) -> float:
    primitives.check_timeout(timeout)
    store.refuse_to_wait_if_holding()
    return primitives.deadline_for(timeout)


def _in_time(result: T | None, timeout: float | None) -> T:
    if result is None:
        raise TimeoutError(f"the condition did not come true within {timeout:g} s")
    return result
