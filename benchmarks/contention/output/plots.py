"""The results as matplotlib figures."""

from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from benchmarks.contention.campaign import SWEEPS, Result
from benchmarks.contention.output.report import by_workload
from benchmarks.shared.text import number

_OURS, _OTHERS, _WRONG = "#0b6bcb", "#9aa5b1", "#d9822b"
_LINES = {"rwcache": _OURS, "copy": _WRONG, "copy-on-write": "#2f9e44"}
_MEASURES: dict[str, Callable[[Result], float]] = {
    "reads per second (more is better)": lambda result: result["reads_per_s"],
    "p99 write lag in ms (less is better)": lambda result: result["lag_ms"]["p99"],
}
_AXES = {"rate": "events per second", "switch_interval": "the GIL's switch interval in seconds"}
_TICKS = FuncFormatter(lambda value, _: f"{value:,.10g}")


def _range(result: Result, measure: Callable[[Result], float]) -> tuple[float, float]:
    values = [measure(sample) for sample in result["samples"]]
    return max(measure(result) - min(values), 0), max(max(values) - measure(result), 0)


def _colour(result: Result) -> str:
    if result["errors"] or result["torn"]:
        return _WRONG
    return _OURS if result["strategy"].startswith("rwcache") else _OTHERS


def bars(results: Sequence[Result]) -> Figure:
    """A row for each workload. The axes are linear, so that length means what it seems to."""
    groups = by_workload(results)
    height = sum(0.55 + 0.22 * len(group) for group in groups.values()) + 0.4
    figure = Figure(figsize=(10, height), layout="constrained")
    grid: Any = figure.subplots(len(groups), 2, squeeze=False, sharey="row")
    for row, (workload, group) in zip(grid, groups.items(), strict=True):
        for axes, (label, measure) in zip(row, _MEASURES.items(), strict=True):
            values = [measure(result) for result in group]
            drawn = axes.barh(
                [result["strategy"] for result in group],
                values,
                xerr=list(zip(*(_range(result, measure) for result in group), strict=True)),
                color=[_colour(result) for result in group],
                error_kw={"linewidth": 0.8},
            )
            axes.bar_label(drawn, [number(value) for value in values], padding=3, fontsize=8)
            axes.set_title(f"{workload}: {label}", loc="left", fontsize=10)
            axes.margins(x=0.15)
            axes.set_xticks([])
            axes.tick_params(labelsize=9, length=0)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        row[0].invert_yaxis()
    figure.supxlabel(
        "Orange: exceptions or torn reads. Whiskers: the range of the repeats.", fontsize=9
    )
    return figure


def sweep(name: str, results: Sequence[Result]) -> Figure:
    field = SWEEPS[name][0]
    if field == "workload":
        return bars(results)
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    row: Any = figure.subplots(1, 2)
    for axes, (label, measure) in zip(row, _MEASURES.items(), strict=True):
        for strategy in dict.fromkeys(result["strategy"] for result in results):
            line = [result for result in results if result["strategy"] == strategy]
            axes.errorbar(
                [result[field] for result in line],
                [measure(result) for result in line],
                list(zip(*(_range(result, measure) for result in line), strict=True)),
                label=strategy,
                color=_LINES.get(strategy, _OTHERS),
                marker="o",
                markersize=4,
                elinewidth=0.8,
            )
        axes.set(xscale="log", yscale="log", xlabel=_AXES.get(field, field))
        axes.set_title(label, loc="left", fontsize=10)
        axes.set_xticks(sorted({result[field] for result in results}))
        low, high = axes.get_ylim()
        if high < 10 * low:  # too short a span for powers of ten
            axes.set(yscale="linear", ylim=(0, high))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(_TICKS)
            axis.set_minor_formatter(NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
    row[1].legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
