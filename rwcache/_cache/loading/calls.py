"""`get_or_load`, for threads and for tasks."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable

from rwcache._cache.callables import refuse_async
from rwcache._cache.loading.loads import Load, Loads, running
from rwcache._cache.loading.waits import Wait
from rwcache._cache.store.access import Store
from rwcache._cache.store.entries import MISSING, Key, Value
from rwcache._cache.store.table import Table
from rwcache._cache.store.transaction import Transaction
from rwcache._cache.wakeups import running_loop, wait_until, wait_until_async
from rwcache._locking import primitives
from rwcache._locking.raw import upgrade_error

Loader = Callable[[Key], Value]
AsyncLoader = Callable[[Key], Awaitable[Value]]


def get_or_load(store: Store, key: Key, loader: Loader, timeout: float | None) -> Value:
    deadline, loads = primitives.deadline_for(timeout), store.writable_table().listener(Loads)
    if store.lock.is_writing():  # another thread's load could not finish while we hold the lock
        return _load(store, Load(key), loader)
    if store.lock.is_reading():
        raise upgrade_error()
    while True:
        load = _load_or_join(store, loads, mine := Load(key), loader)
        if not load.is_over():
            with Wait(load, mine, store.lock.waiters.warn_after, blocks=True) as wait:
                verdict = wait_until(wait.bells, wait.look, deadline, wait.patience)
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
    """A load that is over hears of no deletes, so its value may be stale."""
    return (
        loaded if load.cancelled or load.over else transaction.setdefault(table, load.key, loaded)
    )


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
            with Wait(load, mine, store.lock.waiters.warn_after, blocks=False) as wait:
                verdict = await wait_until_async(wait.bells, wait.look, deadline, wait.patience)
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
    import asyncio

    load.task = asyncio.current_task()  # an eager task runs before its maker has it
    try:
        with _Running(load):
            if (value := store.version().get(load.key, MISSING)) is MISSING:
                keep = functools.partial(_keep, load, await _call_async(loader, load.key))
                value = await store.table.listener(Loads).writes.change(store, keep)
        load.value = value
    except Exception as error:
        load.fail(error)


def _stop_if_unwanted(load: Load) -> None:
    if load.task is not None and not load.callers and not load.is_over():
        load.cancelled = True
        load.task.get_loop().call_soon_threadsafe(load.task.cancel)
