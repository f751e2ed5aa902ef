"""Numbers and tables for a terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from rwcache._terminal import printable

_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))
_WIDE_ENOUGH = 1000


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(value: float) -> str:
    return f"{number(value)}x" if value >= 10 else f"{value:.2g}x"


def duration(seconds: float) -> str:
    scale, unit = next((s, u) for s, u in _UNITS if seconds >= s or u == "ns")
    return f"{number(seconds / scale)} {unit}"


def say(text: str) -> None:
    print(printable(text))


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
