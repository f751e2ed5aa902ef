"""A made-up site, the same for every benchmark. Each chassis has two agents."""

import dataclasses
import datetime

from rwcache import Agent, AgentType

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


def population(chassis: int) -> list[Agent]:
    return [agent for number in range(chassis) for agent in Chassis(number).agents()]
