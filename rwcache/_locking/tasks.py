"""What else shares the calling thread: greenlets, and the tasks of asyncio and trio.

None of them is imported here. One that is missing, half imported or shutting down runs nothing.
"""

import sys
from typing import Any, Final

_MODULES: Final[dict[str, Any]] = sys.modules


def current_task() -> object:
    """The greenlet or task that is running, or None for the thread's own code."""
    try:
        greenlet = _MODULES.get("greenlet")
        if greenlet is not None and (green := greenlet.getcurrent()).parent is not None:
            return green
    except (AttributeError, RuntimeError):
        pass
    return loop_task()


def loop_task() -> object:
    """The running task, or its event loop between tasks. None on a thread without a loop."""
    try:
        trio = _MODULES.get("trio")
        if trio is not None and trio.lowlevel.in_trio_task():
            return trio.lowlevel.current_task()
    except AttributeError:
        pass
    try:
        asyncio = _MODULES.get("asyncio")
        if asyncio is not None and (loop := asyncio._get_running_loop()) is not None:
            return asyncio.current_task(loop) or loop
    except AttributeError:
        pass
    return None
