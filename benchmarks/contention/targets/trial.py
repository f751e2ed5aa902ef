"""What every group is told: how long to measure for, and on which form."""

from typing import NamedTuple


class Trial(NamedTuple):
    repeats: int = 3  # each group multiplies this by what its noise calls for
    duration: float = 0.5  # seconds, of one contended run
    form: str = "accelerated"
    baseline: str = ""  # the folder of another checkout
