"""When the choice starts to matter: a table, and three sentences that are computed from it."""

from collections.abc import Iterable, Sequence

from benchmarks.contention.capacity import LIMIT_MS, ROADS, highest
from benchmarks.contention.output.measures import LAG, READS, ratio
from benchmarks.contention.output.tables import Table, is_wrong
from benchmarks.contention.results import Result
from benchmarks.shared.text import number, times

TITLE = f"The most requests a second with a p99 under {LIMIT_MS} ms"
Best = Result | None  # None: it bore no rate


def best_by_size(probes: Sequence[Result]) -> dict[int, list[Best]]:
    sizes = dict.fromkeys(probe["agents"] for probe in probes)
    return {size: [highest(probes, size, road) for road in ROADS] for size in sizes}


def table(probes: Sequence[Result]) -> Table:
    rows = []
    for size, roads in best_by_size(probes).items():
        rows += [
            [f"{size:,}", "requests/s", *map(_rate, roads)],
            ["", LAG.heading, *map(_lag, roads)],
        ]
    headings = [road.replace("-", "-\n", 1) for road in ROADS]
    return Table(TITLE, ["agents", "", *headings], rows, labels=2)


def sentences(probes: Sequence[Result]) -> list[str]:
    best = best_by_size(probes)
    copy, bare, lock, _ = zip(*best.values(), strict=True)
    return [
        f"With {_listed(f'{size:,}' for size in best)} agents, a copy bears "
        f"{_listed(map(_rate, copy))} requests a second and the lock {_listed(map(_rate, lock))}; "
        "below the lower figure, either will do.",
        f"Not copying multiplies the rate by {_listed(map(_gain, bare, copy))}, and the index "
        f"multiplies that by {_listed(map(_gain, lock, bare))}.",
        f"At those rates, 99% of changes show within {_listed(map(_lag, copy))} ms with a copy, "
        f"and within {_listed(map(_lag, lock))} ms under the lock.",
    ]


def _rate(best: Best) -> str:
    return "!" * is_wrong(best) + number(float(f"{READS.of(best):.2g}")) if best else "no"


def _lag(best: Best) -> str:
    return number(LAG.of(best)) if best else "n/a"


def _gain(after: Best, before: Best) -> str:
    return times(ratio(READS.of(after), READS.of(before))) if after and before else "n/a"


def _listed(figures: Iterable[str]) -> str:
    *first, last = figures
    return f"{', '.join(first)} and {last}" if first else last
