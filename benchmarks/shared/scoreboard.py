"""Ratios beside their targets."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from benchmarks.shared import machine
from benchmarks.shared.text import duration, number, table


class Row(NamedTuple):
    """`value` must reach `target`, or with `at_most` stay within it. None: not measured."""

    work: str
    against: str
    figures: str
    value: float | None
    target: float | None
    at_most: bool = False
    unit: str = "x"
    spread: float | None = None  # half the range of the middle half of the pairs, over `value`

    @property
    def verdict(self) -> str:
        if self.value is None:
            return "skipped"
        if self.target is None:
            return ""
        met = self.value <= self.target if self.at_most else self.value >= self.target
        return "met" if met else "MISSED"


def compare(
    work: str,
    against: str,
    pairs: Sequence[tuple[float, float]],
    target: float | None,
    *,
    at_most: bool = False,
) -> Row:
    """`pairs` are our time and theirs, from neighbouring runs. `at_most` bounds ours / theirs."""
    ratios = [ours / theirs if at_most else theirs / ours for ours, theirs in pairs]
    figures = " / ".join(duration(statistics.median(side)) for side in zip(*pairs, strict=True))
    middle, spread = statistics.median(ratios), None
    if len(ratios) >= 5:
        low, _, high = statistics.quantiles(ratios)
        spread = (high - low) / 2 / middle
    return Row(work, against, figures, middle, target, at_most, spread=spread)


def _cells(row: Row) -> list[str]:
    sign = "<=" if row.at_most else ">="
    return [
        row.figures,
        "" if row.value is None else number(row.value) + row.unit,
        "" if row.spread is None else f"+-{row.spread:.0%}",
        "" if row.target is None else f"{sign} {number(row.target)}{row.unit}",
        row.verdict,
    ]


def side_by_side(title: str, columns: Mapping[str, Sequence[Row]]) -> int:
    """Print several measurements of the same rows, and return how many targets were missed."""
    headings = ["work", "against"]
    for name in columns:
        headings += [f"{name}\nours / theirs".lstrip(), "result", "", "target", ""]
    lines = [
        [rows[0].work, rows[0].against, *(cell for row in rows for cell in _cells(row))]
        for rows in zip(*columns.values(), strict=True)
    ]
    table(title, headings, lines, labels=2)
    return sum(row.verdict == "MISSED" for rows in columns.values() for row in rows)


def show(rows: Sequence[Row]) -> int:
    """Print the rows, and return an exit status: 1 if a target was missed."""
    return int(side_by_side(machine.label(machine.describe()), {"": rows}) > 0)
