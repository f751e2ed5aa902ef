"""Tells live objects that they now run in a child process."""

import itertools
import os
import weakref
from typing import Protocol


class Survivor(Protocol):
    def _after_fork(self) -> None: ...


_serial = itertools.count()
_survivors: weakref.WeakValueDictionary[int, Survivor] = weakref.WeakValueDictionary()


def register(survivor: Survivor) -> None:
    """Objects are told in order of registration, so a lock mends before what it guards."""
    _survivors[next(_serial)] = survivor


def _tell_survivors() -> None:
    for survivor in list(_survivors.values()):
        survivor._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_tell_survivors)
