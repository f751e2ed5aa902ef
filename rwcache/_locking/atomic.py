"""Steps that must stay whole beside other threads and signal handlers."""

import _thread
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


def exclusively(mutex: _thread.RLock, function: Callable[[*Ts], T], *args: *Ts) -> T:
    """Not a `with` block: on 3.14, a signal handler can raise between its acquire and its body."""
    try:
        mutex.acquire()
        return function(*args)
    finally:
        try:  # noqa: SIM105 - the release is C code, and safe only as the first call
            mutex.release()
        except RuntimeError:  # the acquire was interrupted
            pass


def discard(items: list[T], item: T) -> bool:
    """Remove the item, and return whether it was there. A search beforehand would not be atomic."""
    try:
        items.remove(item)
    except ValueError:
        return False
    return True


def renewed(items: list[T]) -> list[T]:
    """Without the GIL, a fork can leave a list's own mutex locked. A loop does not take it."""
    return [item for item in iter(items)]  # noqa: C416
