"""Pairs of statements that one thread times against each other."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks.contention.targets.trial import Trial
from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.timing import interleave, timer


class Case(NamedTuple):
    work: str
    against: str
    ours: str
    theirs: str | None  # None: the rival is not installed


Names = dict[str, object]  # the globals of the statements
Cases = Callable[[], tuple[Names, list[Case]]]


def measure(prepare: Cases, trial: Trial) -> Iterator[Row]:
    names, cases = prepare()
    for work, against, ours, theirs in cases:
        if theirs is None:
            yield Row(work, against, "not installed")
        else:
            pairs = interleave(timer(ours, names), timer(theirs, names), 13 * trial.repeats)
            yield compare(work, against, pairs)
