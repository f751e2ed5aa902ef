"""Targets for one thread's locking and reading."""

import importlib
import importlib.util
import threading
from collections.abc import Iterable, Iterator

from readerwriterlock import rwlock

from benchmarks.contention import strategies
from benchmarks.contention.targets.trial import QUICK_MUTEX, Trial
from benchmarks.shared.agents import population
from benchmarks.shared.memory import peak_bytes
from benchmarks.shared.scoreboard import Row
from rwcache import Agent, RWCache, RWLock

_MUTEX = "threading.Lock"


def _visit(agents: Iterable[Agent]) -> None:
    for agent in agents:
        _ = agent.nb_cfg


def _rivals(table: object) -> dict[str, object]:
    """Their guards are made once, which is their fastest use."""
    rivals: dict[str, object] = {"mutex": threading.Lock(), "fair": rwlock.RWLockFair().gen_rlock()}
    if importlib.util.find_spec("cachebox"):
        rivals["box"] = importlib.import_module("cachebox").Cache(0, table)  # 0: no size limit
    if importlib.util.find_spec("ft_utils"):
        ft = importlib.import_module("ft_utils.synchronization")
        rivals["ft"] = ft.RWReadContext(ft.RWLock())
    return rivals


def measure(trial: Trial) -> Iterator[Row]:
    agents = population(5000)
    table, a = {agent.id: agent for agent in agents}, agents[5000]
    ours, copy, rivals = strategies.Registry(agents), strategies.Copy(agents), _rivals(table)
    subjects = {"lock": RWLock(), "cache": RWCache(table), "registry": ours.registry, "ours": ours}
    row = trial.timer(
        **rivals, **subjects, table=table, key=a.id, host=a.host, copy=copy, visit=_visit
    )

    read, bare, locked = "with lock.read(): pass", "with mutex: pass", "with mutex: table[key]"
    yield row("lock.read()", _MUTEX, read, bare, trial.goal(0.45 if QUICK_MUTEX else 1))
    yield row("lock.read()", "RWLockFair", read, "with fair: pass", 3)
    for name, work, rival, mine, theirs, target in (
        ("ft", "lock.read()", "ft-utils", read, "with ft: pass", None),
        ("box", "cache[k]", "cachebox", "cache[key]", "box[key]", trial.goal(0.8)),
    ):
        missing = Row(work, rival, "not installed", None, target)
        yield row(work, rival, mine, theirs, target) if name in rivals else missing
    yield row("lock.write()", _MUTEX, "with lock.write(): pass", bare, trial.goal(0.5))
    in_block = "with cache.read() as view: view[key]"
    yield row("one key in read()", "dict, mutex", in_block, locked, trial.goal(0.35))
    yield row("find(host=...)", "dict, mutex", "registry.find(host=host)", locked, trial.goal(0.25))
    first = ("ours.first_gateway()", "copy.first_gateway()")
    yield row("first match in read()", "copy", *first, trial.goal(50, pure=20))
    yield row("full scan in read()", "copy", "ours.loop(visit)", "copy.loop(visit)", 1.3)
    peaks = [peak_bytes(side.loop, _visit) for side in (ours, copy)]
    figures = " / ".join(f"{peak:,} B" for peak in peaks)
    yield Row("memory of a scan", "copy", figures, peaks[0], 2000, at_most=True, unit=" B")
