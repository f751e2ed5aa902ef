"""Runs many cells, interleaved, and sums up their repeats as the JSON document."""

import contextlib
import dataclasses
import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from benchmarks.contention import runner, sources, strategies
from benchmarks.contention.settings import Cell
from benchmarks.shared import machine
from benchmarks.shared.database import filled_sandbox
from benchmarks.shared.processes import in_fresh_process

FORMAT = 1

Result = dict[str, Any]
Document = dict[str, Any]

_RIVALS = ("copy", "copy-on-write", "readerwriterlock", "rwcache")
# For each sweep: the field that varies, its values, and who takes part. All are full scans.
SWEEPS: dict[str, tuple[str, Sequence[Any], Sequence[str]]] = {
    "agents": ("agents", (100, 1000, 10_000, 100_000), _RIVALS),
    "readers": ("readers", (1, 2, 4, 8, 16), _RIVALS),
    "rate": ("rate", (10, 100, 1000, 10_000), _RIVALS),
    "switch-interval": ("switch_interval", (0.0002, 0.001, 0.005, 0.02), _RIVALS),
    "backends": ("workload", ("scan", "slow-scan"), strategies.BACKENDS),
    "causes": ("workload", ("scan",), ("copy", "copy-polite", "rwcache-no-index", "rwcache")),
}


def sweep_cells(base: Cell, name: str) -> list[Cell]:
    field, values, names = SWEEPS[name]
    cells = (dataclasses.replace(base, workload="scan", strategy=strategy) for strategy in names)
    return [dataclasses.replace(cell, **{field: value}) for cell in cells for value in values]


def run(cells: Iterable[Cell], repeats: int) -> dict[Cell, Result]:
    """Every cell runs once before any runs again, so that a noisy spell hits all alike."""
    samples: dict[Cell, list[runner.Sample]] = {cell: [] for cell in cells}
    with contextlib.ExitStack() as stack:
        sizes = {cell.chassis for cell in samples if cell.source == "ovsdb"}
        labs = {size: stack.enter_context(filled_sandbox(size)) for size in sizes}
        # Drawn only between measurements, so that it takes no CPU from them.
        console = Console(stderr=True)
        bar = Progress(console=console, auto_refresh=False, disable=not console.is_terminal)
        task = stack.enter_context(bar).add_task("", total=len(samples) * repeats)
        for cell in list(samples) * repeats:
            bar.update(task, description=f"{cell.workload:11} {cell.strategy:16}", refresh=True)
            lab = labs[cell.chassis] if cell.source == "ovsdb" else None
            if lab is not None:
                sources.reset(lab, cell)
            samples[cell].append(in_fresh_process(runner.measure, cell, lab.sb if lab else None))
            bar.advance(task)
    return {cell: _sum_up(cell, found) for cell, found in samples.items()}


def _sum_up(cell: Cell, samples: list[runner.Sample]) -> Result:
    def median(name: str) -> float:
        return float(statistics.median(sample[name] for sample in samples))

    def percentiles(name: str) -> dict[str, float]:
        middle = {p: statistics.median(s[name][p] for s in samples) for p in ("p50", "p99")}
        return middle | {"max": max(sample[name]["max"] for sample in samples)}

    rates = [sample["reads_per_s"] for sample in samples]
    return dataclasses.asdict(cell) | {
        "reads_per_s": median("reads_per_s"),
        "spread": (max(rates) - min(rates)) / (median("reads_per_s") or 1),
        "errors": sum(sample["errors"] for sample in samples),
        "torn": sum(sample["torn"] for sample in samples),
        "read_us": percentiles("read_us"),
        "lag_ms": percentiles("lag_ms"),
        "fairness": median("fairness"),
        "peak_mb": median("peak_mb"),
        "samples": samples,
    }


def document(base: Cell, grid: list[Cell], sweeps: Iterable[str], repeats: int) -> Document:
    facts = machine.describe()
    swept = {name: sweep_cells(base, name) for name in sweeps}
    results = run([*grid, *(cell for cells in swept.values() for cell in cells)], repeats)
    calibrations = [s["calibration_s"] for result in results.values() for s in result["samples"]]
    settings = dataclasses.asdict(base) | {"repeats": repeats}
    del settings["workload"], settings["strategy"]
    return {
        "format": FORMAT,
        "machine": facts,
        "settings": settings,
        "warnings": machine.warnings(facts, calibrations),
        "results": [results[cell] for cell in grid],
        "sweeps": {name: [results[cell] for cell in cells] for name, cells in swept.items()},
        "other_pythons": [],
    }


def under_python(python: str, flags: Sequence[str]) -> Document:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results.json")
        command = [python, "-m", "benchmarks.contention", *flags, "--json", str(path)]
        if (
            subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode
            or not path.exists()
        ):
            raise ChildProcessError(f"the benchmark failed under {python}")
        return load(path)


def load(path: Path) -> Document:
    try:
        found: Document = json.loads(path.read_bytes())  # bytes: any UTF, with or without a BOM
        if not isinstance(found, dict):
            raise ValueError("it is not a JSON object")
        if found["format"] > FORMAT:
            raise ValueError(f"it has format {found['format']}, and this version reads {FORMAT}")
        machine.label(found["machine"])
        for result in found["results"]:
            float(result["reads_per_s"] + result["lag_ms"]["p99"])
            str(result["workload"] + result["strategy"] + result["source"])
    except (ValueError, KeyError, TypeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot use {path} as benchmark results: {reason}") from None
    return found


def pick(results: Iterable[Result], workload: str, strategy: str) -> Result | None:
    return next(
        (r for r in results if (r["workload"], r["strategy"]) == (workload, strategy)), None
    )
