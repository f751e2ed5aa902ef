"""What a report says, and in which order. The terminal and the page both show these parts."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping

from benchmarks.contention.output import tables, verdict
from benchmarks.contention.output.tables import Table, Text
from benchmarks.contention.results import Document
from benchmarks.shared.text import say, table

_WIDTH = 80


def parts(document: Document, details: bool) -> Iterator[Table | Text]:
    """The answer comes first. A run that has none shows its details unasked."""
    answer = verdict.answer(document)
    yield from answer
    yield Text("", [tables.setting(document)])
    if document["warnings"]:
        yield Text("Warning", document["warnings"])
    if details or not answer:
        if probes := document.get("probes"):
            yield verdict.causes(probes)
        yield from tables.workloads(document)
        yield Text("Correctness", list(tables.correctness(document["results"])))
    for name, results in document["sweeps"].items():
        yield tables.sweep(name, results)


def show(document: Document, details: bool) -> None:
    for run in (document, *document["other_pythons"]):
        _print(parts(run, details))


def _print(found: Iterable[Table | Text]) -> None:
    for part in found:
        if isinstance(part, Table):
            table(*part)
            continue
        say("")
        for paragraph in (part.title, *part.paragraphs):
            for line in textwrap.wrap(paragraph, _WIDTH, break_on_hyphens=False):
                say(line)


def compare(old: Document, new: Document) -> None:
    _print(list(tables.changes(old, new)) or [Text("", ["The runs have no case in common."])])
    differing = [*_differing(old["settings"], new["settings"])]
    if set(_differing(old["machine"], new["machine"])) - {"load", "packages"}:
        differing.append("machine")
    if differing:
        say(f"Warning: the runs differ in {', '.join(differing)}.")


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    return (key for key, value in new.items() if old.get(key, value) != value)
