"""What else shares the calling thread: greenlets, and the tasks of asyncio and trio.

None of them is imported here. One that is missing, half imported or shutting down runs nothing.
"""

import sys
from typing import Any, Final

_MODULES: Final[dict[str, Any]] = sys.modules
_running_loop: Final[list[Any]] = []  # asyncio's function, which costs more to find than to call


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
        if (loop := asyncio_loop()) is not None:
            return _MODULES["asyncio"].current_task(loop) or loop
    except (AttributeError, KeyError):
        pass
    return None


def asyncio_loop() -> object:
    """The event loop that is running on this thread, or None."""
    if not _running_loop:
        if "asyncio" not in _MODULES or not hasattr(_MODULES["asyncio"], "_get_running_loop"):
            return None
        _running_loop.append(_MODULES["asyncio"]._get_running_loop)
    loop: object = _running_loop[0]()
    return loop
