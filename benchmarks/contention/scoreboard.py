"""Ratios beside their targets, and how to time the two sides of one."""

import statistics
import timeit
from collections.abc import Sequence
from typing import Any, NamedTuple

from benchmarks.contention import machine, report
from benchmarks.contention.summary import number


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


def duration(seconds: float) -> str:
    scale, unit = next((s, u) for s, u in _UNITS if seconds >= s or u == "ns")
    return f"{number(seconds / scale)} {unit}"


_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))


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


def interleave(
    ours: str, theirs: str, names: dict[str, Any], rounds: int = 41
) -> list[tuple[float, float]]:
    """Time two statements in turn, for about 10 ms at a time."""
    timers = [timeit.Timer(statement, globals=names) for statement in (ours, theirs)]
    counts = [max(int(0.01 / (min(timer.repeat(3, 10)) / 10)), 1) for timer in timers]
    return [
        (timers[0].timeit(counts[0]) / counts[0], timers[1].timeit(counts[1]) / counts[1])
        for _ in range(rounds)
    ]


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
    report.table(machine.label(machine.describe()), headings, lines)
    return int(any(row.verdict == "MISSED" for row in rows))
