"""The results in plain words. Every sentence is computed from them."""

from collections.abc import Iterator, Sequence

from benchmarks.contention.campaign import Document, Result, pick
from benchmarks.contention.workloads import DESCRIPTIONS
from benchmarks.shared.text import number, times

_CLEAR = 1.15  # a smaller ratio is called a draw


def ratio(ours: float, theirs: float) -> float:
    return ours / max(theirs, 1e-9)


def _speed(ours: Result, theirs: Result) -> str:
    gain = ratio(ours["reads_per_s"], theirs["reads_per_s"])
    if gain >= _CLEAR:
        return f"{times(gain)} as fast as"
    return f"{times(ratio(1, gain))} slower than" if gain <= 1 / _CLEAR else "about as fast as"


def _lag(result: Result) -> str:
    return f"{number(result['lag_ms']['p99'])} ms"


def sections(document: Document) -> dict[str, list[str]]:
    results = document["results"]
    found = {
        "Correctness": list(_correctness(results)),
        "Lock or copy": list(_against_copy(results)),
        "Where the gains come from": list(_causes(results, document["sweeps"].get("causes", []))),
        "Where rwcache loses": list(_losses(results)),
    }
    return {title: sentences for title, sentences in found.items() if sentences}


def _correctness(results: Sequence[Result]) -> Iterator[str]:
    clean = []
    for name in dict.fromkeys(result["strategy"] for result in results):
        errors, torn = (
            sum(r[k] for r in results if r["strategy"] == name) for k in ("errors", "torn")
        )
        if errors or torn:
            yield f"{name} raised {errors:,} exceptions and gave {torn:,} torn reads."
        else:
            clean.append(name)
    if clean:
        yield f"No exception and no torn read was seen with {', '.join(clean)}."


def _against_copy(results: Sequence[Result]) -> Iterator[str]:
    for workload in DESCRIPTIONS:
        ours, copy = pick(results, workload, "rwcache"), pick(results, workload, "copy")
        if ours and copy:
            yield (
                f"{workload}: rwcache reads {_speed(ours, copy)} copy, "
                f"with a p99 write lag of {_lag(ours)} against {_lag(copy)}."
            )


def _causes(results: Sequence[Result], causes: Sequence[Result]) -> Iterator[str]:
    copy, bare, ours = (
        pick(results, "by-host", s) for s in ("copy", "rwcache-no-index", "rwcache")
    )
    if copy and bare and ours:
        yield (
            "With no index on either side, a lookup by host under the lock is "
            f"{_speed(bare, copy)} on a copy. With the index it is {_speed(ours, bare)} without."
        )
    copy, polite, ours = (pick(causes, "scan", s) for s in ("copy", "copy-polite", "rwcache"))
    if copy and polite and ours:
        yield (
            "After a write, rwcache's readers offer the GIL once a millisecond. A copy can do the "
            f"same, and its p99 write lag then goes from {_lag(copy)} to {_lag(polite)}; "
            f"rwcache's is {_lag(ours)}."
        )


def _losses(results: Sequence[Result]) -> Iterator[str]:
    for workload in DESCRIPTIONS:
        ours = pick(results, workload, "rwcache")
        rivals = [
            result
            for result in results
            if result["workload"] == workload
            and not result["strategy"].startswith(("rwcache", "unsafe"))
        ]
        if not ours or not rivals:
            continue
        fastest = max(rivals, key=lambda result: result["reads_per_s"])
        if ratio(fastest["reads_per_s"], ours["reads_per_s"]) >= _CLEAR:
            yield f"{workload}: rwcache reads {_speed(ours, fastest)} {fastest['strategy']}."
        promptest = min(rivals, key=lambda result: result["lag_ms"]["p99"])
        if ratio(ours["lag_ms"]["p99"], promptest["lag_ms"]["p99"]) >= _CLEAR:
            yield (
                f"{workload}: rwcache's p99 write lag is {_lag(ours)}, "
                f"and {promptest['strategy']}'s only {_lag(promptest)}."
            )
