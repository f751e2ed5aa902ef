"""The cache calls users' functions on plain threads, where nothing would await their results."""

import inspect
from typing import TypeVar

T = TypeVar("T")


def refuse_async(result: T, role: str) -> T:
    if inspect.iscoroutine(result):
        result.close()
    elif not inspect.isasyncgen(result):
        return result
    raise TypeError(f"the {role} is async, and nothing would await it")
