"""The results in a terminal: the detail first, so that the answer is on the last screen."""

from collections.abc import Iterable, Iterator, Mapping

from benchmarks.contention.output import summary, tables, verdict
from benchmarks.contention.results import Document
from benchmarks.shared.text import say, table


def show(document: Document) -> None:
    runs = (*document["other_pythons"], document)
    for run in runs:
        _detail(run)
    for run in runs:
        if answer := tables.answer(run):
            table(*answer)
            for line in (*tables.KEY, tables.setting(run)):
                say(line)
        _section("Warning", run["warnings"])
    if probes := document.get("probes"):
        table(*verdict.table(probes))
        _section("Verdict", verdict.sentences(probes))


def _detail(document: Document) -> None:
    say("")
    say(tables.setting(document))
    for each in tables.workloads(document):
        table(*each)
    for name, results in document["sweeps"].items():
        table(*tables.sweep(name, results))
    messages = {
        f"{result['strategy']} raised {message}": None
        for result in document["results"]
        for sample in result["samples"]
        for message in sample["error_messages"]
    }
    for title, sentences in {"Exceptions": list(messages), **summary.sections(document)}.items():
        _section(title, sentences)


def _section(title: str, sentences: Iterable[str]) -> None:
    for position, sentence in enumerate(sentences):
        if position == 0:
            say("")
            say(title)
        say(f"  {sentence}")


def compare(old: Document, new: Document) -> None:
    changes = list(tables.changes(old, new))
    for each in changes:
        table(*each)
    if not changes:
        say("The runs have no case in common.")
    differing = [*_differing(old["settings"], new["settings"])]
    if set(_differing(old["machine"], new["machine"])) - {"load", "packages"}:
        differing.append("machine")
    if differing:
        say(f"Warning: the runs differ in {', '.join(differing)}.")


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    return (key for key, value in new.items() if old.get(key, value) != value)
