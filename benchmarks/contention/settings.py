"""What one measurement is made of."""

import dataclasses
import sys

MOST_AGENTS = 1_000_000
MOST_THREADS = 256
MOST_EVENTS = 2_000_000
STARTS = ("together", "writers-first", "quiet", "stall")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cell:
    """One strategy under one workload. Times are in seconds.

    `rate` is events a second, and `requests` is reads a second in the workload `api`.
    """

    workload: str = "scan"
    strategy: str = "rwcache"
    source: str = "memory"
    agents: int = 10_000
    readers: int = 4
    writers: int = 1
    rate: float = 1000.0
    duration: float = 0.35
    seed: int = 1
    switch_interval: float = dataclasses.field(default_factory=sys.getswitchinterval)
    requests: float = 500.0
    start: str = "together"

    @property
    def warm_up(self) -> float:
        return min(self.duration / 5, 0.25)

    @property
    def readers_begin(self) -> float:
        return self.warm_up / 2 if self.start == "writers-first" else 0.0

    @property
    def writers_begin(self) -> float:
        return self.warm_up if self.start in ("quiet", "stall") else 0.0

    @property
    def chassis(self) -> int:
        """Each chassis has two agents."""
        return max(self.agents // 2, 1)
