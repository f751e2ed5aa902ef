"""From a Chassis_Private row and its Chassis to plain values, and from those to Agents."""

import datetime
import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from rwcache._agents.agent import EXPIRED, Agent, AgentType
from rwcache.ovn._client.tables import SourceRow
from rwcache.ovn._site.members import Member as Member
from rwcache.ovn._site.members import Observer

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
    private_row: SourceRow
    helpers: tuple[Member, ...]  # the Python agents that Neutron lists
    unlisted: tuple[Member, ...]  # a metadata agent beside a Neutron agent, and missing ones
    ids: tuple[str, ...]  # of all those agents
    chassis_row: SourceRow  # None once the Chassis is deleted
    host: str
    chassis_name: str
    zones: tuple[str, ...]
    bridge_mappings: str
    remote: bool  # it belongs to another OVN deployment, and hears none of our pings

    @property
    def members(self) -> tuple[Member, ...]:
        return (self.controller, *self.helpers)

    def member(self, agent_id: str) -> Member:
        if agent_id != self.controller.id:
            for helper in self.helpers + self.unlisted:
                if helper.id == agent_id:
                    return helper
        return self.controller

    def lists(self, agent_id: str) -> bool:
        return not self.unlisted or self.member(agent_id) not in self.unlisted

    def expires_at(self, member: Member) -> float:
        """An agent needs its chassis, and a Python agent also needs a live controller."""
        if self.chassis_row is None:
            return EXPIRED
        return min(member.deadline, self.controller.deadline)

    def agent(self, member: Member) -> Agent:
        return Agent(
            member.id,
            member.type,
            self.host,
            self.chassis_name,
            self.zones,
            self.bridge_mappings,
            member.description,
            member.counter or 0,
            _moment(member.heartbeat),
            self.expires_at(member),
        )

    def differs(self, old: "Node", agent_id: str) -> bool:
        """Whether this agent has changed. An answer changes only one agent of a node."""
        return (
            self.member(agent_id) != old.member(agent_id)
            or self.controller.deadline != old.controller.deadline
            or self[_CHASSIS_FIELDS] != old[_CHASSIS_FIELDS]
            or (self.chassis_row is None) != (old.chassis_row is None)
        )

    def postponed(self, seconds: float) -> "Node":
        def later(member: Member) -> Member:
            is_due = math.isfinite(member.deadline)
            return member._replace(deadline=member.deadline + seconds) if is_due else member

        return self._replace(
            controller=later(self.controller),
            helpers=tuple(map(later, self.helpers)),
            unlisted=tuple(map(later, self.unlisted)),
        )


_CHASSIS_FIELDS = slice(Node._fields.index("host"), None)

# For each agent id, the node that now has it, or None.
Changes = dict[str, Node | None]

Read = Callable[[SourceRow, str, Any], Any]  # as getattr with a default


def read_node(row: SourceRow, before: Node | None) -> Node:
    """For a row whose `chassis` is a list of rows, as python-ovs and Neutron's events have it."""
    chassis = next(iter(getattr(row, "chassis", [])), None)
    return join_rows(row, chassis, before, Observer(time.time()), getattr)


def join_rows(
    row: SourceRow, chassis: SourceRow | None, before: Node | None, observer: Observer, read: Read
) -> Node:
    """`before` is the last node of that name."""
    name, private_ids = read(row, "name", ""), read(row, "external_ids", {})
    counter, milliseconds = read(row, "nb_cfg", 0), read(row, "nb_cfg_timestamp", 0)
    if before and not observer.pinged and _is_only_an_answer(row, chassis, before, read):
        old = before.controller
        controller = observer.controller(
            name, old.type, old.description, counter, milliseconds, old
        )
        return Node(controller, row, *before[2:])
    if chassis is None:
        host = chassis_name = DELETED_CHASSIS
        options, descriptions = {}, private_ids
    else:
        host, chassis_name = read(chassis, "hostname", ""), read(chassis, "name", "")
        options = read(chassis, "other_config", {})
        # Neutron's API writes descriptions to the Chassis, so those show unless overridden.
        descriptions = read(chassis, "external_ids", {}) | private_ids
    gateway, zones = parse_cms_options(options.get(CMS_OPTIONS, ""))
    controller = observer.controller(
        name,
        AgentType.GATEWAY if gateway else AgentType.CONTROLLER,
        descriptions.get(CONTROLLER_DESCRIPTION, ""),
        counter,
        milliseconds,
        before.controller if before else None,
    )
    formers = {helper.id: helper for helper in before.unlisted + before.helpers} if before else {}
    helpers: list[Member] = []
    unlisted: list[Member] = []
    for kind, keys in PYTHON_AGENTS.items():
        if key := private_ids.get(keys.id):
            text, answer = descriptions.get(keys.description, ""), private_ids.get(keys.counter)
            # A Neutron agent, which comes first, is listed in place of the metadata agent.
            group = unlisted if helpers and kind is AgentType.METADATA else helpers
            group.append(observer.helper(key, kind, text, answer, controller, formers.get(key)))
    if before and observer.nb_cfg is not None and (before.unlisted or _is_new(row, before)):
        unlisted += _missing(
            formers, helpers + unlisted, _is_new(row, before), private_ids, observer
        )
    ids = tuple({member.id: None for member in (controller, *helpers, *unlisted) if member.id})
    return Node(
        controller,
        row,
        tuple(helpers),
        tuple(unlisted),
        ids,
        chassis,
        host,
        name if chassis_name == name else chassis_name,  # one string, not two
        zones,
        _shared(options.get(BRIDGE_MAPPINGS, "")),
        is_set(options, REMOTE_OPTION),
    )


def _is_only_an_answer(row: SourceRow, chassis: SourceRow, before: Node, read: Read) -> bool:
    """Whether all but the controller's counter and time are as before: the usual update.

    Our own rows share what has not changed, so identity tells. An application's never do.
    """
    old = before.private_row
    return (
        row is not old
        and chassis is before.chassis_row
        and read(row, "external_ids", {}) is read(old, "external_ids", {})
        and row.uuid is old.uuid
        and row.name == old.name
        and not before.controller.starting  # or else its helpers may be waiting for a heartbeat
    )


def _is_new(row: SourceRow, before: Node) -> bool:
    return row.uuid is not before.private_row.uuid and row.uuid != before.private_row.uuid


def _missing(
    formers: Mapping[str, Member],
    present: list[Member],
    row_is_new: bool,
    private_ids: Mapping[str, str],
    observer: Observer,
) -> Iterator[Member]:
    """A restarted controller makes a new row, in which its Python agents register again later.

    We keep them in mind until then, or until another comes to do the job, so that one which was
    down does not come up by merely registering.
    """
    ids = {member.id for member in present}
    jobs = {member.type is AgentType.VPN for member in present if member.id not in formers}
    for key, old in formers.items():
        is_succeeded = (old.type is AgentType.VPN) in jobs
        if (row_is_new or old.missing) and key not in ids and not is_succeeded:
            answer = private_ids.get(PYTHON_AGENTS[old.type].counter)
            member = observer.helper(key, old.type, old.description, answer, old, old)
            yield member._replace(missing=True)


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
