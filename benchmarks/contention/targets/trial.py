"""What every group of targets is told: how long to measure for, and on which form."""

from typing import NamedTuple


class Trial(NamedTuple):
    repeats: int = 3  # each group multiplies this by what its noise calls for
    duration: float = 0.5  # seconds, of one contended run
    form: str = "accelerated"

    def goal(self, accelerated: float, pure: float | None = None) -> float | None:
        """A target that only the accelerator must meet is still measured in pure Python."""
        return accelerated if self.form == "accelerated" else pure
