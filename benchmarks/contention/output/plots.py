"""The results as matplotlib figures. Bars are linear, and delays are dots on a log scale."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from benchmarks.contention.capacity import ROADS
from benchmarks.contention.output import measures, verdict
from benchmarks.contention.output.measures import READS, Measure
from benchmarks.contention.output.tables import is_wrong
from benchmarks.contention.results import Document, Result, by_workload
from benchmarks.contention.strategies import DEFAULT
from benchmarks.contention.sweeps import SWEEPS
from benchmarks.contention.workloads import API
from benchmarks.shared.text import short
from rwcache._terminal import printable

_OURS, _OTHERS, _WRONG = "#0b6bcb", "#8793a1", "#d9822b"
_FLOOR = 0.001  # a log scale has no zero
_LONGEST_LABEL = 24

Panel = tuple[str, Measure, Sequence[Result]]  # its title, what it shows, and of whom


def _label(text: str) -> str:
    """Names come from a file, and matplotlib reads text between dollar signs as a formula."""
    return printable(text)[:_LONGEST_LABEL].replace("$", r"\$")


def _extent(result: Result, measure: Measure) -> tuple[float, float, float]:
    """The lowest repeat, the result, and the highest repeat."""
    runs = filter(measure.is_known, result["samples"])
    values = [max(measure.of(each), _FLOOR) for each in (result, *runs)]
    return min(values), values[0], max(values)


def _colour(result: Result) -> str:
    if is_wrong(result):
        return _WRONG
    return _OURS if result["strategy"].startswith("rwcache") else _OTHERS


def main(document: Document) -> Figure:
    """The verdict if the run has one, and otherwise the overview of the chief rivals."""
    probes = document.get("probes", [])
    sizes = {size: best for size, best in verdict.borne(probes).items() if best}
    if not sizes:
        rivals = [result for result in document["results"] if result["strategy"] in DEFAULT]
        return overview(rivals or document["results"])
    groups = {f"{size:,} agents": list(best.values()) for size, best in sizes.items()}
    figure = _figure(_rows(groups, verdict.TITLE, "At that rate: "), ROADS)
    for axes, (size, best) in zip(figure.subfigs[0].axes, sizes.items(), strict=True):
        for line, road in enumerate(ROADS):
            if road not in best:
                _note(axes, verdict.rate(probes, size, road), 0, line)
    return figure


def sweep(name: str, results: Sequence[Result]) -> Figure:
    field = SWEEPS[name].field
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(f"{field} {result[field]}", []).append(result)
    names = list(dict.fromkeys(result["strategy"] for result in results))
    return _figure(_rows(groups, "reads/s, more is better", ""), names)


def _rows(groups: dict[str, list[Result]], title: str, prefix: str) -> dict[str, list[Panel]]:
    """A row of reads under this title, and one of lags, each with a panel for each group."""
    lags = measures.delay("lag_ms", [result for group in groups.values() for result in group])
    titles = {title: READS} | {f"{prefix}{lag.heading}, less is better": lag for lag in lags}
    return {
        title: [(name, measure, group) for name, group in groups.items()]
        for title, measure in titles.items()
    }


def overview(results: Sequence[Result]) -> Figure:
    """A line for each strategy, and a panel for each workload and measure."""
    names = list(dict.fromkeys(result["strategy"] for result in results))
    busy = by_workload(results)
    rows: dict[str, list[Panel]] = {}
    if api := busy.pop(API, None):
        title = "An API server, with requests on a schedule (less is better)"
        rows[title] = [(measure.heading, measure, api) for measure in measures.judging(api)]
    if busy:
        rows |= _rows(busy, "Busy readers: reads/s, more is better", "Busy readers: ")
    return _figure(rows, names)


def _figure(rows: dict[str, list[Panel]], names: Sequence[str]) -> Figure:
    height = len(rows) * (0.95 + 0.18 * len(names)) + 0.3
    figure = Figure(figsize=(10, height), layout="constrained")
    parts = figure.subfigures(len(rows), squeeze=False)[:, 0]
    for part, (title, panels) in zip(parts, rows.items(), strict=True):
        _row(part, title, panels, names)
    figure.supxlabel(_key(rows), fontsize=9, color="#52606d")
    return figure


def _key(rows: dict[str, list[Panel]]) -> str:
    marks = [(m, result) for panels in rows.values() for _, m, group in panels for result in group]
    is_drawn = {
        "Each panel of bars has its own scale.": any(not m.logarithmic for m, _ in marks),
        "Dots are on a log scale.": any(m.logarithmic for m, _ in marks),
        "Thin lines span repeats.": any(_has_line(result, m) for m, result in marks),
        "Orange: exceptions or torn reads.": any(is_wrong(result) for _, result in marks),
    }
    return " ".join(sentence for sentence, drawn in is_drawn.items() if drawn)


def _has_line(result: Result, measure: Measure) -> bool:
    return sum(map(measure.is_known, result["samples"])) > 1


def _row(part: SubFigure, title: str, panels: Sequence[Panel], names: Sequence[str]) -> None:
    part.suptitle(title, x=0.005, ha="left", fontsize=11, fontweight="bold")
    row = part.subplots(1, len(panels), squeeze=False, sharey=True)[0]
    delays = [v for _, m, group in panels if m.logarithmic for r in group for v in _extent(r, m)]
    for axes, (name, measure, group) in zip(row, panels, strict=True):
        axes.set_title(_label(name), loc="left", fontsize=10)
        for result in group:
            _mark(axes, names.index(result["strategy"]), result, measure)
        if measure.logarithmic:
            _log_scale(axes, min(delays), max(delays))
        else:
            axes.set(xticks=[], xlim=(0, 1.35 * max(_extent(r, measure)[2] for r in group)))
        axes.tick_params(labelsize=9, length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.spines["left"].set_color("#cbd2d9")
    row[0].set_yticks(range(len(names)), map(_label, names))
    row[0].set_ylim(len(names) - 0.4, -0.6)


def _mark(axes: Axes, line: int, result: Result, measure: Measure) -> None:
    low, middle, high = _extent(result, measure)
    if measure.logarithmic:
        axes.plot(middle, line, "o", color=_colour(result), markersize=6)
    else:
        axes.barh(line, middle, color=_colour(result), height=0.72)
    if _has_line(result, measure):
        axes.plot([low, high], [line, line], color="#1f2933", linewidth=0.7)
    _note(axes, short(measure.of(result)), high, line)


def _note(axes: Axes, text: str, after: float, line: int) -> None:
    axes.annotate(text, (after, line), (5, 0), textcoords="offset points", va="center", fontsize=8)


def _log_scale(axes: Axes, low: float, high: float) -> None:
    """The same for all the panels of a row, with room for a figure on the right."""
    axes.set(xscale="log", xlim=(low / 2, high * max((high / low) ** 0.3, 5)))
    axes.xaxis.set_major_locator(LogLocator(numticks=8))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.grid(axis="x", color="#e4e7eb")
    axes.set_axisbelow(True)
