"""The agents with all that a site remembers of them, and why each one is alive or down."""

import dataclasses
import datetime
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from rwcache._agents.agent import Agent
from rwcache.ovn._members import Member
from rwcache.ovn._rows import Changes, Node

# It takes this many missed pings to go down. They may all have been sent a moment ago.
FEW_PINGS = 2


class Verdict(NamedTuple):
    state: Literal["alive", "starting", "down"]
    reason: str


@dataclasses.dataclass(frozen=True)
class Census:
    """One state of a site. `nodes` has each agent's node, by the agent's id."""

    nodes: Mapping[str, Node]
    nb_cfg: int
    down_after: float

    def members(self) -> Iterator[Member]:
        return (node.member(agent_id) for agent_id, node in self.nodes.items())

    def agent(self, agent_id: str) -> Agent:
        node = self.nodes[agent_id]
        return node.agent(node.member(agent_id), self.nb_cfg, self.down_after)

    def agents(self) -> list[Agent]:
        return list(map(self.agent, self.nodes))

    def is_alive(self, agent_id: str) -> bool:
        node = self.nodes.get(agent_id)
        if node is None:
            return False
        return time.time() < node.expires_at(node.member(agent_id), self.nb_cfg, self.down_after)

    def is_starting(self, agent_id: str) -> bool:
        """Whether it is alive only for having just registered."""
        node = self.nodes.get(agent_id)
        return bool(node and node.member(agent_id).starting and self.is_alive(agent_id))

    def has_recent_answer(self) -> bool:
        """Without one, nobody may be pinging, and then a dead agent looks alive."""
        # The other hosts' clocks may all be a little ahead of ours.
        now = time.time()
        beats = (member.heard_at or member.heartbeat or 0 for member in self.members())
        return any(abs(now - beat) <= self.down_after for beat in beats)

    def may_be_late(self, agent_id: str) -> bool:
        """Whether it counts as down, but would look just the same if its answer were on the way."""
        node = self.nodes[agent_id]
        if node.chassis_row is None or self.is_alive(agent_id):
            return False

        def has_a_chance(member: Member) -> bool:
            missed = member.missed(self.nb_cfg)
            # On first sight, nothing tells since when a Python agent has been silent.
            ageless = member.heard_at is None and member is not node.controller
            return self._holds_up(member) or (
                missed is not None and (missed <= FEW_PINGS or member.starting or ageless)
            )

        return has_a_chance(node.controller) and has_a_chance(node.member(agent_id))

    def verdict(self, agent_id: str) -> Verdict:
        node = self.nodes[agent_id]
        member = node.member(agent_id)
        if node.chassis_row is None:
            return Verdict("down", "its Chassis row has been deleted")
        if member is not node.controller and not self._holds_up(node.controller):
            return Verdict("down", f"its controller is down, and {self._evidence(member)}")
        if not self._holds_up(member):
            return Verdict("down", self._evidence(member))
        return Verdict("starting" if member.starting else "alive", self._evidence(member))

    def _holds_up(self, member: Member) -> bool:
        """Whether it would be alive if it depended on nothing else."""
        return time.time() < member.expiry(self.nb_cfg, self.down_after)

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


class Roster:
    """The nodes behind a site's registry, as of the last update that the registry shows."""

    def __init__(self, down_after: float) -> None:
        self.nb_cfg: int | None = None
        self._down_after = down_after
        self._nodes: dict[str, Node] = {}
        self._mutex = threading.Lock()

    def apply(self, changes: Changes, nb_cfg: int | None) -> None:
        with self._mutex:
            for agent_id, node in changes.items():
                if node is None:
                    self._nodes.pop(agent_id, None)
                else:
                    self._nodes[agent_id] = node
            self.nb_cfg = nb_cfg

    def member(self, agent_id: str) -> Member | None:
        node = self._nodes.get(agent_id)
        return node and node.member(agent_id)

    def census(self) -> Census:
        with self._mutex:
            return Census(self._nodes.copy(), self.nb_cfg or 0, self._down_after)
