"""The benchmark's command line."""

import argparse
import dataclasses
import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.contention import capacity, strategies, workloads
from benchmarks.contention.settings import MOST_AGENTS, MOST_EVENTS, MOST_THREADS, STARTS, Cell
from benchmarks.contention.sweeps import SWEEPS
from benchmarks.contention.workloads import API, DESCRIPTIONS
from benchmarks.shared.flags import names_among, output_file, program, within
from rwcache._terminal import Parser

_QUICK = {"agents": 1000, "duration": 0.12, "rate": 250.0, "repeats": 1}
_FIELDS = [
    field.name for field in dataclasses.fields(Cell) if field.name not in ("workload", "strategy")
]


def _names(known: Sequence[str]) -> Callable[[str], list[str]]:
    def convert(text: str) -> list[str]:
        names = names_among([*known, "all"])(text)
        return list(filter(strategies.is_installed, known)) if "all" in names else names

    return convert


def parser() -> Parser:
    flags = Parser(prog="python -m benchmarks.contention", description="Lock or copy?")
    add, usual = flags.add_argument, Cell()
    add("--quick", action="store_true", help="eight strategies, briefly, on 1,000 agents")
    add("--source", choices=("memory", "ovsdb"), help="where events come from (default: memory)")
    add("--agents", type=within(int, MOST_AGENTS), help=f"default: {usual.agents:,}")
    add("--readers", type=within(int, MOST_THREADS), help=f"default: {usual.readers}")
    add("--writers", type=within(int, MOST_THREADS), help=f"default: {usual.writers}")
    add("--rate", type=within(float, 1_000_000), help=f"events/s (default: {usual.rate:g})")
    add(
        "--requests",
        type=within(float, 1_000_000),
        help=f"reads/s in the workload {API} (default: {usual.requests:g})",
    )
    add("--duration", type=within(float, 3600), help=f"seconds a run (default: {usual.duration})")
    add("--repeats", type=within(int, 1000), help="runs of each case (default: 3)")
    add("--seed", type=int, help=f"default: {usual.seed}")
    add("--switch-interval", type=within(float, 1), help="of the GIL, in seconds")
    text = "how readers and writers begin, during the warm-up (default: together)"
    add("--start", choices=STARTS, help=text)
    for flag, known in (
        ("workload", DESCRIPTIONS),
        ("strategy", strategies.STRATEGIES),
        ("sweep", SWEEPS),
    ):
        text = f"a comma list of: {', '.join(known)}, all"
        add(f"--{flag}", type=_names(list(known)), action="extend", metavar="NAMES", help=text)
    text = "find the highest rates (default: unless you choose cases or a source)"
    add("--verdict", action=argparse.BooleanOptionalAction, help=text)
    text = "also print every strategy's figures (default: if you choose strategies)"
    add("--details", action="store_true", help=text)
    add("--python", type=program, action="append", default=[], help="also run under this Python")
    add("--json", type=output_file, metavar="FILE", help="write the results, with raw samples")
    add("--report", type=output_file, metavar="FILE.html", help="write a page with plots")
    add("--plot", type=output_file, metavar="FILE.png", help="write the main plot alone")
    add("--compare", type=Path, metavar="OLD.json", help="show the change since an earlier run")
    add("--load", type=Path, metavar="FILE.json", help="show these results; measure nothing")
    return flags


def complete(given: argparse.Namespace) -> None:
    """Add `base`, the settings that all cases share; `grid`, the cases; the verdict's `sizes`."""
    values = (_QUICK if given.quick else {"repeats": 3}) | {
        name: value for name, value in vars(given).items() if value is not None
    }
    given.repeats = values["repeats"]
    base = given.base = Cell(**{name: values[name] for name in _FIELDS if name in values})  # type: ignore[arg-type]
    names = given.strategy or (strategies.QUICK if given.quick else strategies.DEFAULT)
    chosen = given.workload or workloads.DEFAULT
    given.grid = [
        dataclasses.replace(base, workload=workload, strategy=name)
        for workload in dict.fromkeys(chosen)
        for name in dict.fromkeys(names)
    ]
    given.details = given.details or bool(given.strategy)
    is_plain = not (given.workload or given.strategy or given.sweep or base.source == "ovsdb")
    given.sizes = [base.agents] if "agents" in values else capacity.SIZES
    if not values.get("verdict", is_plain):
        given.sizes = []
    for name in names:
        if not strategies.is_installed(name):
            raise ValueError(f"{name} is missing: rwlocker needs [bench], and pthread glibc")
    if base.rate * base.duration > MOST_EVENTS:
        raise ValueError(f"--rate times --duration may be {MOST_EVENTS:,} events at most")
    if API in chosen and base.requests * base.duration > MOST_EVENTS:
        raise ValueError(f"--requests times --duration may be {MOST_EVENTS:,} requests at most")
    if base.source == "ovsdb" and base.writers > 1:
        raise ValueError("--source ovsdb has one writer, the feed's: leave out --writers")
    if (given.report or given.plot) and not importlib.util.find_spec("matplotlib"):
        raise ValueError("plots need matplotlib, which comes with rwcache's extra [bench]")


def for_another_python(given: argparse.Namespace) -> list[str]:
    """The same cases, but no sweeps and no verdict."""
    words = [f"--{name.replace('_', '-')}={getattr(given.base, name)}" for name in _FIELDS]
    words += [f"--repeats={given.repeats}", "--no-verdict", *(["--quick"] if given.quick else [])]
    lists = {"workload": given.workload, "strategy": given.strategy}
    return words + [f"--{flag}={','.join(names)}" for flag, names in lists.items() if names]
