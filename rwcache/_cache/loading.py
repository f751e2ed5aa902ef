"""`get_or_load`, for threads and for tasks."""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from rwcache._cache.callables import refuse_async
from rwcache._cache.loads import Load, running
from rwcache._cache.store import Busy, Store
from rwcache._cache.transaction import Transaction
from rwcache._cache.values import MISSING, Missing
from rwcache._cache.wakeups import ring, wait_until, wait_until_async
from rwcache._locking import primitives
from rwcache._locking.raw import upgrade_error

K = TypeVar("K")
V = TypeVar("V")

# An interrupt, or a loop that is closed, can end a load without ringing. Waiters look this often.
LOOK_EVERY = 1.0
# A task cannot queue for the lock, so it tries again after pauses that grow within these bounds.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05
# If it still has not got in after this many seconds, the callers need not wait for that.
ANSWER_AFTER = 2.0


def get_or_load(store: Store, key: K, loader: Callable[[K], V], timeout: float | None) -> V:
    deadline = primitives.deadline_for(timeout)
    if store.lock.is_writing():  # another thread's load could not finish while we hold the lock
        return _load(store, Load(key), loader)
    if store.lock.is_reading():
        raise upgrade_error()
    while True:
        load = _load_or_join(store, Load(key), loader)
        with load.needed():
            if any(each.thread == threading.get_ident() for each in load.waits_for()):
                raise _circle(key)
            if not wait_until(load.bells, load.has_outcome, deadline, lambda: LOOK_EVERY):
                raise TimeoutError(f"another thread did not load {key!r} within {timeout:g} s")
        if (value := _outcome(load)) is not MISSING:
            return value


def _load_or_join(store: Store, mine: Load[K, V], loader: Callable[[K], V]) -> Load[K, V]:
    outer = running.get()
    try:
        if (load := store.loads.join(mine)) is mine:
            with mine.needed():
                running.set(mine)
                mine.value = _load(store, mine, loader)
        return load
    except Exception as error:
        mine.fail(error)
        raise
    finally:
        mine.over = True  # needs no stack, unlike the calls
        running.set(outer)
        store.loads.finish(mine)


def _load(store: Store, load: Load[K, V], loader: Callable[[K], V]) -> V:
    value: V | Missing = store.get(load.key, MISSING)
    if value is not MISSING:
        return value
    return store.change(_keep, load, refuse_async(loader(load.key), "loader"), True)


def _keep(transaction: Transaction, load: Load[K, V], loaded: V) -> V:
    return loaded if load.cancelled else transaction.setdefault(load.key, loaded)


async def get_or_load_async(
    store: Store, key: K, loader: Callable[[K], Awaitable[V]], timeout: float | None
) -> V:
    import asyncio

    store.refuse_to_wait_if_holding()
    deadline = primitives.deadline_for(timeout)
    while (value := store.committed().get(key, MISSING)) is MISSING:
        loop, mine = asyncio.get_running_loop(), Load[K, V](key)
        if (load := store.loads.join(mine)) is mine:
            # A task of its own, so that it outlives a caller who is cancelled.
            mine.task = loop.create_task(_load_async(store, mine, loader), name="rwcache-load")
            mine.task.add_done_callback(lambda _, load=mine: store.loads.finish(load))  # type: ignore[misc]
        try:
            with load.needed() as caller:
                if caller in load.waits_for():
                    raise _circle(key)
                look = load.has_outcome
                if not await wait_until_async(load.bells, look, deadline, lambda: LOOK_EVERY):
                    raise TimeoutError(f"{key!r} was not loaded within {timeout:g} s")
        except asyncio.CancelledError:
            _stop_if_unwanted(load)
            raise
        if (value := _outcome(load)) is not MISSING:
            break
        if mine.task is not None and not mine.cancelled:
            mine.task.result()  # the loader itself raised what is no Exception
    return cast("V", value)


async def _load_async(store: Store, load: Load[K, V], loader: Callable[[K], Awaitable[V]]) -> None:
    running.set(load)
    try:
        value = store.committed().get(load.key, MISSING)
        if value is MISSING:
            if not inspect.isawaitable(result := loader(load.key)):
                raise TypeError("the loader must be async: get_or_load takes a plain function")
            value = await _keep_async(store, load, await result)
        load.value = value
    except Exception as error:
        load.fail(error)


async def _keep_async(store: Store, load: Load[K, V], loaded: V) -> V:
    import asyncio

    pause, answer_at = _FIRST_PAUSE, primitives.deadline_for(ANSWER_AFTER)
    while not load.cancelled:
        with contextlib.suppress(Busy):
            return store.change(_keep, load, loaded, False)
        stored: V | Missing = store.committed().get(load.key, MISSING)
        if stored is not MISSING:
            return stored
        if primitives.now() >= answer_at:
            load.value = loaded
            ring(load.bells)
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
    return loaded


def _stop_if_unwanted(load: Load[K, V]) -> None:
    if load.task is not None and not load.bells and not load.has_outcome():
        load.cancelled = True
        load.task.get_loop().call_soon_threadsafe(load.task.cancel)


def _circle(key: object) -> RuntimeError:
    return RuntimeError(f"loading {key!r} needs a value whose loader waits for it")


def _outcome(load: Load[K, V]) -> V | Missing:
    """Without a value or an error the load was interrupted, and somebody else must load."""
    if load.error is not None:
        raise _own_copy(load.error).with_traceback(load.traceback)
    return load.value


def _own_copy(error: Exception) -> Exception:
    """An exception collects the frames that it passes, so each caller needs one of its own.

    `copy.copy` would call the class, whose arguments are often not its `args`.
    """
    kind = type(error)
    builtin: Any = next(each for each in kind.__mro__ if each.__module__ == "builtins")
    arguments = builtin.__reduce__(error)[1]
    try:
        copy: Exception = builtin.__new__(kind, *arguments)
        builtin.__init__(copy, *arguments)
    except TypeError:  # an extension's class, which only that extension can make
        return error
    vars(copy).update(vars(error))
    members = inspect.getmembers_static(kind, inspect.ismemberdescriptor)
    for name in ("args", "__cause__", "__context__", *dict(members)):
        with contextlib.suppress(AttributeError):  # it is unset or read-only
            if (value := getattr(error, name)) is not None:  # OSError would print a None
                object.__setattr__(copy, name, value)
    if hasattr(error, "__notes__"):
        vars(copy)["__notes__"] = list(error.__notes__)
    return copy
