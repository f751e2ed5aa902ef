"""Targets for one thread alone."""

import importlib
import importlib.util
import threading
from collections.abc import Iterable, Iterator

from oslo_concurrency import lockutils
from readerwriterlock import rwlock

from benchmarks.contention import strategies
from benchmarks.contention.targets.trial import Trial
from benchmarks.contention.workloads import add_up
from benchmarks.shared.agents import population
from benchmarks.shared.memory import peak_bytes
from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.timing import interleave
from rwcache import Agent, RWCache, RWLock

_CHASSIS = 5000
_MUTEX = "threading.Lock"


def _visit(agents: Iterable[Agent]) -> None:
    for agent in agents:
        _ = agent.nb_cfg


def measure(trial: Trial) -> Iterator[Row]:
    agents = population(_CHASSIS)
    table = {agent.id: agent for agent in agents}
    ours, copy = strategies.Registry(agents), strategies.Copy(agents)
    names: dict[str, object] = {
        "lock": RWLock(),
        "mutex": threading.Lock(),
        "fair": rwlock.RWLockFair().gen_rlock(),  # made once, which is its fastest use
        "oslo": lockutils.ReaderWriterLock(),
        "cache": RWCache(table),
        "table": table,
        "key": agents[_CHASSIS].id,
        "host": agents[_CHASSIS].host,
        "a": agents[0],
        "b": agents[1],
        "registry": ours.registry,
        "ours": ours,
        "copy": copy,
        "visit": _visit,
        "add_up": add_up,
    }

    def row(work: str, against: str, mine: str, theirs: str, target: float | None) -> Row:
        return compare(work, against, interleave(mine, theirs, names, 13 * trial.repeats), target)

    read, write = "with lock.read(): pass", "with lock.write(): pass"
    yield row("with lock.read()", _MUTEX, read, "with mutex: pass", trial.goal(1))
    yield row("with lock.read()", "RWLockFair", read, "with fair: pass", 3)
    yield row("with lock.write()", _MUTEX, write, "with mutex: pass", trial.goal(0.5))
    yield row("with lock.write()", "oslo", write, "with oslo.write_lock(): pass", 1)
    if importlib.util.find_spec("cachebox"):
        names["box"] = importlib.import_module("cachebox").Cache(0, table)  # 0: no size limit
        yield row("cache[k]", "cachebox", "cache[key]", "box[key]", trial.goal(1))
    else:
        yield Row("cache[k]", "cachebox", "needs the extra [bench]", None, trial.goal(1))
    yield row("cache[k]", "dict, RWLockFair", "cache[key]", "with fair: table[key]", 10)
    # Two values in turn, so that every write changes something.
    yield row(
        "cache[k] = v, twice",
        f"dict, {_MUTEX}",
        "cache[key] = a\ncache[key] = b",
        "with mutex: table[key] = a\nwith mutex: table[key] = b",
        trial.goal(1, pure=1 / 5),
    )
    find = "registry.find(host=host)"
    yield row("find(host=...)", f"dict, {_MUTEX}", find, "with mutex: table[key]", trial.goal(0.25))
    first = ("ours.first_gateway()", "copy.first_gateway()")
    yield row("first match under read()", "copy", *first, trial.goal(50, pure=20))
    # The gain is the copy that is saved, so it shrinks as the body grows: both are shown.
    yield row("full scan: read a field", "copy", "ours.loop(visit)", "copy.loop(visit)", 1.3)
    yield row("full scan: also add it up", "copy", "ours.loop(add_up)", "copy.loop(add_up)", None)
    peaks = [peak_bytes(side.loop, add_up) for side in (ours, copy)]
    figures = " / ".join(f"{peak:,} B" for peak in peaks)
    yield Row("memory of a scan", "copy", figures, peaks[0], 2000, at_most=True, unit=" B")
