"""A site's agents at one moment, and why each one is alive or down."""

import dataclasses
import datetime
import time
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from rwcache._agents.agent import Agent
from rwcache.ovn._site.members import Member
from rwcache.ovn._site.rows import Node

# It takes this many missed pings to go down. They may all have been sent a moment ago.
FEW_PINGS = 2


class Verdict(NamedTuple):
    state: Literal["alive", "starting", "down"]
    reason: str


@dataclasses.dataclass(frozen=True)
class Health:
    """One state of a site. `nodes` has the node of each agent of the registry, by the agent's id.

    `unlisted` has each metadata agent that is beside a Neutron agent. The methods that take an id
    work for both.

    `departed` has, by name, the chassis that were alive when we saw their rows go, and that have
    neither come back nor been deleted.
    """

    nodes: Mapping[str, Node]
    unlisted: Mapping[str, Node]
    departed: Mapping[str, Node]
    nb_cfg: int
    down_after: float

    def members(self) -> Iterator[Member]:
        return (node.member(agent_id) for agent_id, node in self.nodes.items())

    def all_nodes(self) -> dict[str, Node]:
        """Of listed and unlisted agents alike."""
        return {**self.unlisted, **self.nodes}

    def node(self, agent_id: str) -> Node | None:
        return self.nodes.get(agent_id) or self.unlisted.get(agent_id)

    def agent(self, agent_id: str) -> Agent:
        node, member = self._find(agent_id)
        return node.agent(member)

    def agents(self) -> list[Agent]:
        return list(map(self.agent, self.nodes))

    def is_alive(self, agent_id: str) -> bool:
        node = self.node(agent_id)
        return node is not None and time.time() < node.expires_at(node.member(agent_id))

    def is_starting(self, agent_id: str) -> bool:
        """Whether it is alive only for having just registered."""
        return self.is_alive(agent_id) and self._find(agent_id)[1].starting

    def has_recent_answer(self) -> bool:
        """Without one, nobody may be pinging, and then a dead agent looks alive."""
        # The other hosts' clocks may all be a little ahead of ours.
        now = time.time()
        beats = (member.heard_at or member.heartbeat or 0 for member in self.members())
        return any(abs(now - beat) <= self.down_after for beat in beats)

    def could_answer(self, agent_id: str) -> bool:
        """Whether it counts as down, and an answer would change that."""
        node = self.node(agent_id)
        if node is None or node.chassis_row is None or self.is_alive(agent_id):
            return False
        return node.member(agent_id).counter is not None

    def may_be_late(self, agent_id: str) -> bool:
        """Whether it counts as down, but a healthy agent could well look the same.

        A Python agent's counter can stay behind by any number, after a burst of pings.
        """
        if not self.could_answer(agent_id):
            return False
        controller = self._find(agent_id)[0].controller
        missed = controller.missed(self.nb_cfg)
        is_close = missed is not None and missed <= FEW_PINGS
        return _holds_up(controller) or controller.starting or is_close

    def needs_a_ping(self, agent_id: str) -> bool:
        """Whether it is down beside a live controller. A Python agent answers only a new ping."""
        return self.could_answer(agent_id) and _holds_up(self._find(agent_id)[0].controller)

    def verdict(self, agent_id: str) -> Verdict:
        node, member = self._find(agent_id)
        if node.chassis_row is None:
            return Verdict("down", "its Chassis row has been deleted")
        evidence = self._evidence(member)
        if member in node.unlisted:
            evidence += "; Neutron lists the OVN Neutron agent in its place"
        if member is not node.controller and not _holds_up(node.controller):
            return Verdict("down", f"its controller is down, and {evidence}")
        if not _holds_up(member):
            return Verdict("down", evidence)
        return Verdict("starting" if member.starting else "alive", evidence)

    def _find(self, agent_id: str) -> tuple[Node, Member]:
        node = self.nodes.get(agent_id) or self.unlisted[agent_id]
        return node, node.member(agent_id)

    def _evidence(self, member: Member) -> str:
        missed = member.missed(self.nb_cfg)
        if member.counter is None:
            return "its counter is not a number"
        if member.starting:
            return "it has registered, and has not answered a ping yet"
        if missed is None:
            count = "its counter dates from before the Northbound database was rebuilt"
        elif missed:
            count = "it has missed " + ("the last ping" if missed == 1 else f"{missed} pings")
        else:
            count = "it has answered the last ping"
        if member.heartbeat is None:
            return f"{count}; the database does not tell when it last answered"
        if member.heard_at is None:
            return f"{count}; its heartbeat lies in the future, so its host's clock is wrong"
        moment = datetime.datetime.fromtimestamp(member.heard_at, datetime.UTC)
        ago = datetime.timedelta(seconds=max(int(time.time() - member.heard_at), 0))
        since = "last heard at" if missed == 0 else "silent since"
        return f"{count}; {since} {moment:%Y-%m-%d %H:%M:%S} UTC ({ago} ago)"


def _holds_up(member: Member) -> bool:
    """Whether it would be alive if it depended on nothing else."""
    return time.time() < member.deadline
