"""`get_or_load`, for threads and for tasks."""

from __future__ import annotations

import contextlib
import functools
import inspect
import logging
from collections.abc import Awaitable, Callable
from typing import Literal

from rwcache._cache.callables import refuse_async
from rwcache._cache.loading.circles import Caller
from rwcache._cache.loading.loads import Load, Loads, running
from rwcache._cache.store.access import Busy, Store
from rwcache._cache.store.entries import MISSING, Key, Value
from rwcache._cache.store.table import Table
from rwcache._cache.store.transaction import Transaction
from rwcache._cache.wakeups import ring, running_loop, wait_until, wait_until_async
from rwcache._locking import primitives
from rwcache._locking.atomic import discard
from rwcache._locking.raw import upgrade_error

LOG = logging.getLogger("rwcache.lock")

Loader = Callable[[Key], Value]
AsyncLoader = Callable[[Key], Awaitable[Value]]

# An interrupt, or a loop that stops, can end a load without ringing. Waiters look this often.
LOOK_EVERY = 1.0
# A caller that the loader may be waiting for loads for itself after this many seconds.
SUSPECT_AFTER = 2.0
# A task cannot queue for the lock, so it tries again after pauses that grow within these bounds.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05
# If it still has not got in after this many seconds, the callers need not wait for that.
ANSWER_AFTER = 2.0


class _Wait:
    """One caller's wait for a load."""

    def __init__(self, store: Store, load: Load, caller: Caller) -> None:
        self._load, self._caller = load, caller
        self._suspect_at = primitives.deadline_for(SUSPECT_AFTER)
        self._warn_at = primitives.deadline_for(store.lock.waiters.warn_after)

    def __enter__(self) -> _Wait:
        self._load.callers.append(self._caller)
        return self

    def __exit__(self, *exc_info: object) -> None:
        discard(self._load.callers, self._caller)

    def patience(self) -> float:
        return LOOK_EVERY / 10 if self._caller.may_hold_up_a_load else LOOK_EVERY

    def look(self) -> Literal["ended", "suspect"] | None:
        load, caller, now = self._load, self._caller, primitives.now()
        if load.has_outcome():
            return "ended"
        is_late = now >= self._suspect_at
        is_suspect = is_late and caller.holds_up(load, or_may=True)
        is_certain = caller.holds_up(load) or (is_late and caller.is_joined_by(load))
        # A load is listed twice for a caller that is loading for itself already.
        if is_certain or (is_suspect and running.get().count(load) > 1):
            raise RuntimeError(f"loading {load.key!r} needs a value whose loader waits for it")
        if now >= self._warn_at and len(load.callers) > bool(load.task) and not load.was_reported:
            load.was_reported = True
            LOG.warning("A caller is still waiting for another's load of %r", load.key)
        return "suspect" if is_suspect else None


def get_or_load(store: Store, key: Key, loader: Loader, timeout: float | None) -> Value:
    deadline, loads = primitives.deadline_for(timeout), store.writable_table().listener(Loads)
    if store.lock.is_writing():  # another thread's load could not finish while we hold the lock
        return _load(store, Load(key), loader)
    if store.lock.is_reading():
        raise upgrade_error()
    while True:
        load = _load_or_join(store, loads, Load(key), loader)
        if not load.has_outcome():
            with _Wait(store, load, Caller(blocks=True)) as wait:
                verdict = wait_until(load.bells, wait.look, deadline, wait.patience)
            if verdict is None:
                raise TimeoutError(f"another thread did not load {key!r} within {timeout:g} s")
            if verdict == "suspect":
                with _Running(load, load):
                    return refuse_async(loader(key), "loader")
        if (value := load.outcome()) is not MISSING:
            return value


class _Running:
    """Not a generator: contextlib assigns to the exception, which a frozen one refuses."""

    def __init__(self, *loads: Load) -> None:
        self._outer, self._loads = running.get(), loads

    def __enter__(self) -> None:
        running.set((*[load for load in self._outer if not load.over], *self._loads))

    def __exit__(self, *exc_info: object) -> None:
        running.set(self._outer)


def _load_or_join(store: Store, loads: Loads, mine: Load, loader: Loader) -> Load:
    try:
        if (load := loads.join(mine)) is mine:
            with _Running(mine):
                mine.value = _load(store, mine, loader)
        return load
    except Exception as error:
        mine.fail(error)
        raise
    finally:
        mine.over = True  # needs no stack, unlike the call
        loads.finish(mine)


def _load(store: Store, load: Load, loader: Loader) -> Value:
    if (value := store.get(load.key, MISSING)) is not MISSING:
        return value
    return store.change(functools.partial(_keep, load, refuse_async(loader(load.key), "loader")))


def _keep(load: Load, loaded: Value, transaction: Transaction, table: Table) -> Value:
    return loaded if load.cancelled else transaction.setdefault(table, load.key, loaded)


async def get_or_load_async(
    store: Store, key: Key, loader: AsyncLoader, timeout: float | None
) -> Value:
    import asyncio

    store.refuse_to_wait_if_holding()
    deadline = primitives.deadline_for(timeout)
    while (value := store.version().get(key, MISSING)) is MISSING:
        loads, mine = store.writable_table().listener(Loads), Load(key)
        load = _start_or_join(store, loads, mine, loader)
        try:
            with _Wait(store, load, Caller(blocks=False)) as wait:
                verdict = await wait_until_async(load.bells, wait.look, deadline, wait.patience)
        except asyncio.CancelledError:
            _stop_if_unwanted(load)
            raise
        if verdict is None:
            raise TimeoutError(f"{key!r} was not loaded within {timeout:g} s")
        if verdict == "suspect":
            with _Running(load, load):
                return await _call_async(loader, key)
        if (value := load.outcome()) is not MISSING:
            break
        if mine.task is not None and not mine.cancelled:
            mine.task.result()  # the loader itself raised what is no Exception
    return value


def _start_or_join(store: Store, loads: Loads, mine: Load, loader: AsyncLoader) -> Load:
    loop = running_loop()
    try:
        if (load := loads.join(mine)) is mine:
            # A task of its own, so that it outlives a caller who is cancelled.
            mine.task = loop.create_task(_load_async(store, mine, loader), name="rwcache-load")
            mine.task.add_done_callback(functools.partial(loads.finish, mine))
        return load
    except BaseException:
        mine.over = mine.cancelled = True
        loads.finish(mine)
        raise


def _call_async(loader: AsyncLoader, key: Key) -> Awaitable[Value]:
    if not inspect.isawaitable(result := loader(key)):
        raise TypeError("the loader must be async: get_or_load takes a plain function")
    return result


async def _load_async(store: Store, load: Load, loader: AsyncLoader) -> None:
    try:
        with _Running(load):
            if (value := store.version().get(load.key, MISSING)) is MISSING:
                value = await _keep_async(store, load, await _call_async(loader, load.key))
        load.value = value
    except Exception as error:
        load.fail(error)


async def _keep_async(store: Store, load: Load, loaded: Value) -> Value:
    import asyncio

    pause, answer_at = _FIRST_PAUSE, primitives.deadline_for(ANSWER_AFTER)
    warn_at = primitives.deadline_for(store.lock.waiters.warn_after)
    while not load.cancelled:
        with contextlib.suppress(Busy):
            return store.change(functools.partial(_keep, load, loaded), wait=False)
        if (stored := store.version().get(load.key, MISSING)) is not MISSING:
            return stored
        if primitives.now() >= answer_at:
            load.value = loaded
            ring(load.bells)
        if primitives.now() >= warn_at and not load.was_reported:
            load.was_reported = True
            LOG.warning("A load of %r is waiting for the lock: %s", load.key, store.lock.describe())
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
    return loaded


def _stop_if_unwanted(load: Load) -> None:
    if load.task is not None and not load.bells and not load.has_outcome():
        load.cancelled = True
        load.task.get_loop().call_soon_threadsafe(load.task.cancel)
