"""The results as tables of text, for a terminal or a page."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from benchmarks.contention.output import measures
from benchmarks.contention.results import Document, Percentiles, Result, by_workload, is_known, pick
from benchmarks.contention.sweeps import SWEEPS
from benchmarks.contention.workloads import DESCRIPTIONS
from benchmarks.shared import machine
from benchmarks.shared.text import number


class Table(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1  # how many of the columns hold words


class Text(NamedTuple):
    title: str
    paragraphs: Sequence[str]


def setting(document: Document) -> str:
    settings = document["settings"]
    text = (
        "{agents:,} agents, {readers} readers, {writers} writer(s), {rate:g} events/s from {source}"
    )
    if settings.get("start", "together") != "together":
        text += ", start {start}"
    text += "; {repeats} run(s) of {duration:g} s, seed {seed}; "
    return text.format_map(settings) + machine.label(document["machine"])


def is_wrong(result: Result) -> bool:
    return bool(result["errors"] or result["torn"])


def correctness(results: Sequence[Result]) -> Iterator[str]:
    wrong = dict.fromkeys(result["strategy"] for result in results if is_wrong(result))
    if right := dict.fromkeys(r["strategy"] for r in results if r["strategy"] not in wrong):
        yield f"No exception and no torn read was seen with {', '.join(right)}."
    if wrong:
        yield f"There were exceptions or torn reads with {', '.join(wrong)}."
    yield from dict.fromkeys(
        f"{result['strategy']} raised {message}"
        for result in results
        for sample in result["samples"]
        for message in sample["error_messages"]
    )


def _percentile(figures: Percentiles, which: Literal["p50", "p99"]) -> str:
    return number(figures[which]) if is_known(figures, which) else "-"


def _cells(result: Result) -> dict[str, str]:
    read, lag = result["read_us"], result["lag_ms"]
    return {
        "strategy": result["strategy"],
        "reads/s": number(result["reads_per_s"]),
        "spread": f"{result['spread']:.0%}",
        "CPU": f"{result['cpu_percent']:.0f}%" if "cpu_percent" in result else "",
        "read p50\n(us)": _percentile(read, "p50"),
        "read p99\n(us)": _percentile(read, "p99"),
        "lag p50\n(ms)": _percentile(lag, "p50"),
        "lag p99\n(ms)": _percentile(lag, "p99"),
        "lag max\n(ms)": number(lag["max"]),
        "late p99\n(ms)": _percentile(result["late_ms"], "p99") if "late_ms" in result else "",
        "errors": f"{result['errors']:,}",
        "torn": f"{result['torn']:,}",
        "fair": f"{result['fairness']:.2f}",
        "peak MB": f"{result['peak_mb']:.0f}",
    }


def _table(title: str, rows: Sequence[dict[str, str]], labels: int = 1) -> Table:
    filled = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    return Table(title, filled, [[row[heading] for heading in filled] for row in rows], labels)


def workloads(document: Document) -> Iterator[Table]:
    for name, results in by_workload(document["results"]).items():
        yield _table(f"{name}: {DESCRIPTIONS.get(name, '')}", [*map(_cells, results)])


def sweep(name: str, results: Sequence[Result]) -> Table:
    field = SWEEPS[name].field
    rows = [{field: str(r[field]).removesuffix(".0"), **_cells(r)} for r in results]
    return _table(f"sweep: {name}", rows, labels=2)


def changes(old: Document, new: Document) -> Iterator[Table]:
    """One table for each set of measures."""
    rows: dict[tuple[str, ...], list[list[str]]] = {}
    for now in new["results"]:
        if then := pick(old["results"], now["workload"], now["strategy"]):
            judged_by = measures.judging([then, now])
            row = [f"{now['workload']} {now['strategy']}"]
            for before, after in ((m.of(then), m.of(now)) for m in judged_by):
                change = f"{after / before - 1:+.0%}" if before else ""
                row += [number(before), number(after), change]
            spread = f"{max(then['spread'], now['spread']):.0%}"
            rows.setdefault(tuple(m.heading for m in judged_by), []).append([*row, spread])
    for names, found in rows.items():
        headings = [h for name in names for h in (f"{name}\nold", "new", "change")]
        yield Table("Change since the old run", ["case", *headings, "spread"], found)
