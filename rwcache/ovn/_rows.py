"""From a Chassis_Private row and its Chassis to plain values, and from those to Agents."""

import datetime
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from rwcache._agents.agent import EXPIRED, Agent, AgentType
from rwcache._agents.liveness import expiry, keeps_up
from rwcache.ovn._client.log import LOG
from rwcache.ovn._client.tables import SourceRow

DELETED_CHASSIS = '("Chassis" register deleted)'
CMS_OPTIONS = "ovn-cms-options"
BRIDGE_MAPPINGS = "ovn-bridge-mappings"
GATEWAY_OPTION = "enable-chassis-as-gw"
ZONES_OPTION = "availability-zones="
CONTROLLER_DESCRIPTION = "neutron:description"
_LAST_MILLISECOND = 253_402_300_799_000  # a datetime ends with the year 9999


class Keys(NamedTuple):
    """Where a Python agent keeps its state, in Chassis_Private.external_ids."""

    id: str
    counter: str
    description: str


# In order of precedence: the Neutron agent replaces the metadata agent.
PYTHON_AGENTS = {
    AgentType.NEUTRON: Keys(
        "neutron:ovn-neutron-agent-id",
        "neutron:ovn-neutron-agent-sb-cfg",
        "neutron:description-neutron-agent",
    ),
    AgentType.METADATA: Keys(
        "neutron:ovn-metadata-id", "neutron:ovn-metadata-sb-cfg", "neutron:description-metadata"
    ),
}


class Member(NamedTuple):
    """What sets one agent of a node apart from the other."""

    id: str
    type: AgentType
    description: str
    counter: int | None  # None: unreadable
    heartbeat: float | None
    asked_at: float | None = None  # when nb_cfg last jumped away from it: it gets time to answer
    outdated: bool = False  # the counter has been ahead of nb_cfg, and has not moved since

    def keeps_up(self, nb_cfg: int) -> bool:
        return self.counter is not None and not self.outdated and keeps_up(self.counter, nb_cfg)

    def expiry(self, nb_cfg: int | None, down_after: float) -> float:
        start = self.heartbeat if self.asked_at is None else max(self.asked_at, self.heartbeat or 0)
        return expiry(self.counter, start, None if self.outdated else nb_cfg, down_after)

    def remembering(self, former: "Member | None", nb_cfg: int | None) -> "Member":
        """Add what the row does not tell, since it takes earlier states to know it."""
        ahead = nb_cfg is not None and (self.counter or 0) > nb_cfg
        if former is None or (former.asked_at is None and not former.outdated):
            return self._replace(outdated=True) if ahead else self
        silent = (former.counter, former.heartbeat) == (self.counter, self.heartbeat)
        return self._replace(
            asked_at=former.asked_at, outdated=ahead or (former.outdated and silent)
        )


class Node(NamedTuple):
    """One Chassis_Private row as of one update. An application's rows go on changing."""

    controller: Member
    helper: Member | None  # the Python agent, if there is one
    host: str
    chassis_name: str
    zones: tuple[str, ...]
    bridge_mappings: str
    private_row: SourceRow
    chassis_row: SourceRow  # None once the Chassis is deleted

    @property
    def members(self) -> tuple[Member, ...]:
        return (self.controller, self.helper) if self.helper else (self.controller,)

    def member(self, agent_id: str) -> Member:
        return self.helper if self.helper and agent_id != self.controller.id else self.controller

    def agent(self, member: Member, nb_cfg: int | None, down_after: float) -> Agent:
        return Agent(*self.fields(member, nb_cfg, down_after))

    def expires_at(self, member: Member, nb_cfg: int | None, down_after: float) -> float:
        """An agent needs its chassis, and a Python agent also needs a live controller."""
        if self.chassis_row is None:
            return EXPIRED
        moment = self.controller.expiry(nb_cfg, down_after)
        if member is self.controller:
            return moment
        return min(moment, member.expiry(nb_cfg, down_after))

    def asked(self, old_nb_cfg: int, now: float) -> "Node":
        """Give the agents that kept up with the old nb_cfg time to answer, counted from now."""

        def ask(member: Member) -> Member:
            return member._replace(asked_at=now) if member.keeps_up(old_nb_cfg) else member

        helper = self.helper and ask(self.helper)
        return self._replace(controller=ask(self.controller), helper=helper)

    def fields(self, member: Member, nb_cfg: int | None, down_after: float) -> tuple[Any, ...]:
        return (
            member.id,
            member.type,
            self.host,
            self.chassis_name,
            self.zones,
            self.bridge_mappings,
            member.description,
            member.counter or 0,
            _moment(member.heartbeat),
            self.expires_at(member, nb_cfg, down_after),
        )


# For each agent id, the node that now has it, or None.
Changes = dict[str, Node | None]

Read = Callable[[SourceRow, str, Any], Any]  # as getattr with a default


def read_node(row: SourceRow, before: Node | None, nb_cfg: int | None) -> Node:
    """For a row whose `chassis` is a list of rows, as python-ovs and Neutron's events have it."""
    return join_rows(row, next(iter(getattr(row, "chassis", [])), None), before, nb_cfg, getattr)


def join_rows(
    row: SourceRow, chassis: SourceRow | None, before: Node | None, nb_cfg: int | None, read: Read
) -> Node:
    """`before` is the last node of that name."""
    name, private_ids = read(row, "name", ""), read(row, "external_ids", {})
    if chassis is None:
        host = chassis_name = DELETED_CHASSIS
        options, descriptions = {}, private_ids
    else:
        host, chassis_name = read(chassis, "hostname", ""), read(chassis, "name", "")
        options = read(chassis, "other_config", {})
        # Neutron's API writes descriptions to the Chassis, so those show unless overridden.
        descriptions = read(chassis, "external_ids", {}) | private_ids
    gateway, zones = parse_cms_options(options.get(CMS_OPTIONS, ""))
    milliseconds = read(row, "nb_cfg_timestamp", 0)
    controller = Member(
        name,
        AgentType.GATEWAY if gateway else AgentType.CONTROLLER,
        descriptions.get(CONTROLLER_DESCRIPTION, ""),
        read(row, "nb_cfg", 0),
        milliseconds / 1000 if 0 < milliseconds <= _LAST_MILLISECOND else None,
    ).remembering(before.controller if before else None, nb_cfg)
    helper = None
    for kind, keys in PYTHON_AGENTS.items():
        if agent_id := private_ids.get(keys.id):
            former = before.helper if before else None
            if former and former.id != agent_id:
                former = None
            counter = _counter(private_ids.get(keys.counter, "0"), agent_id, former)
            heartbeat = _heartbeat(counter, controller, former, nb_cfg)
            description = descriptions.get(keys.description, "")
            helper = Member(agent_id, kind, description, counter, heartbeat)
            helper = helper.remembering(former, nb_cfg)
            break
    chassis_name = name if chassis_name == name else chassis_name  # one string, not two
    mappings = _shared(options.get(BRIDGE_MAPPINGS, ""))
    return Node(controller, helper, host, chassis_name, zones, mappings, row, chassis)


@functools.lru_cache(maxsize=1024)
def _shared(text: str) -> str:
    """Most chassis have the same text, and can have the same object."""
    return text


@functools.lru_cache(maxsize=256)
def _moment(seconds: float | None) -> datetime.datetime | None:
    return None if seconds is None else datetime.datetime.fromtimestamp(seconds, datetime.UTC)


def _counter(text: str, agent_id: str, former: Member | None) -> int | None:
    try:
        return int(text)
    except ValueError:
        if former is None or former.counter is not None:
            LOG.warning("Agent %r counts as down: its counter is %.50r", agent_id, text)
        return None


def _heartbeat(
    counter: int | None, controller: Member, former: Member | None, nb_cfg: int | None
) -> float | None:
    """A Python agent borrows the controller's, as of when its own counter last moved."""
    if former is not None:
        moved = counter is not None and counter != former.counter
        return controller.heartbeat if moved else former.heartbeat
    if counter is None or (nb_cfg is not None and not keeps_up(counter, nb_cfg)):
        return None
    return controller.heartbeat


@functools.lru_cache(maxsize=1024)
def parse_cms_options(text: str) -> tuple[bool, tuple[str, ...]]:
    """Return whether the chassis is a gateway, and its zones."""
    options = [option.strip() for option in text.split(",")]
    listed = next((o for o in options if o.startswith(ZONES_OPTION)), "")
    zones = (zone.strip() for zone in listed.removeprefix(ZONES_OPTION).split(":"))
    return GATEWAY_OPTION in options, tuple(dict.fromkeys(filter(None, zones)))
