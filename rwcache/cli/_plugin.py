"""The convention that Nagios, Icinga and their kin expect of a check."""

import enum
from collections.abc import Sequence

from rwcache._terminal import printable


class State(enum.IntEnum):
    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


def report(state: State, summary: str, performance: Sequence[str] = ()) -> int:
    """Print the one line, and return the exit status."""
    text = printable(summary).replace("|", r"\x7c")  # a bar would start the performance data
    data = f" | {' '.join(performance)}" if performance else ""
    print(f"OVN AGENTS {state.name} - {text}{data}")
    return int(state)
