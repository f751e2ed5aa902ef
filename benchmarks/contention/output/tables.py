"""The results as tables of text, for a terminal or a page."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.contention.output import measures
from benchmarks.contention.output.measures import READS, Measure, ratio
from benchmarks.contention.results import Document, Result, by_workload, pick
from benchmarks.contention.strategies import COPIES, OURS
from benchmarks.contention.sweeps import SWEEPS
from benchmarks.contention.workloads import DESCRIPTIONS
from benchmarks.shared import machine
from benchmarks.shared.text import number, times

KEY = (
    "* best in its row, or within 15% of it.  ! exceptions or torn reads.",
    "Lag is how long a change takes to show. 2x is twice the reads/s of copy.",
    "api is a service at a normal load. In the other rows the readers never pause.",
    "A polite copy lets other threads have the GIL once a millisecond.",
)
_ROADS = {"rwcache": "rwcache\nlock", "rwcache-version": "rwcache\nversion"}


class Table(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1  # how many of the columns hold words


def setting(document: Document) -> str:
    settings = document["settings"]
    text = (
        "{agents:,} agents, {readers} readers, {writers} writer(s), {rate:g} events/s from {source}"
    )
    if settings.get("start", "together") != "together":
        text += ", start {start}"
    text += "; medians of {repeats} run(s) of {duration:g} s, seed {seed}; "
    return text.format_map(settings) + machine.label(document["machine"])


def answer(document: Document) -> Table | None:
    """Lock or copy? None, unless the run has one of each."""
    results = document["results"]
    present = {result["strategy"] for result in results}
    if present.isdisjoint(COPIES) or present.isdisjoint(OURS):
        return None
    names = [name for name in (*COPIES, *OURS) if name in present]
    rows = []
    for workload in by_workload(results):
        group = [pick(results, workload, name) for name in names]
        copy = pick(results, workload, "copy")
        for position, measure in enumerate(measures.for_workload(workload)):
            cells = [_judged(measure, result, group, copy) if result else "" for result in group]
            rows.append(["" if position else workload, measure.heading, *cells])
    headings = [_ROADS.get(name, name.replace("-", "-\n", 1)) for name in names]
    return Table("Lock or copy?", ["", "", *headings], rows, labels=2)


def _judged(
    measure: Measure, result: Result, group: Sequence[Result | None], copy: Result | None
) -> str:
    text = number(measure.of(result))
    if measure is READS and copy and result is not copy:
        text = times(ratio(measure.of(result), measure.of(copy)))
    if is_wrong(result):
        return f"!{text}"
    beaten = any(other and not is_wrong(other) and measure.beats(other, result) for other in group)
    return text if beaten else f"*{text}"


def is_wrong(result: Result) -> bool:
    return bool(result["errors"] or result["torn"])


def _cells(result: Result) -> dict[str, str]:
    read, lag = result["read_us"], result["lag_ms"]
    return {
        "strategy": result["strategy"],
        "reads/s": number(result["reads_per_s"]),
        "spread": f"{result['spread']:.0%}",
        "CPU": f"{result['cpu_percent']:.0f}%" if "cpu_percent" in result else "",
        "read p50\n(us)": number(read["p50"]),
        "read p99\n(us)": number(read["p99"]),
        "lag p50\n(ms)": number(lag["p50"]),
        "lag p99\n(ms)": number(lag["p99"]),
        "lag max\n(ms)": number(lag["max"]),
        "late p99\n(ms)": number(result["late_ms"]["p99"]) if "late_ms" in result else "",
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
    rows: dict[tuple[Measure, ...], list[list[str]]] = {}
    for now in new["results"]:
        if then := pick(old["results"], now["workload"], now["strategy"]):
            judged_by = measures.for_workload(now["workload"])
            row = [f"{now['workload']} {now['strategy']}"]
            for before, after in ((m.of(then), m.of(now)) for m in judged_by):
                change = f"{after / before - 1:+.0%}" if before else ""
                row += [number(before), number(after), change]
            spread = f"{max(then['spread'], now['spread']):.0%}"
            rows.setdefault(judged_by, []).append([*row, spread])
    for judged_by, found in rows.items():
        headings = [h for m in judged_by for h in (f"{m.heading}\nold", "new", "change")]
        yield Table("Change since the old run", ["case", *headings, "spread"], found)
