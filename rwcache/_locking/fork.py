"""Tells live objects that they now run in a child process."""

import functools
import itertools
import os
import types
import weakref
from collections.abc import Callable
from typing import cast

_serial = itertools.count()
_repairs: dict[int, tuple[weakref.ref[object], str]] = {}


def register(method: Callable[[], None]) -> None:
    """Call a bound method in each child, for as long as its object lives."""
    owner, serial = cast(types.MethodType, method).__self__, next(_serial)
    # A callback in C: one in Python would swallow a Ctrl-C that struck in it.
    forget = functools.partial(_repairs.pop, serial)
    _repairs[serial] = weakref.ref(owner, forget), method.__name__


def _repair_all() -> None:
    for reference, name in _repairs.copy().values():
        if (survivor := reference()) is not None:
            getattr(survivor, name)()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_repair_all)
