"""Targets for the writes that users make, on one thread."""

import dataclasses
import threading
from collections.abc import Callable, Iterator

from benchmarks.contention.targets.trial import QUICK_MUTEX, Trial
from benchmarks.shared.agents import population
from benchmarks.shared.scoreboard import Row
from rwcache import Agent, AgentRegistry, RWCache


def by_hand(agents: list[Agent]) -> Callable[[str, Agent], None]:
    """A dict and an index under a mutex, with no rollback."""
    mutex = threading.Lock()
    table: dict[str, Agent] = {}
    index: dict[str, set[str]] = {}

    def put(key: str, agent: Agent) -> None:
        with mutex:
            old = table.get(key)
            table[key] = agent
            if old is None or old.host != agent.host:
                if old is not None:
                    index[old.host].discard(key)
                    if not index[old.host]:
                        del index[old.host]
                index.setdefault(agent.host, set()).add(key)

    for agent in agents:
        put(agent.id, agent)
    return put


def measure(trial: Trial) -> Iterator[Row]:
    agents = population(5000)
    table, a = {agent.id: agent for agent in agents}, agents[5000]
    caches = {name: RWCache(table) for name in ("plain", "watched", "full")}
    row = trial.timer(
        **caches,
        watches=[caches["watched"].watch(max_backlog=10**9), caches["full"].watch(max_backlog=1)],
        indexed=RWCache(table, indexes={"host": lambda agent: agent.host}),
        registry=AgentRegistry(agents),
        put=by_hand(agents),
        mutex=threading.Lock(),
        table=table,
        key=a.id,
        a=a,
        later=dataclasses.replace(a, nb_cfg=2),
        moved=dataclasses.replace(a, host=agents[0].host),
    )

    def twice(statement: str, other: str = "later") -> str:
        """With two values in turn, so that every write changes something."""
        return f"{statement.format('a')}\n{statement.format(other)}"

    put, hand, plain = "indexed[key] = {}", "put(key, {})", twice("plain[key] = {}")
    block = twice("with indexed.write() as txn: txn[key] = {}")
    heartbeat = twice("with registry.write() as txn: txn.put({})")
    refiling = twice(put, "moved"), twice(hand, "moved")
    yield row("same index key", "by hand", twice(put), twice(hand), trial.goal(0.35, pure=0.125))
    yield row("another index key", "by hand", *refiling, trial.goal(0.45, pure=0.15))
    yield row("in a transaction", "by hand", block, twice(hand), trial.goal(0.25, pure=0.15))
    yield row("a registry's heartbeat", "by hand", heartbeat, twice(hand), None)
    locked = twice("with mutex: table[key] = {}")
    yield row("no index", "dict, mutex", plain, locked, trial.goal(0.5 if QUICK_MUTEX else 1))
    watched, full = twice("watched[key] = {}"), twice("full[key] = {}")
    yield row("with an idle watcher", "none", watched, plain, 3, at_most=True)
    yield row("  whose backlog is full", "none", full, plain, 3, at_most=True)
