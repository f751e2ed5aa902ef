"""Numbers and tables for a terminal."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

from rwcache._terminal import printable

T = TypeVar("T")

_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))
_WIDE_ENOUGH = 1000


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def short(value: float) -> str:
    if value >= 1e6:
        return f"{number(value / 1e6)}M"
    return f"{number(value / 1e3)}k" if value >= 1e4 else number(value)


def duration(seconds: float) -> str:
    scale, unit = next((s, u) for s, u in _UNITS if seconds >= s or u == "ns")
    return f"{number(seconds / scale)} {unit}"


def megabytes(size: float) -> str:
    return f"{number(size / 1e6)} MB"


def say(text: str) -> None:
    print(printable(text))


def progress(steps: Sequence[T], title: str) -> Iterable[T]:
    """A bar on a terminal. It is drawn only between the steps, so it takes no CPU from them."""
    console = Console(stderr=True)
    hidden = not console.is_terminal
    return track(steps, title, console=console, auto_refresh=False, transient=True, disable=hidden)


def table(
    title: str, headings: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1
) -> None:
    """The first `labels` columns are aligned left, and the rest right."""
    grid = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    for position, heading in enumerate(headings):
        grid.add_column(heading, justify="left" if position < labels else "right", no_wrap=True)
    for row in rows:
        grid.add_row(*map(printable, row))
    say("")
    say(title)
    # A narrow terminal wraps a line; rich would cut digits off.
    Console(markup=False, emoji=False, highlight=False, width=_WIDE_ENOUGH).print(grid)
