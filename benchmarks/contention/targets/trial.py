"""What every group of targets is told: how long to measure for, and on which form."""

import sys
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.timing import interleave

QUICK_MUTEX = sys.version_info >= (3, 12)  # `with threading.Lock()` is much quicker after 3.11


class Trial(NamedTuple):
    repeats: int = 3  # each group multiplies this by what its noise calls for
    duration: float = 0.5  # seconds, of one contended run
    form: str = "accelerated"

    def goal(self, accelerated: float, pure: float | None = None) -> float | None:
        """A target that only the compiled form must meet is still measured in pure Python."""
        return accelerated if self.form == "accelerated" else pure

    def timer(self, **names: object) -> Callable[..., Row]:
        """Return a function that makes a row from two statements, which may use these names."""

        def row(
            work: str, rival: str, ours: str, theirs: str, target: float, at_most: bool = False
        ) -> Row:
            pairs = interleave(ours, theirs, names, 13 * self.repeats)
            return compare(work, rival, pairs, target, at_most=at_most)

        return row
