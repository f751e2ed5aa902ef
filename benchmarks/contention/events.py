"""The events that every strategy gets.

Each transaction keeps one invariant: the two agents of a chassis come and go together, and carry
the same counter. So the counters of any committed state XOR to zero.
"""

import itertools
import random
from typing import Literal, NamedTuple

from benchmarks.contention.settings import Cell
from benchmarks.shared.agents import Chassis
from rwcache import Agent

Changes = dict[str, Agent | None]

_SPARES = 50  # how many chassis join before they start to leave again


class Event(NamedTuple):
    due: float  # seconds after the start
    kind: Literal["heartbeat", "join", "leave"]
    chassis: Chassis

    def changes(self) -> Changes:
        return {a.id: None if self.kind == "leave" else a for a in self.chassis.agents()}


def spares(cell: Cell) -> range:
    return range(cell.chassis, cell.chassis + _SPARES)


def schedule(cell: Cell) -> list[Event]:
    """Half are heartbeats of the first chassis; in the rest, spare chassis join or leave."""
    chance = random.Random(cell.seed)
    turns: tuple[Literal["join", "leave"], ...] = ("join", "leave")
    churn = itertools.cycle(itertools.product(turns, spares(cell)))
    first, events = cell.warm_up if cell.start == "quiet" else 0.0, []
    for serial in range(max(round(cell.rate * (cell.warm_up + cell.duration - first)), 1)):
        due, counter = first + serial / cell.rate, chance.randrange(1, 256)
        if serial % 2:
            events.append(Event(due, "heartbeat", Chassis(chance.randrange(cell.chassis), counter)))
        else:
            kind, number = next(churn)
            events.append(Event(due, kind, Chassis(number, counter)))
    return events
