"""What differs once eventlet has turned threads into green ones."""

import contextlib
import threading
import time
import types
from typing import Any


def is_patched() -> bool:
    return not isinstance(threading.get_ident, types.BuiltinFunctionType)


def new_rlock() -> Any:
    return _GreenRLock() if is_patched() else threading.RLock()


class _GreenRLock:
    """An RLock whose state changes in one step.

    eventlet's takes several, and a signal handler that locks between them waits for itself.
    """

    def __init__(self) -> None:
        self._holds: list[int] = []  # the owner, once for each level
        self._tickets: list[Any] = []

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        me = threading.get_ident()
        deadline = None if timeout < 0 else time.monotonic() + timeout
        while self._holds and self._holds[0] != me:
            left = -1 if deadline is None else max(deadline - time.monotonic(), 0)
            if not blocking or left == 0:
                return False
            ticket = threading.Lock()
            ticket.acquire()
            try:
                self._tickets.append(ticket)
                ticket.acquire(True, left)
            finally:
                self._tickets.remove(ticket)
        self._holds.append(me)
        return True

    def release(self, *exc_info: object) -> None:
        if not self._is_owned():
            raise RuntimeError("cannot release un-acquired lock")
        del self._holds[-1]
        for ticket in () if self._holds else self._tickets:
            with contextlib.suppress(RuntimeError):  # already woken
                ticket.release()

    __enter__ = acquire
    __exit__ = release

    def _is_owned(self) -> bool:
        return self._holds[:1] == [threading.get_ident()]

    def _at_fork_reinit(self) -> None:
        self._holds.clear()

    def __repr__(self) -> str:
        return f"<{'locked' if self._holds else 'unlocked'} green RLock>"
