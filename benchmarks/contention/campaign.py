"""Runs many cells, interleaved, and sums up their repeats."""

import contextlib
import dataclasses
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Literal, cast

from benchmarks.contention import capacity, runner, stored, transactions
from benchmarks.contention.results import (
    FORMAT,
    Document,
    Figures,
    Percentiles,
    Result,
    Sample,
    Settings,
    is_known,
    percentiles,
)
from benchmarks.contention.settings import Cell
from benchmarks.contention.sweeps import SWEEPS
from benchmarks.shared import machine
from benchmarks.shared.database import filled_sandbox
from benchmarks.shared.processes import in_fresh_process
from benchmarks.shared.text import number, progress

_LATE_MS = 20  # at p99; less is a server's ordinary jitter


def run(cells: Iterable[Cell], repeats: int) -> dict[Cell, Result]:
    """Every cell runs once before any runs again, so that a noisy spell hits all alike."""
    samples: dict[Cell, list[Sample]] = {cell: [] for cell in cells}
    with contextlib.ExitStack() as stack:
        sizes = {cell.chassis for cell in samples if cell.source == "ovsdb"}
        labs = {size: stack.enter_context(filled_sandbox(size)) for size in sizes}
        for cell in progress(list(samples) * repeats, "Runs"):
            lab = labs[cell.chassis] if cell.source == "ovsdb" else None
            if lab is not None:
                transactions.reset(lab, cell)
            samples[cell].append(in_fresh_process(runner.measure, cell, lab.sb if lab else None))
    return {cell: _sum_up(cell, found) for cell, found in samples.items()}


def _middle(samples: Sequence[Sample], key: Literal["read_us", "lag_ms", "late_ms"]) -> Percentiles:
    """The medians of the runs. If one is too short for a p99, their values are pooled instead."""
    runs = [sample[key] for sample in samples]
    highest = max(run["max"] for run in runs)
    if not all(is_known(run, "p99") for run in runs):
        raw = cast(Literal["raw_read_us", "raw_lag_ms", "raw_late_ms"], f"raw_{key}")
        pooled = percentiles([value for sample in samples for value in sample[raw]])
        return pooled | {"max": max(highest, pooled["max"])}
    return {
        "p50": median(run["p50"] for run in runs),
        "p99": median(run["p99"] for run in runs),
        "max": highest,
        "count": sum(run["count"] for run in runs),
    }


def _sum_up(cell: Cell, samples: list[Sample]) -> Result:
    rates = [sample["reads_per_s"] for sample in samples]
    figures: Figures = {
        "reads_per_s": median(rates),
        "errors": sum(sample["errors"] for sample in samples),
        "torn": sum(sample["torn"] for sample in samples),
        "read_us": _middle(samples, "read_us"),
        "lag_ms": _middle(samples, "lag_ms"),
        "fairness": median(sample["fairness"] for sample in samples),
        "peak_mb": median(sample["peak_mb"] for sample in samples),
        "cpu_percent": median(sample["cpu_percent"] for sample in samples),
        "unserved": sum(sample["unserved"] for sample in samples),
    }
    if cell.source == "ovsdb":
        figures["late_ms"] = _middle(samples, "late_ms")
    spread = (max(rates) - min(rates)) / (median(rates) or 1)
    whole = {**dataclasses.asdict(cell), **figures, "spread": spread, "samples": samples}
    return cast(Result, whole)


def missed_schedules(results: Sequence[Result]) -> Iterator[str]:
    lateness = [result["late_ms"] for result in results if "late_ms" in result]
    if late := [delays["max"] for delays in lateness if delays["p99"] > _LATE_MS]:
        yield (
            f"The server did not commit the events on schedule in {len(late)} of {len(results)} "
            f"cases (up to {number(max(late))} ms late). That delay is part of the lag "
            "shown. Lower --rate, or use a quieter machine."
        )
    if swamped := dict.fromkeys(r["strategy"] for r in results if r.get("unserved")):
        yield (
            f"The requests came too fast for {', '.join(swamped)}, so the true read latency is "
            "higher than shown. Lower --requests."
        )


def _probes(base: Cell, sizes: Sequence[int], repeats: int) -> Iterator[Result]:
    for size in sizes:
        print(f"Finding the highest rates with {size:,} agents...", file=sys.stderr)
        sized = dataclasses.replace(base, agents=size, source="memory")
        for cell, sample in in_fresh_process(capacity.search, sized, 4 + repeats):
            yield _sum_up(cell, [sample])


def document(
    base: Cell, grid: list[Cell], sweeps: Iterable[str], sizes: Sequence[int], repeats: int
) -> Document:
    """`sizes` are the numbers of agents for the verdict."""
    facts = machine.describe()
    swept = {name: SWEEPS[name].cells(base) for name in sweeps}
    cases = [*grid, *(cell for cells in swept.values() for cell in cells)]
    print(f"Measuring {len(set(cases))} case(s), {repeats} time(s) each...", file=sys.stderr)
    results = run(cases, repeats)
    measured = list(results.values())
    calibrations = [run["calibration_s"] for result in measured for run in result["samples"]]
    settings = dataclasses.asdict(base) | {"repeats": repeats}
    del settings["workload"], settings["strategy"]
    return {
        "format": FORMAT,
        "machine": facts,
        "settings": cast(Settings, settings),
        "warnings": [*machine.warnings(facts, calibrations), *missed_schedules(measured)],
        "results": [results[cell] for cell in grid],
        "sweeps": {name: [results[cell] for cell in cells] for name, cells in swept.items()},
        "probes": list(_probes(base, sizes, repeats)),
        "other_pythons": [],
    }


def under_python(python: str, flags: Sequence[str]) -> Document:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results.json")
        command = [python, "-m", "benchmarks.contention", *flags, "--json", str(path)]
        done = subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
        if done.returncode or not path.exists():
            raise ChildProcessError(f"the benchmark failed under {python}")
        return stored.load(path)
