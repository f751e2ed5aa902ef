"""The answer: a few sentences, and one table of where we win and lose. All of it is computed."""

from collections.abc import Iterator, Mapping, Sequence

from benchmarks.contention.capacity import LIMIT_MS, ROADS, highest
from benchmarks.contention.output import measures
from benchmarks.contention.output.measures import READS, Measure
from benchmarks.contention.output.tables import Table, Text, is_wrong
from benchmarks.contention.results import Document, Result, by_workload
from benchmarks.contention.strategies import OURS
from benchmarks.shared.text import number, short

TITLE = f"The most requests a second with a p99 under {LIMIT_MS} ms"
_COLUMNS = (*OURS, "copy")
_KEY = (
    "The last column compares the better of our two ways with the best rival; within 15% is a "
    "draw. A ! marks exceptions or torn reads. Lag is how long a change takes to show. The rows "
    "of api are a service at a normal load, and in those below them the readers never pause."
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
    return figure if best else f"under {figure}"


def answer(document: Document) -> list[Table | Text]:
    """Empty, unless the run has one of our two ways and a rival."""
    probes = document.get("probes", [])
    rows = [*_capacity_rows(probes), *_workload_rows(document["results"])]
    if not rows:
        return []
    won, drawn, lost = map([row[-1] for row in rows].count, ("win", "draw", "lose"))
    tally = f"In the table below, rwcache wins {won} row(s), draws {drawn} and loses {lost}."
    others = "best other\nrival" if any(row[-2] for row in rows) else ""
    headings = ["", "", "rwcache\nlock", "rwcache\nversion", "copy", others, "we"]
    return [
        Text("Verdict", [*sentences(probes), tally]),
        Table("Lock or copy?", headings, rows, labels=2),
        Text("", [_KEY]),
    ]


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


def _capacity_rows(probes: Sequence[Result]) -> Iterator[list[str]]:
    for size, best in borne(probes).items():
        marks = {road: "!" * is_wrong(result) for road, result in best.items()}
        rates = [marks.get(road, "") + rate(probes, size, road) for road in _COLUMNS]
        rates = [text.replace("under ", "<") for text in rates]
        yield [f"{size:,} agents", "requests/s", *rates, "", _outcome(READS, best)]
        if "copy" in best and not best.keys().isdisjoint(OURS):
            for lag in measures.delay("lag_ms", [*best.values()]):
                # The rates differ, so these lags are no contest.
                yield ["  at that rate", *_cells(lag, best)[:-1], ""]


def _workload_rows(results: Sequence[Result]) -> Iterator[list[str]]:
    for workload, group in by_workload(results).items():
        named = {result["strategy"]: result for result in group}
        if _rivals(named) and not named.keys().isdisjoint(OURS):
            for position, measure in enumerate(measures.judging(group)):
                yield ["" if position else workload, *_cells(measure, named)]


def _rivals(named: Mapping[str, Result]) -> list[Result]:
    return [result for name, result in named.items() if not name.startswith(("rwcache", "unsafe"))]


def _best(measure: Measure, results: Sequence[Result]) -> Result | None:
    """A result with exceptions or torn reads comes after all that have none."""
    return min(results, key=lambda result: (is_wrong(result), measure.rank(result)), default=None)


def _cells(measure: Measure, named: Mapping[str, Result]) -> list[str]:
    def figure(result: Result | None) -> str:
        return "!" * is_wrong(result) + short(measure.of(result)) if result else ""

    other = _best(measure, [rival for rival in _rivals(named) if rival["strategy"] != "copy"])
    return [
        measure.heading,
        *(figure(named.get(name)) for name in _COLUMNS),
        f"{other['strategy']} {figure(other)}" if other else "",
        _outcome(measure, named),
    ]


def _outcome(measure: Measure, named: Mapping[str, Result]) -> str:
    ours = _best(measure, [named[name] for name in OURS if name in named])
    theirs = _best(measure, _rivals(named))
    if not ours:
        return "lose" if theirs else "draw"
    if is_wrong(ours) or (theirs and measure.beats(theirs, ours)):
        return "lose"
    return "win" if not theirs or measure.beats(ours, theirs) else "draw"
