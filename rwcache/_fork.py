"""Tells live objects that they now run in a child process."""

import functools
import itertools
import os
import weakref
from typing import Protocol


class Survivor(Protocol):
    def _after_fork(self) -> None: ...


_serial = itertools.count()
_survivors: dict[int, weakref.ref[Survivor]] = {}


def register(survivor: Survivor) -> None:
    """Objects are told in order of registration, so a lock mends before what it guards."""
    serial = next(_serial)
    # A callback in C: one in Python would swallow a Ctrl-C that struck in it.
    _survivors[serial] = weakref.ref(survivor, functools.partial(_survivors.pop, serial))


def _tell_survivors() -> None:
    for reference in _survivors.copy().values():
        if (survivor := reference()) is not None:
            survivor._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_tell_survivors)
