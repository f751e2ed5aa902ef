"""The results in plain words. Every sentence is computed from them."""

from collections.abc import Iterator, Sequence

from benchmarks.contention.output import measures
from benchmarks.contention.output.measures import CPU, LAG, LATENCY, READS, ratio
from benchmarks.contention.results import Document, Result, by_workload, pick
from benchmarks.contention.strategies import OURS
from benchmarks.contention.workloads import API
from benchmarks.shared.text import number, times


def sections(document: Document) -> dict[str, list[str]]:
    results = document["results"]
    found = {
        "Correctness": list(_correctness(results)),
        "Against copy": list(_against_copy(results)),
        "Where the gains come from": list(
            _causes([*results, *document["sweeps"].get("causes", [])])
        ),
        "Where neither the lock nor a version is best": list(_losses(results)),
    }
    return {title: sentences for title, sentences in found.items() if sentences}


def _speed(ours: Result, theirs: Result) -> str:
    if READS.beats(ours, theirs):
        return f"{times(ratio(READS.of(ours), READS.of(theirs)))} as fast as"
    if READS.beats(theirs, ours):
        return f"{times(ratio(READS.of(theirs), READS.of(ours)))} slower than"
    return "about as fast as"


def _lag(result: Result) -> str:
    return f"{number(LAG.of(result))} ms"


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


def _against_copy(results: Sequence[Result]) -> Iterator[str]:
    for ours in results:
        workload, name = ours["workload"], ours["strategy"]
        if name not in OURS or not (copy := pick(results, workload, "copy")):
            continue
        if workload == API:
            yield (
                f"{workload}: {name} uses {CPU.of(ours):.0f}% of a core and copy "
                f"{CPU.of(copy):.0f}%, with a p99 read latency of {number(LATENCY.of(ours))} ms "
                f"against {number(LATENCY.of(copy))} ms."
            )
        else:
            yield (
                f"{workload}: {name} reads {_speed(ours, copy)} copy, "
                f"with a p99 write lag of {_lag(ours)} against {_lag(copy)}."
            )


def _causes(results: Sequence[Result]) -> Iterator[str]:
    copy, bare, ours = (
        pick(results, "by-host", s) for s in ("copy", "rwcache-no-index", "rwcache")
    )
    if copy and bare and ours:
        yield (
            "With no index on either side, a lookup by host under the lock is "
            f"{_speed(bare, copy)} on a copy. With the index it is {_speed(ours, bare)} without."
        )
    copy, polite, ours = (pick(results, "scan", s) for s in ("copy", "copy-polite", "rwcache"))
    if copy and polite and ours:
        yield (
            "A writer must win the GIL from busy readers. If copying scans offer it once a "
            f"millisecond, their p99 write lag goes from {_lag(copy)} to {_lag(polite)}, with no "
            f"lock; rwcache's is {_lag(ours)}."
        )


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
