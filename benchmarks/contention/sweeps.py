"""Runs of full scans in which one setting varies."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from benchmarks.contention.settings import Cell
from benchmarks.contention.strategies import BACKENDS, DEFAULT, OURS


class Sweep(NamedTuple):
    field: Literal["agents", "readers", "rate", "switch_interval", "workload"]
    values: Sequence[float | str]
    strategies: Sequence[str]

    def cells(self, base: Cell) -> list[Cell]:
        scans = (replace(base, workload="scan", strategy=name) for name in self.strategies)
        return [
            replace(cell, **{self.field: value})  # type: ignore[arg-type]
            for cell in scans
            for value in self.values
        ]


SWEEPS = {
    "agents": Sweep("agents", (100, 1000, 10_000, 100_000), DEFAULT),
    "readers": Sweep("readers", (1, 2, 4, 8, 16), DEFAULT),
    "rate": Sweep("rate", (10, 100, 1000, 10_000), DEFAULT),
    "switch-interval": Sweep("switch_interval", (0.0002, 0.001, 0.005, 0.02), DEFAULT),
    "backends": Sweep("workload", ("scan", "slow-scan"), BACKENDS),
    "causes": Sweep("workload", ("scan",), ("copy", "copy-polite", "rwcache-no-index", *OURS)),
}
