"""The results as tables in a terminal."""

from collections.abc import Sequence

from benchmarks.contention.campaign import SWEEPS, Document, Result, pick
from benchmarks.contention.output import summary
from benchmarks.contention.workloads import DESCRIPTIONS
from benchmarks.shared import machine
from benchmarks.shared.text import number, say, table

HEADINGS = (
    "strategy",
    "reads/s",
    "spread",
    "read p50 (us)",
    "read p99 (us)",
    "lag p50 (ms)",
    "lag p99 (ms)",
    "lag max (ms)",
    "errors",
    "torn",
    "fairness",
    "peak MB",
)


def cells(result: Result) -> list[str]:
    return [
        result["strategy"],
        number(result["reads_per_s"]),
        f"{result['spread']:.0%}",
        *(number(result["read_us"][p]) for p in ("p50", "p99")),
        *(number(result["lag_ms"][p]) for p in ("p50", "p99", "max")),
        f"{result['errors']:,}",
        f"{result['torn']:,}",
        f"{result['fairness']:.2f}",
        f"{result['peak_mb']:.0f}",
    ]


def setting(document: Document) -> str:
    return (
        "{agents:,} agents, {readers} readers, {writers} writer(s), {rate:g} events/s from "
        "{source}; medians of {repeats} run(s) of {duration:g} s, seed {seed}; "
    ).format_map(document["settings"]) + machine.label(document["machine"])


def by_workload(results: Sequence[Result]) -> dict[str, list[Result]]:
    names = dict.fromkeys(result["workload"] for result in results)
    return {name: [r for r in results if r["workload"] == name] for name in names}


def sweep_table(name: str, results: Sequence[Result]) -> tuple[list[str], list[list[str]]]:
    field = SWEEPS[name][0]
    rows = [[str(result[field]).removesuffix(".0"), *cells(result)] for result in results]
    return [field, *HEADINGS], rows


def show(document: Document) -> None:
    say(setting(document))
    for workload, results in by_workload(document["results"]).items():
        table(f"{workload}: {DESCRIPTIONS.get(workload, '')}", HEADINGS, map(cells, results))
    for name, results in document["sweeps"].items():
        table(f"sweep: {name}", *sweep_table(name, results))
    messages = {
        f"{result['strategy']} raised {message}": None
        for result in document["results"]
        for sample in result["samples"]
        for message in sample["error_messages"]
    }
    parts = {"Exceptions": list(messages), **summary.sections(document)}
    for title, sentences in {**parts, "Warning": document["warnings"]}.items():
        if sentences:
            say("")
            say(title)
            for sentence in sentences:
                say(f"  {sentence}")
    for other in document["other_pythons"]:
        say("")
        show(other)


def compare(old: Document, new: Document) -> None:
    rows = []
    for now in new["results"]:
        if then := pick(old["results"], now["workload"], now["strategy"]):
            row = [f"{now['workload']} {now['strategy']}"]
            for before, after in (
                (then["reads_per_s"], now["reads_per_s"]),
                (then["lag_ms"]["p99"], now["lag_ms"]["p99"]),
            ):
                row += [
                    number(before),
                    number(after),
                    f"{after / before - 1:+.0%}" if before else "",
                ]
            rows.append([*row, f"{max(then.get('spread', 0), now['spread']):.0%}"])
    headings = ("case", "reads/s (old)", "reads/s (new)", "change", "lag p99 (old)")
    table("Change since the old run", (*headings, "lag p99 (new)", "change", "spread"), rows)
    if not rows:
        say("The runs have no case in common.")
    differing = [k for k, v in new["settings"].items() if old.get("settings", {}).get(k) != v]
    if machine.label(old["machine"]) != machine.label(new["machine"]):
        differing.append("machine")
    if differing:
        say(f"Warning: the runs differ in {', '.join(differing)}.")
