"""What a registry pays for ten times the agents."""

import itertools

from benchmarks.contention.targets.cases import Case, Names
from benchmarks.shared.agents import population
from rwcache import AgentRegistry


def cases() -> tuple[Names, list[Case]]:
    large, small = population(50_000), population(5000)
    names: Names = {"large": AgentRegistry(large), "small": AgentRegistry(small), "one": small[7]}
    # Not one id over and over: without the GIL, that slows down even a plain dict.
    names["turns"] = itertools.cycle(small[5000:])
    rewrite = "next(iter({0}))\nwith {0}.write() as txn: txn.put(txn.discard(next(turns).id))"
    return names, [
        Case(work, "10,000 agents", statement.format("large"), statement.format("small"))
        for work, statement in (
            ("get", "{0}.get(one.id)"),
            ("find(host=...)", "{0}.find(host=one.host)"),
            ("a loop, then a write", rewrite),
        )
    ]
