"""The loads that are under way: one for each key, however many threads and tasks miss it."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import threading
import types
from typing import TYPE_CHECKING, Any

from rwcache._cache.loading.task_writes import TaskWrites
from rwcache._cache.store.entries import MISSING, Key, Value
from rwcache._cache.store.log import EVERY_KEY, Edit
from rwcache._cache.wakeups import ring
from rwcache._locking import fork, primitives
from rwcache._locking.atomic import exclusively

if TYPE_CHECKING:
    import asyncio

# The loads, of any cache, whose loaders are running here or started the work that is.
running: contextvars.ContextVar[tuple[Load, ...]] = contextvars.ContextVar("loads", default=())


class Load:
    def __init__(self, key: Key) -> None:
        self.key = key
        self.thread = threading.get_ident()
        self.task: asyncio.Task[None] | None = None  # runs an async loader
        self.value: Value = MISSING
        self.error: Exception | None = None
        self.traceback: types.TracebackType | None = None  # the loader's frames, and no caller's
        self.over = False  # with neither value nor error, it was interrupted
        self.cancelled = False  # its key was invalidated, so its value must not be stored
        self.was_reported = False  # as slow
        self.callers: dict[Any, None] = {}  # the waits for it; see waits.py
        self.lookouts: dict[object, list[Any]] = {}  # the same, by their event loop
        self.started: dict[Any, None] = {}  # the waits of its loader, and of what that started
        self.retiring = primitives.new_mutex()

    def is_over(self) -> bool:
        """A loop that does not run may never run again, so nobody waits for its task."""
        return self.over or (self.task is not None and not self.task.get_loop().is_running())

    def fail(self, error: Exception) -> None:
        self.traceback, self.error = error.__traceback__, error

    def outcome(self) -> Value:
        """MISSING means that the load was interrupted, and somebody else must load."""
        if self.error is not None:
            raise _own_copy(self.error).with_traceback(self.traceback)
        return self.value


class Loads:
    """A table's listener."""

    def __init__(self) -> None:
        self.by_key: dict[Key, Load] = {}
        self.writes = TaskWrites()
        fork.register(self._after_fork)

    def join(self, mine: Load) -> Load:
        """Return the load of that key which is under way. If there is none, `mine` now is."""
        while (load := self.by_key.setdefault(mine.key, mine)) is not mine:
            if not (load.is_over() or load.cancelled):
                break
            load.cancelled = True  # it would not hear of a delete any more
            self._retire(load)
        return load

    def finish(self, load: Load, _task: object = None) -> None:
        load.over = True
        self._retire(load)
        ring([bell for wait in load.callers.copy() for bell in wait.bells.copy()])

    def prepare(self, edit: Edit) -> None:
        """A delete keeps the load of its key from being stored or joined."""
        if edit.new is None and self.by_key:
            key = edit.key
            for load in self.by_key.copy().values() if key is EVERY_KEY else [self.by_key.get(key)]:
                if load is not None:
                    load.cancelled = True

    def committed(self, *_: object) -> None:
        pass

    def _retire(self, load: Load) -> None:
        def remove() -> None:
            if self.by_key.get(load.key) is load:
                del self.by_key[load.key]

        exclusively(load.retiring, remove)  # or a second thread might remove the next

    def _after_fork(self) -> None:
        me = threading.get_ident()
        mine = (load for load in self.by_key.values() if load.thread == me and load.task is None)
        self.by_key = {load.key: load for load in mine}
        self.writes = TaskWrites()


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
