"""Ratios beside their targets."""

import statistics
from collections.abc import Sequence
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
    return Row(work, against, figures, statistics.median(ratios), target, at_most)


def show(rows: Sequence[Row]) -> int:
    """Print the rows, and return an exit status: 1 if a target was missed."""
    lines = [
        [
            row.work,
            row.against,
            row.figures,
            "" if row.value is None else number(row.value) + row.unit,
            f"{'<=' if row.at_most else '>='} {number(row.target)}{row.unit}" if row.target else "",
            row.verdict,
        ]
        for row in rows
    ]
    headings = ("work", "against", "ours / theirs", "result", "target", "")
    table(machine.label(machine.describe()), headings, lines)
    return int(any(row.verdict == "MISSED" for row in rows))
