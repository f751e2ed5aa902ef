"""Our figures as ratios to a rival's."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from benchmarks.shared import machine
from benchmarks.shared.text import duration, number, table


class Row(NamedTuple):
    work: str
    against: str
    figures: str
    result: str = ""
    spread: str = ""  # half the range of the middle half of the pairs, as a share of the result


def compare(
    work: str, against: str, pairs: Sequence[tuple[float, float]], *, delay: bool = False
) -> Row:
    """`pairs` are our time and theirs, from neighbouring runs."""
    ratios = [ours / theirs if delay else theirs / ours for ours, theirs in pairs]
    figures = " / ".join(duration(statistics.median(side)) for side in zip(*pairs, strict=True))
    middle, spread = statistics.median(ratios), ""
    if len(ratios) >= 5:
        low, _, high = statistics.quantiles(ratios)
        spread = f"+-{(high - low) / 2 / middle:.0%}"
    result = f"{number(middle)}x as {'long' if delay else 'fast'}"
    return Row(work, against, figures, result, spread)


def side_by_side(title: str, columns: Mapping[str, Sequence[Row]]) -> None:
    """Print several measurements of the same rows."""
    headings = ["work", "against"]
    for name in columns:
        headings += [f"{name}\nours / theirs".lstrip(), "ours is", ""]
    lines = [
        [rows[0].work, rows[0].against, *(cell for row in rows for cell in row[2:])]
        for rows in zip(*columns.values(), strict=True)
    ]
    table(title, headings, lines, labels=2)


def show(rows: Sequence[Row]) -> None:
    side_by_side(machine.label(machine.describe()), {"": rows})
