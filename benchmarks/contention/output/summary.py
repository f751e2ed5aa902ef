"""The results in plain words. Every sentence is computed from them."""

from collections.abc import Iterator, Sequence

from benchmarks.contention.output import measures
from benchmarks.contention.results import Document, Result, by_workload
from benchmarks.contention.strategies import OURS
from benchmarks.shared.text import number


def sections(document: Document) -> dict[str, list[str]]:
    results = document["results"]
    found = {
        "Correctness": list(_correctness(results)),
        "Where neither the lock nor a version is best": list(_losses(results)),
    }
    return {title: sentences for title, sentences in found.items() if sentences}


def _correctness(results: Sequence[Result]) -> Iterator[str]:
    clean = []
    for name in dict.fromkeys(result["strategy"] for result in results):
        own = [result for result in results if result["strategy"] == name]
        errors, torn = sum(r["errors"] for r in own), sum(r["torn"] for r in own)
        if errors or torn:
            yield f"{name} raised {errors:,} exceptions and gave {torn:,} torn reads."
        else:
            clean.append(name)
    if clean:
        yield f"No exception and no torn read was seen with {', '.join(clean)}."


def _losses(results: Sequence[Result]) -> Iterator[str]:
    for workload, group in by_workload(results).items():
        ours = [result for result in group if result["strategy"] in OURS]
        rivals = [r for r in group if not r["strategy"].startswith(("rwcache", "unsafe"))]
        if not ours or not rivals:
            continue
        for measure in measures.for_workload(workload):
            our, their = min(ours, key=measure.rank), min(rivals, key=measure.rank)
            if measure.beats(their, our):
                yield (
                    f"{workload}, {measure.heading}: {their['strategy']} has "
                    f"{number(measure.of(their))}, and {our['strategy']} {number(measure.of(our))}."
                )
