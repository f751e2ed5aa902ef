"""The agents and the events that every strategy gets.

Each transaction keeps one invariant: the two agents of a chassis come and go together, and carry
the same counter. So the counters of any committed state XOR to zero.
"""

import dataclasses
import datetime
import itertools
import random
from typing import Literal, NamedTuple

from benchmarks.contention.settings import Cell
from rwcache import Agent, AgentType

Changes = dict[str, Agent | None]

_SPARES = 50  # how many chassis join before they start to leave again
_GATEWAY_EVERY = 10


@dataclasses.dataclass(frozen=True)
class Chassis:
    number: int
    counter: int = 1

    @property
    def name(self) -> str:
        return f"chassis-{self.number:028d}"  # as long as the UUIDs that real ids are

    @property
    def metadata_id(self) -> str:
        return f"metadata-{self.number:027d}"

    @property
    def host(self) -> str:
        return f"compute-{self.number}.example.org"

    @property
    def gateway(self) -> bool:
        return self.number % _GATEWAY_EVERY == _GATEWAY_EVERY - 1

    @property
    def zones(self) -> tuple[str, ...]:
        return (f"az{self.number % 3}",)

    def agents(self) -> list[Agent]:
        name, host, zones = self.name, self.host, self.zones
        now = datetime.datetime.now(datetime.UTC)
        controller = AgentType.GATEWAY if self.gateway else AgentType.CONTROLLER
        return [
            Agent(agent_id, kind, host, name, zones, "physnet1:br-ex", "", self.counter, now)
            for agent_id, kind in ((name, controller), (self.metadata_id, AgentType.METADATA))
        ]


class Event(NamedTuple):
    due: float  # seconds after the start
    kind: Literal["heartbeat", "join", "leave"]
    chassis: Chassis

    def changes(self) -> Changes:
        return {a.id: None if self.kind == "leave" else a for a in self.chassis.agents()}


def population(chassis: int) -> list[Agent]:
    return [agent for number in range(chassis) for agent in Chassis(number).agents()]


def spares(cell: Cell) -> range:
    return range(cell.chassis, cell.chassis + _SPARES)


def schedule(cell: Cell) -> list[Event]:
    """Half are heartbeats of the first chassis; in the rest, spare chassis join or leave."""
    chance = random.Random(cell.seed)
    turns: tuple[Literal["join", "leave"], ...] = ("join", "leave")
    churn = itertools.cycle(itertools.product(turns, spares(cell)))
    events = []
    for serial in range(max(int(cell.rate * (cell.warm_up + cell.duration)), 1)):
        counter = chance.randrange(1, 256)
        if serial % 2:
            chassis = Chassis(chance.randrange(cell.chassis), counter)
            events.append(Event(serial / cell.rate, "heartbeat", chassis))
        else:
            kind, number = next(churn)
            events.append(Event(serial / cell.rate, kind, Chassis(number, counter)))
    return events
