"""From a Chassis_Private row and its Chassis to plain values, and from those to Agents."""

import datetime
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rwcache._agents.agent import EXPIRED, Agent, AgentType
from rwcache.ovn._client.tables import SourceRow
from rwcache.ovn._members import Member as Member
from rwcache.ovn._members import Sighting

DELETED_CHASSIS = '("Chassis" register deleted)'
CMS_OPTIONS = "ovn-cms-options"
BRIDGE_MAPPINGS = "ovn-bridge-mappings"
GATEWAY_OPTION = "enable-chassis-as-gw"
ZONES_OPTION = "availability-zones="
REMOTE_OPTION = "is-remote"
CONTROLLER_DESCRIPTION = "neutron:description"


class Keys(NamedTuple):
    """Where a Python agent keeps its state, in Chassis_Private.external_ids."""

    id: str
    counter: str
    description: str


PYTHON_AGENTS = {
    AgentType.NEUTRON: Keys(
        "neutron:ovn-neutron-agent-id",
        "neutron:ovn-neutron-agent-sb-cfg",
        "neutron:description-neutron-agent",
    ),
    AgentType.METADATA: Keys(
        "neutron:ovn-metadata-id", "neutron:ovn-metadata-sb-cfg", "neutron:description-metadata"
    ),
    AgentType.VPN: Keys(
        "neutron:ovn-vpnagent-id", "neutron:ovn-vpnagent-sb-cfg", "neutron:description-vpnagent"
    ),
}


class Node(NamedTuple):
    """One Chassis_Private row as of one update. An application's rows go on changing."""

    controller: Member
    helpers: tuple[Member, ...]  # the Python agents
    host: str
    chassis_name: str
    zones: tuple[str, ...]
    bridge_mappings: str
    private_row: SourceRow
    chassis_row: SourceRow  # None once the Chassis is deleted
    remote: bool  # it belongs to another OVN deployment, and hears none of our pings

    @property
    def members(self) -> tuple[Member, ...]:
        return (self.controller, *self.helpers)

    def member(self, agent_id: str) -> Member:
        if agent_id != self.controller.id:
            for helper in self.helpers:
                if helper.id == agent_id:
                    return helper
        return self.controller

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

        return self._replace(controller=ask(self.controller), helpers=tuple(map(ask, self.helpers)))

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
    chassis = next(iter(getattr(row, "chassis", [])), None)
    return join_rows(row, chassis, before, Sighting(nb_cfg, watched=False), getattr)


def join_rows(
    row: SourceRow, chassis: SourceRow | None, before: Node | None, seen: Sighting, read: Read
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
    controller = seen.controller(
        name,
        AgentType.GATEWAY if gateway else AgentType.CONTROLLER,
        descriptions.get(CONTROLLER_DESCRIPTION, ""),
        read(row, "nb_cfg", 0),
        read(row, "nb_cfg_timestamp", 0),
        before.controller if before else None,
    )
    formers = {helper.id: helper for helper in before.helpers} if before else {}
    helpers: list[Member] = []
    for kind, keys in PYTHON_AGENTS.items():
        # A Neutron agent, which comes first, replaces the metadata agent.
        if (key := private_ids.get(keys.id)) and not (helpers and kind is AgentType.METADATA):
            text, counter = descriptions.get(keys.description, ""), private_ids.get(keys.counter)
            helpers.append(seen.helper(key, kind, text, counter, controller, formers.get(key)))
    chassis_name = name if chassis_name == name else chassis_name  # one string, not two
    mappings = _shared(options.get(BRIDGE_MAPPINGS, ""))
    remote = is_set(options, REMOTE_OPTION)
    return Node(
        controller, tuple(helpers), host, chassis_name, zones, mappings, row, chassis, remote
    )


def is_set(options: Mapping[str, str], name: str) -> bool:
    """As OVN reads a switch that is off by default."""
    return options.get(name, "").lower() == "true"


@functools.lru_cache(maxsize=1024)
def _shared(text: str) -> str:
    """Most chassis have the same text, and can have the same object."""
    return text


@functools.lru_cache(maxsize=256)
def _moment(seconds: float | None) -> datetime.datetime | None:
    return None if seconds is None else datetime.datetime.fromtimestamp(seconds, datetime.UTC)


@functools.lru_cache(maxsize=1024)
def parse_cms_options(text: str) -> tuple[bool, tuple[str, ...]]:
    """Return whether the chassis is a gateway, and its zones."""
    options = [option.strip() for option in text.split(",")]
    listed = next((o for o in options if o.startswith(ZONES_OPTION)), "")
    zones = (zone.strip() for zone in listed.removeprefix(ZONES_OPTION).split(":"))
    return GATEWAY_OPTION in options, tuple(dict.fromkeys(filter(None, zones)))
