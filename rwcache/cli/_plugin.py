"""The convention that Nagios, Icinga and their kin expect of a check."""

import enum
import os
import threading
import time
from collections.abc import Sequence
from typing import Self

from rwcache._terminal import printable

_RESERVE = 3.0  # of a time limit, for Python to start and for us to end


class Severity(enum.IntEnum):
    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


def report(
    severity: Severity, summary: str, performance: Sequence[str] = (), details: Sequence[str] = ()
) -> int:
    """Print the one line and any details below it, and return the exit status."""
    data = f" | {' '.join(performance)}" if performance else ""
    line = f"OVN AGENTS {severity.name} - {_inert(summary)}{data}"
    print(line, *map(_inert, details), sep="\n", flush=True)
    return int(severity)


def _inert(text: str) -> str:
    return printable(text).replace("|", r"\x7c")  # a bar would start the performance data


class TimeLimit:
    """For the whole check, which its monitoring system would otherwise kill without a verdict.

    Each step is given what is `left()`, so that it can name its own cause. A step that overruns
    all the same, such as a name lookup, ends the process.
    """

    def __init__(self, seconds: float) -> None:
        self.overrun = Severity.UNKNOWN  # what it means if the time runs out now
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds - min(_RESERVE, seconds / 4)
        self._timer = threading.Timer(seconds - min(_RESERVE, seconds / 4) / 2, self._give_up)

    def left(self) -> float:
        return max(round(self._deadline - time.monotonic(), 1), 0.1)

    def __enter__(self) -> Self:
        self._timer.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._timer.cancel()
        self._timer.join()

    def _give_up(self) -> None:
        os._exit(report(self.overrun, f"no verdict within {self._seconds:g} s"))
