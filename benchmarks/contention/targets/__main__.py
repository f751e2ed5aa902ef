"""Every speed and memory target beside its ratio: python -m benchmarks.contention.targets"""

import itertools
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

from oslo_concurrency import lockutils
from readerwriterlock import rwlock

from benchmarks.contention import campaign, strategies
from benchmarks.contention.settings import Cell
from benchmarks.contention.targets import rounds
from benchmarks.contention.workloads import add_up
from benchmarks.shared import neutron_round, scoreboard
from benchmarks.shared.agents import Chassis, population
from benchmarks.shared.database import filled_sandbox
from benchmarks.shared.flags import within
from benchmarks.shared.memory import deep_size, peak_bytes
from benchmarks.shared.processes import in_fresh_process
from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.text import duration, number
from benchmarks.shared.timing import interleave
from rwcache import Agent, AgentRegistry, RWCache, RWLock
from rwcache._terminal import Parser

_CHASSIS = 5000


def _visit(agents: Iterable[Agent]) -> None:
    for agent in agents:
        _ = agent.nb_cfg


def _uncontended(_repeats: int) -> Iterator[Row]:
    agents = population(_CHASSIS)
    table = {agent.id: agent for agent in agents}
    names: dict[str, Any] = {
        "lock": RWLock(),
        "fair": rwlock.RWLockFair().gen_rlock(),  # made once, which is its fastest use
        "oslo": lockutils.ReaderWriterLock(),
        "cache": RWCache(table),
        "table": table,
        "key": agents[_CHASSIS].id,
        "ours": strategies.Registry(agents),
        "copy": strategies.Copy(agents),
        "visit": _visit,
        "add_up": add_up,
    }
    for work, against, ours, theirs, target in (
        ("with lock.read()", "RWLockFair", "with lock.read(): pass", "with fair: pass", 3),
        ("with lock.write()", "oslo", "with lock.write(): pass", "with oslo.write_lock(): pass", 1),
        ("cache[key]", "RWLockFair", "cache[key]", "with fair: table[key]", 10),
        # The gain is the copy that is saved, so it shrinks as the body grows: both are shown.
        ("full scan: read a field", "copy", "ours.loop(visit)", "copy.loop(visit)", 1.3),
        ("full scan: also add it up", "copy", "ours.loop(add_up)", "copy.loop(add_up)", None),
        ("first match", "copy", "ours.first_gateway()", "copy.first_gateway()", 15),
    ):
        yield compare(work, against, interleave(ours, theirs, names), target)
    peaks = [peak_bytes(names[side].loop, add_up) for side in ("ours", "copy")]
    figures = " / ".join(f"{peak:,} B" for peak in peaks)
    yield Row("memory of a scan", "copy", figures, peaks[0], 2000, at_most=True, unit=" B")


def _contended(repeats: int) -> Iterator[Row]:
    # Many short pairs, because a shared machine changes its speed within seconds.
    cells = [Cell(strategy=name, duration=1.0) for name in ("rwcache", "copy")]
    ours, copy = (result["samples"] for result in campaign.run(cells, 10 * repeats + 1).values())
    pairs = list(zip(ours, copy, strict=True))
    rates = [(1 / a["reads_per_s"], 1 / b["reads_per_s"]) for a, b in pairs]
    figures = " / ".join(
        number(statistics.median(s["reads_per_s"] for s in x)) for x in (ours, copy)
    )
    yield compare("scans/s, 4 readers, 1,000 events/s", "copy", rates, 0.9)._replace(
        figures=figures
    )
    lags = [(a["lag_ms"]["p99"] / 1000, b["lag_ms"]["p99"] / 1000) for a, b in pairs]
    yield compare("p99 write lag in that run", "copy", lags, 4)


def _on_a_database(repeats: int) -> Iterator[Row]:
    has_neutron = strategies.is_installed("neutron")
    ours, bare, stock = [], [], []
    with filled_sandbox(_CHASSIS) as lab:
        for _ in range(repeats):
            bare.append(in_fresh_process(rounds.bare_idl, lab.sb))
            ours.append(in_fresh_process(rounds.registry, lab.sb))
            if has_neutron:
                stock.append(in_fresh_process(neutron_round.measure, lab.sb, lab.nb, False))

    def pairs(name: str, theirs: list[dict[str, float]]) -> list[tuple[float, float]]:
        return [(a[name], b[name]) for a, b in zip(ours, theirs, strict=True)]

    for work, name, target in (
        ("find(host=...)", "by_host", 100_000),
        ("as_dict() of every agent", "as_dict", 100),
        ("the same, kept in a list", "kept", 100),
    ):
        if has_neutron:
            yield compare(work, "Neutron", pairs(name, stock), target)
        else:
            alone = duration(statistics.median(run[name] for run in ours))
            yield Row(work, "Neutron", f"{alone} / not installed", None, target)
    yield compare("5,000 acks", "bare IDL", pairs("acks", bare), 1.5, at_most=True)
    yield Row("memory per agent", "", "", ours[0]["bytes"], 1000, at_most=True, unit=" B")


def _scaling(repeats: int) -> Iterator[Row]:
    """Ten times the agents. Flat allows 2x and linear 20x, for the CPU's caches."""
    sizes = {"large": population(10 * _CHASSIS), "small": population(_CHASSIS)}
    names: dict[str, Any] = {name: AgentRegistry(agents) for name, agents in sizes.items()}
    names["one"] = Chassis(7).agents()[0]
    # Not one id over and over: without the GIL, that slows down even a plain dict.
    names["turns"] = itertools.cycle(sizes["small"][_CHASSIS:])
    rewrite = "next(iter({0}))\nwith {0}.write() as txn: txn.put(txn.discard(next(turns).id))"
    for work, statement in (
        ("get", "{0}.get(one.id)"),
        ("find(host=...)", "{0}.find(host=one.host)"),
        ("a loop, then a write", rewrite),
    ):
        pairs = interleave(statement.format("large"), statement.format("small"), names)
        yield compare(f"100,000 agents: {work}", "10,000", pairs, 2, at_most=True)

    def load(size: str) -> float:
        start = time.process_time()
        AgentRegistry(sizes[size])
        return time.process_time() - start

    loads = [(load("large"), load("small")) for _ in range(2 * repeats + 1)]
    yield compare("100,000 agents: load", "10,000", loads, 20, at_most=True)
    large, small = (deep_size(names[size]) / 1e6 for size in sizes)
    figures = f"{number(large)} MB / {number(small)} MB"
    yield Row("100,000 agents: memory", "10,000", figures, large / small, 20, at_most=True)


_GROUPS = {
    "uncontended": _uncontended,
    "contended": _contended,
    "database": _on_a_database,
    "scaling": _scaling,
}


def main() -> int:
    parser = Parser(prog="python -m benchmarks.contention.targets")
    parser.add_argument("--only", choices=_GROUPS, action="append", help="may be repeated")
    parser.add_argument("--repeats", type=within(int, 100), default=3)
    given = parser.parse_args()
    groups = [_GROUPS[name] for name in given.only or _GROUPS]
    return scoreboard.show([row for group in groups for row in group(given.repeats)])


if __name__ == "__main__":
    sys.exit(main())
