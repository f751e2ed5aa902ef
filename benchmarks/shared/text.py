"""Numbers and tables for a terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from rwcache._terminal import printable

_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))
_WIDE_ENOUGH = 130


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(value: float) -> str:
    return f"{number(value)}x" if value >= 10 else f"{value:.2g}x"


def duration(seconds: float) -> str:
    scale, unit = next((s, u) for s, u in _UNITS if seconds >= s or u == "ns")
    return f"{number(seconds / scale)} {unit}"


def say(text: str) -> None:
    print(printable(text))


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    for position, heading in enumerate(headings):
        wrapped = heading.replace(" (", "\n(").replace("fairness", "fair")
        grid.add_column(wrapped, justify="right" if position else "left", no_wrap=True)
    for row in rows:
        grid.add_row(*map(printable, row))
    say("")
    say(title)
    # A narrow terminal wraps a line; rich would cut digits off.
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = max(console.width, _WIDE_ENOUGH)
    console.print(grid)
