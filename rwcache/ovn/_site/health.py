"""A site's agents at one moment, and why each one is alive or down."""

import dataclasses
import datetime
import time
from collections.abc import Mapping
from typing import Literal, NamedTuple

from rwcache._agents.agent import Agent
from rwcache.ovn._site.agent_state import AgentState
from rwcache.ovn._site.rows import ChassisEntry

# It takes this many missed pings to go down. They may all have been sent a moment ago.
FEW_PINGS = 2


class Verdict(NamedTuple):
    state: Literal["alive", "starting", "down"]
    reason: str


@dataclasses.dataclass(frozen=True)
class Health:
    """One moment of a site. `entries` is by the id of each agent that the registry lists.

    `unlisted` has each metadata agent that is beside a Neutron agent. The methods that take an id
    work for both.

    `departed` has, by name, the chassis that were alive when we saw their rows go, and that have
    neither come back nor been deleted.
    """

    entries: Mapping[str, ChassisEntry]
    unlisted: Mapping[str, ChassisEntry]
    departed: Mapping[str, ChassisEntry]
    nb_cfg: int
    down_after: float

    def all_entries(self) -> dict[str, ChassisEntry]:
        """Of listed and unlisted agents alike."""
        return {**self.unlisted, **self.entries}

    def __contains__(self, agent_id: str) -> bool:
        return agent_id in self.entries or agent_id in self.unlisted

    def entry(self, agent_id: str) -> ChassisEntry:
        return self.entries.get(agent_id) or self.unlisted[agent_id]

    def state(self, agent_id: str) -> AgentState:
        return self.entry(agent_id).state(agent_id)

    def agent(self, agent_id: str) -> Agent:
        return self.entry(agent_id).agent(self.state(agent_id))

    def agents(self) -> list[Agent]:
        return list(map(self.agent, self.entries))

    def is_alive(self, agent_id: str) -> bool:
        if agent_id not in self:
            return False
        return time.time() < self.entry(agent_id).expires_at(self.state(agent_id))

    def is_starting(self, agent_id: str) -> bool:
        """Whether it is alive only for having just registered."""
        return self.is_alive(agent_id) and self.state(agent_id).starting

    def has_recent_answer(self) -> bool:
        """Without one, nobody may be pinging, and then a dead agent looks alive."""
        # The other hosts' clocks may all be a little ahead of ours.
        now, states = time.time(), map(self.state, self.entries)
        beats = (state.heard_at or state.heartbeat or 0 for state in states)
        return any(abs(now - beat) <= self.down_after for beat in beats)

    def could_answer(self, agent_id: str) -> bool:
        """Whether it counts as down, and an answer would change that."""
        if agent_id not in self or self.is_alive(agent_id):
            return False
        has_chassis = self.entry(agent_id).chassis_row is not None
        return has_chassis and self.state(agent_id).counter is not None

    def may_be_late(self, agent_id: str) -> bool:
        """Whether it counts as down, but a healthy agent could well look the same.

        A Python agent's counter can stay behind by any number, after a burst of pings.
        """
        if not self.could_answer(agent_id):
            return False
        controller = self.entry(agent_id).controller
        missed = controller.missed(self.nb_cfg)
        is_close = missed is not None and missed <= FEW_PINGS
        return _holds_up(controller) or controller.starting or is_close

    def needs_a_ping(self, agent_id: str) -> bool:
        """Whether it is down beside a live controller. A Python agent answers only a new ping."""
        return self.could_answer(agent_id) and _holds_up(self.entry(agent_id).controller)

    def verdict(self, agent_id: str) -> Verdict:
        entry, state = self.entry(agent_id), self.state(agent_id)
        if entry.chassis_row is None:
            return Verdict("down", "its Chassis row has been deleted")
        evidence = self._evidence(state)
        if state in entry.unlisted:
            evidence += "; Neutron lists the OVN Neutron agent in its place"
        if state is not entry.controller and not _holds_up(entry.controller):
            return Verdict("down", f"its controller is down, and {evidence}")
        if not _holds_up(state):
            return Verdict("down", evidence)
        return Verdict("starting" if state.starting else "alive", evidence)

    def _evidence(self, state: AgentState) -> str:
        missed = state.missed(self.nb_cfg)
        if state.counter is None:
            return "its counter is not a number"
        if state.starting:
            return "it has registered, and has not answered a ping yet"
        if missed is None:
            count = "its counter dates from before the Northbound database was rebuilt"
        elif missed:
            count = "it has missed " + ("the last ping" if missed == 1 else f"{missed} pings")
        else:
            count = "it has answered the last ping"
        if state.heartbeat is None:
            return f"{count}; the database does not tell when it last answered"
        if state.heard_at is None:
            return f"{count}; its heartbeat lies in the future, so its host's clock is wrong"
        moment = datetime.datetime.fromtimestamp(state.heard_at, datetime.UTC)
        ago = datetime.timedelta(seconds=max(int(time.time() - state.heard_at), 0))
        since = "last heard at" if missed == 0 else "silent since"
        return f"{count}; {since} {moment:%Y-%m-%d %H:%M:%S} UTC ({ago} ago)"


def _holds_up(state: AgentState) -> bool:
    """Whether it would be alive if it depended on nothing else."""
    return time.time() < state.deadline
