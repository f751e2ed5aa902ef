"""What readers and writers ask of a shared table of agents."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from benchmarks.contention.events import Changes
from rwcache import Agent, AgentType

T = TypeVar("T")
Body = Callable[[Iterable[Agent]], T]


def _first_gateway(agents: Iterable[Agent]) -> Agent | None:
    gateway = AgentType.GATEWAY
    for agent in agents:
        if agent.type is gateway:
            return agent
    return None


class Strategy:
    def loop(self, body: Body[T]) -> T:
        """Run `body` on all the agents."""
        raise NotImplementedError

    def get(self, agent_id: str) -> Agent | None:
        raise NotImplementedError

    def apply(self, changes: Changes) -> None:
        """Apply one or more whole transactions."""
        raise NotImplementedError

    def first_gateway(self) -> Agent | None:
        return self.loop(_first_gateway)

    def on_host(self, host: str) -> list[Agent]:
        return self.loop(lambda agents: [agent for agent in agents if agent.host == host])
