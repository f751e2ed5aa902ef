"""Measures memory."""

import gc
import sys
import threading
import tracemalloc
import types
from collections.abc import Callable
from uuid import UUID

from rwcache.ovn import Row


def peak_bytes(function: Callable[..., object], *arguments: object) -> int:
    tracemalloc.start()
    function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def deep_size(root: object) -> int:
    """The bytes of all that `root` refers to, short of code, threads, rows and their ids."""
    foreign = (type, types.ModuleType, types.FunctionType, threading.Thread, Row, UUID)
    seen, size, todo = {id(root)}, 0, [root]
    while todo:
        item = todo.pop()
        size += sys.getsizeof(item)
        # The collector does not list a dict's keys if they are all text.
        for child in (*gc.get_referents(item), *(item if type(item) is dict else ())):
            if id(child) not in seen and not isinstance(child, foreign):
                seen.add(id(child))
                todo.append(child)
    return size
