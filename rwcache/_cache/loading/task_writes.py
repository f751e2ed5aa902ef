"""A task's write. If the lock is taken, a thread queues for it in the task's place.

The loop's executor will not do: all its threads may be waiting for this very write.
"""

import collections
import threading
from concurrent.futures import Future
from typing import Any

from rwcache._cache.store.access import Busy, Store
from rwcache._cache.store.sources import Step
from rwcache._locking import primitives
from rwcache._locking.blocks import Entrance, Protected
from rwcache._locking.guards import Guard


class TaskWrites:
    """One table's. The writes that gather during one wait share one thread, and one turn."""

    def __init__(self) -> None:
        self._writes: collections.deque[tuple[Step[Any], Future[Any]]] = collections.deque()
        self._thread_waits = primitives.new_latch()

    async def change(self, store: Store, step: Step[Any]) -> Any:
        """The step may still be taken after its task has been cancelled."""
        import asyncio

        try:
            return store.change(step, wait=False)
        except Busy:
            future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        self._writes.append((step, future))
        if self._thread_waits.acquire(blocking=False):
            try:
                threading.Thread(None, self._write_all, "rwcache", [store], daemon=True).start()
            except RuntimeError:
                self._thread_waits.release()
                raise
        return await asyncio.wrap_future(future)

    def _write_all(self, store: Store) -> None:
        results = {}
        with Guard[None](Entrance(store.lock, Protected(), True)):
            self._thread_waits.release()
            for step, future in [self._writes.popleft() for _ in range(len(self._writes))]:
                try:
                    results[future] = store.change(step)
                except StopIteration as error:  # which no task can be given
                    future.set_exception(RuntimeError(f"storing a value raised {error!r}"))
                except BaseException as error:
                    future.set_exception(error)
        for future, result in results.items():  # waking a loop gives away the GIL
            future.set_result(result)
