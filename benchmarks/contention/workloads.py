"""What the readers do. A read returns whether what it saw was whole."""

import itertools
import random
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from benchmarks.contention.settings import Cell
from benchmarks.contention.strategies import Body, Strategy
from benchmarks.shared.agents import Chassis
from rwcache import Agent

API = "api"  # a mix of the others, on a schedule
_API_MIX = ("by-id",) * 8 + ("by-host", "scan")
_PAUSE = 0.001
_AGENTS_PER_PAUSE = 1000


def add_up(agents: Iterable[Agent]) -> int:
    total = 0
    for agent in agents:
        total ^= agent.nb_cfg
    return total


def _add_up_with_pauses(agents: Iterable[Agent]) -> int:
    """Like a loop that talks to a database now and then."""
    total = 0
    iterator = iter(agents)
    for agent in iterator:
        time.sleep(_PAUSE)
        total ^= agent.nb_cfg ^ add_up(itertools.islice(iterator, _AGENTS_PER_PAUSE - 1))
    return total


def _add_up_later(agents: Iterable[Agent]) -> int:
    """By then, events have outdated a version."""
    time.sleep(10 * _PAUSE)
    return add_up(agents)


def _scan(body: Body[int]) -> Callable[[Strategy, str], bool]:
    return lambda strategy, _key: strategy.loop(body) == 0


def _first_match(strategy: Strategy, _key: str) -> bool:
    strategy.first_gateway()
    return True  # one record cannot be torn


def _by_id(strategy: Strategy, agent_id: str) -> bool:
    return strategy.get(agent_id) is not None


def _by_host(strategy: Strategy, host: str) -> bool:
    agents = strategy.on_host(host)
    return len(agents) == 2 and agents[0].nb_cfg == agents[1].nb_cfg


WORKLOADS: dict[str, Callable[[Strategy, str], bool]] = {
    "scan": _scan(add_up),
    "first-match": _first_match,
    "by-id": _by_id,
    "by-host": _by_host,
    "slow-scan": _scan(_add_up_with_pauses),
    "late-scan": _scan(_add_up_later),
}
DESCRIPTIONS = {
    API: "requests on a schedule, 80% by id, 10% by host and 10% full scans",
    "scan": "a full scan",
    "first-match": "the first gateway, which is the 19th agent",
    "by-id": "a lookup by id",
    "by-host": "a lookup by host",
    "slow-scan": "a scan that releases the GIL for 1 ms every 1,000 agents",
    "late-scan": "a scan that begins 10 ms after it got its lock, version or copy",
}
DEFAULT = tuple(name for name in DESCRIPTIONS if name != "late-scan")


def key_for(workload: str, chassis: Chassis) -> str:
    return chassis.host if workload == "by-host" else chassis.name


class Request(NamedTuple):
    due: float  # seconds after the start
    workload: str
    key: str


def requests(cell: Cell) -> list[Request]:
    """They arrive at random moments, as those of independent clients do, and so at times bunch."""
    chance = random.Random(f"{cell.seed}/requests")
    found = []
    warm_up = cell.readers_begin, cell.warm_up - cell.readers_begin
    for begin, length in (warm_up, (cell.warm_up, cell.duration)):
        count = max(round(cell.requests * length), 1)
        for workload in itertools.islice(itertools.cycle(_API_MIX), count):
            key = key_for(workload, Chassis(chance.randrange(cell.chassis)))
            found.append(Request(begin + chance.random() * length, workload, key))
    return sorted(found)
