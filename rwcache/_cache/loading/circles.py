"""Whether waiting for a load would close a circle, because its loader waits for the caller.

A plain loader waits for whatever runs above it on its own thread, and for a thread or an executor's
job that it joins. An async loader waits for a task or a job if the callbacks of that one lead to
its own task. Those circles are certain. A loader may also be waiting for any other work that it has
started, such as on an Event, but nothing shows that. Then a circle is only suspected.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from rwcache._cache.loading.loads import Load, running
from rwcache._locking import primitives
from rwcache._locking.tasks import loop_task

_JOINS = ("Thread.join", "Future.result")


class Caller:
    """A thread or task that is about to wait for a load. A thread's wait `blocks` its loop."""

    def __init__(self, blocks: bool) -> None:
        self._thread, self._started_by = threading.get_ident(), running.get()
        self._futures = [future for future in (loop_task(), _executor_job()) if _is_future(future)]
        asyncio: Any = sys.modules.get("asyncio")
        if blocks and asyncio is not None:
            with contextlib.suppress(RuntimeError):  # no loop runs here
                self._futures += asyncio.all_tasks()

    @property
    def may_hold_up_a_load(self) -> bool:
        return bool(self._started_by or self._futures)

    def holds_up(self, load: Load, *, or_may: bool = False) -> bool:
        """Whether the load cannot end before this caller's wait does."""
        seen: set[Load] = set()
        callers = [self]
        while callers:
            for held in callers.pop()._waiting_loads(or_may):
                if held not in seen and not held.has_outcome():
                    seen.add(held)
                    callers += held.callers.copy()
        return load in seen

    def is_joined_by(self, load: Load) -> bool:
        """Whether a plain loader is in `join()` or `result()` for the calling thread or its job."""
        # Without the GIL, it is not safe to look at the frames of a running thread.
        frame = sys._current_frames().get(load.thread) if primitives.has_gil() else None
        while frame is not None and frame.f_code.co_qualname not in _JOINS:
            frame = frame.f_back
        joined = frame and frame.f_locals.get("self")
        return any(joined is mine for mine in (threading.current_thread(), *self._futures))

    def _waiting_loads(self, or_may: bool) -> Iterator[Load]:
        for load in self._started_by:
            if or_may or (load.task is None and load.thread == self._thread):
                yield load
        futures, seen = self._futures.copy(), set(self._futures)
        while futures:
            for waiting in _waiting_for(futures.pop()):
                if isinstance(waiting, Load):
                    yield waiting
                elif _is_future(waiting) and waiting not in seen:
                    seen.add(waiting)
                    futures.append(waiting)


def _is_future(thing: object) -> bool:
    return hasattr(type(thing), "add_done_callback")


def _executor_job() -> object:
    """The future of the ThreadPoolExecutor's job that this thread is running, if any."""
    frame: types.FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_qualname != "_WorkItem.run":
        frame = frame.f_back
    return frame and getattr(frame.f_locals.get("self"), "future", None)


def _waiting_for(future: Any) -> Iterator[object]:
    """What a future's callbacks refer to. Before 3.14, asyncio has no public way to ask that."""
    callbacks = [pair[0] for pair in getattr(future, "_callbacks", None) or ()]
    for callback in callbacks + getattr(future, "_done_callbacks", []):
        things = [getattr(callback, "__self__", None)]
        if isinstance(callback, functools.partial):
            things += callback.args
        for cell in getattr(callback, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # it is empty
                things.append(cell.cell_contents)
        for thing in things:
            is_group = type(thing).__name__ == "TaskGroup"
            yield getattr(thing, "_on_completed_fut", None) if is_group else thing
