"""The answer: a few sentences, and one table of where we win and lose. All of it is computed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from benchmarks.contention.capacity import LIMIT_MS, ROADS, highest
from benchmarks.contention.output import measures
from benchmarks.contention.output.measures import CPU, READS, Measure
from benchmarks.contention.output.tables import Table, Text, is_wrong
from benchmarks.contention.results import Document, Result, by_workload
from benchmarks.contention.strategies import OURS
from benchmarks.shared.text import number, short

TITLE = f"The most requests a second with a p99 under {LIMIT_MS} ms"
_WAYS = dict(zip(OURS, ("lock", "version"), strict=True))
_SLOW_LOOPS = ("slow-scan", "late-scan")  # for these the guide advises a version
_OUTCOMES = {(True, False): "win", (False, True): "loss", (True, True): "trade"}
_HEADINGS = ["", "rwcache", "reads/s", "lag", "rival", "reads/s", "lag", ""]
_KEY = (
    "Each way of ours stands beside a copy. The way that the guide advises comes first, with every "
    "rival that beats it by 15% on any figure. A trade wins one figure and loses another. Lag is "
    "how long a change takes to show: the p99 in ms, or with * the median. The rows of api are a "
    "service at a normal load, so they give its CPU and the time of a read. In the others the "
    "readers never pause. A ! marks exceptions or torn reads."
)


def borne(probes: Sequence[Result]) -> dict[int, dict[str, Result]]:
    """For each size, the best probe of each road that bore any rate."""
    return {
        size: {road: best for road in ROADS if (best := highest(probes, size, road))}
        for size in dict.fromkeys(probe["agents"] for probe in probes)
    }


def rate(probes: Sequence[Result], size: int, road: str) -> str:
    """With two digits, since the search is no finer. If all failed, say the lowest that did."""
    best = highest(probes, size, road)
    tried = [p.get("requests", 0) for p in probes if (p["agents"], p["strategy"]) == (size, road)]
    if not tried:
        return "n/a"
    figure = number(float(f"{READS.of(best) if best else min(tried):.2g}"))
    return "!" * is_wrong(best) + figure if best else f"under {figure}"


def answer(document: Document) -> list[Table | Text]:
    """Empty, unless the run has one of our two ways and a rival."""
    said = list(sentences(document.get("probes", [])))
    rows = [row for group in by_workload(document["results"]).values() for row in _rows(group)]
    if not rows:
        return [Text("Verdict", said)] if said else []
    for who, is_copy in (("a copy", True), ("the others shown", False)):
        if counts := Counter(row[-1] for row in rows if (row[4] == "copy") == is_copy):
            tally = ", ".join(f"{name} {counts[name]}" for name in (*_OUTCOMES.values(), "draw"))
            said.append(f"Rows against {who}: {tally}.")
    table = Table("Lock or copy?", _HEADINGS, rows, labels=2)
    return [Text("Verdict", said), table, Text("", [_KEY])]


def sentences(probes: Sequence[Result]) -> Iterator[str]:
    for size in borne(probes):
        ours, copy = (rate(probes, size, road) for road in ("rwcache", "copy"))
        yield f"With {size:,} agents, rwcache bears {ours} requests a second, and a copy {copy}."
    if probes:
        yield (
            f"A rate is borne if 99% of the requests are served within {LIMIT_MS} ms. Well below "
            "both rates, either is fast enough."
        )


def causes(probes: Sequence[Result]) -> Table:
    """From one column to the next, one thing changes."""
    rows = [[f"{size:,}", *(rate(probes, size, road) for road in ROADS)] for size in borne(probes)]
    return Table(TITLE, ["agents", *ROADS], rows)


def _rows(results: Sequence[Result]) -> Iterator[list[str]]:
    """Of one workload. A user picks a whole strategy, so each row has all the figures of two."""
    workload, judged_by = results[0]["workload"], measures.judging(results)
    named = {result["strategy"]: result for result in results}
    rivals = [named[name] for name in named if not name.startswith(("rwcache", "unsafe"))]
    rivals.sort(key=lambda rival: rival["strategy"] != "copy")
    ways = [way for way in (OURS[::-1] if workload in _SLOW_LOOPS else OURS) if way in named]
    for way in ways:
        ours = named[way]
        shown = [
            rival
            for rival in rivals
            if rival is rivals[0] or (way == ways[0] and _beats(judged_by, rival, ours))
        ]
        for rival in shown:
            our_cells = [_WAYS[way], *_cells(judged_by, ours)] if rival is shown[0] else [""] * 3
            their_cells = [rival["strategy"], *_cells(judged_by, rival)]
            yield [workload, *our_cells, *their_cells, _outcome(judged_by, ours, rival)]
            workload = ""


def _cells(judged_by: Sequence[Measure], result: Result) -> list[str]:
    reading, lag = [], "-"
    for measure in judged_by:
        figure = short(measure.of(result)) + "*" * ("p50" in measure.heading)
        if measure.heading.startswith("lag"):
            lag = figure
        elif measure is CPU:
            reading.append(f"{measure.of(result):.0f}%")
        else:
            reading.append(figure if measure is READS else f"{figure}ms")
    return ["!" * is_wrong(result) + " ".join(reading), lag]


def _beats(judged_by: Sequence[Measure], one: Result, other: Result) -> bool:
    """On any figure."""
    return any(measure.beats(one, other) for measure in judged_by)


def _outcome(judged_by: Sequence[Measure], ours: Result, theirs: Result) -> str:
    if is_wrong(ours) or is_wrong(theirs):
        return "loss" if is_wrong(ours) else "win"
    return _OUTCOMES.get((_beats(judged_by, ours, theirs), _beats(judged_by, theirs, ours)), "draw")
