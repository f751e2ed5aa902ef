"""From a Chassis_Private row and its Chassis to plain values, and from those to Agents."""

import datetime
import functools
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rwcache._agents.agent import EXPIRED, Agent, AgentType
from rwcache.ovn._client.tables import SourceRow
from rwcache.ovn._site.agent_state import AgentState, Observer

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


class ChassisEntry(NamedTuple):
    """One Chassis_Private row as of one update. An application's rows go on changing."""

    controller: AgentState
    private_row: SourceRow
    python_agents: tuple[AgentState, ...]  # those that Neutron lists
    unlisted: tuple[AgentState, ...]  # a metadata agent beside a Neutron agent
    ids: tuple[str, ...]  # of all those agents
    # Python agents register again some time after their controller's restart has emptied the row.
    # Their states are kept until then, since one that was down must answer to come up.
    expected: tuple[AgentState, ...]
    chassis_row: SourceRow  # None once the Chassis is deleted
    host: str
    chassis_name: str
    zones: tuple[str, ...]
    bridge_mappings: str
    remote: bool  # it belongs to another OVN deployment, and hears none of our pings

    @property
    def states(self) -> tuple[AgentState, ...]:
        return (self.controller, *self.python_agents)

    def state(self, agent_id: str) -> AgentState:
        if agent_id != self.controller.id:
            for state in self.python_agents + self.unlisted:
                if state.id == agent_id:
                    return state
        return self.controller

    def lists(self, agent_id: str) -> bool:
        return not self.unlisted or self.state(agent_id) not in self.unlisted

    def expires_at(self, state: AgentState) -> float:
        """An agent needs its chassis, and a Python agent also needs a live controller."""
        if self.chassis_row is None:
            return EXPIRED
        return min(state.deadline, self.controller.deadline)

    def agent(self, state: AgentState) -> Agent:
        return Agent(
            state.id,
            state.type,
            self.host,
            self.chassis_name,
            self.zones,
            self.bridge_mappings,
            state.description,
            state.counter or 0,
            _moment(state.heartbeat),
            self.expires_at(state),
        )

    def differs(self, old: "ChassisEntry", agent_id: str) -> bool:
        """Whether this agent has changed. An answer changes only one agent of an entry."""
        return (
            self.state(agent_id) != old.state(agent_id)
            or self.controller.deadline != old.controller.deadline
            or self[_CHASSIS_FIELDS] != old[_CHASSIS_FIELDS]
            or (self.chassis_row is None) != (old.chassis_row is None)
        )

    def postponed(self, seconds: float) -> "ChassisEntry":
        def later(state: AgentState) -> AgentState:
            is_due = math.isfinite(state.deadline)
            return state._replace(deadline=state.deadline + seconds) if is_due else state

        return self._replace(
            controller=later(self.controller),
            python_agents=tuple(map(later, self.python_agents)),
            unlisted=tuple(map(later, self.unlisted)),
            expected=tuple(map(later, self.expected)),
        )


_CHASSIS_FIELDS = slice(ChassisEntry._fields.index("host"), None)

# For each agent id, the entry that now has it, or None.
Changes = dict[str, ChassisEntry | None]

Read = Callable[[SourceRow, str, Any], Any]  # as getattr with a default


def read_entry(row: SourceRow, before: ChassisEntry | None) -> ChassisEntry:
    """For a row whose `chassis` is a list of rows, as python-ovs and Neutron's events have it."""
    chassis = next(iter(getattr(row, "chassis", [])), None)
    return join_rows(row, chassis, before, Observer(time.time()), getattr)


def join_rows(
    row: SourceRow,
    chassis: SourceRow | None,
    before: ChassisEntry | None,
    observer: Observer,
    read: Read,
) -> ChassisEntry:
    """`before` is the last entry of that name."""
    name, private_ids = read(row, "name", ""), read(row, "external_ids", {})
    counter, milliseconds = read(row, "nb_cfg", 0), read(row, "nb_cfg_timestamp", 0)
    if before and not observer.pinged and _is_only_an_answer(row, chassis, before, read):
        old = before.controller
        controller = observer.controller(
            name, old.type, old.description, counter, milliseconds, old
        )
        return ChassisEntry(controller, row, *before[2:])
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
    known = (*before.expected, *before.unlisted, *before.python_agents) if before else ()
    formers = {state.id: state for state in known}
    python_agents: list[AgentState] = []
    unlisted: list[AgentState] = []
    for kind, keys in PYTHON_AGENTS.items():
        if key := private_ids.get(keys.id):
            text, answer = descriptions.get(keys.description, ""), private_ids.get(keys.counter)
            # A Neutron agent, which comes first, is listed in place of the metadata agent.
            group = unlisted if python_agents and kind is AgentType.METADATA else python_agents
            former = formers.get(key)
            group.append(observer.python_agent(key, kind, text, answer, controller, former))
    expected = (each for each in known if PYTHON_AGENTS[each.type].id not in private_ids)
    ids = tuple({state.id: None for state in (controller, *python_agents, *unlisted) if state.id})
    return ChassisEntry(
        controller,
        row,
        tuple(python_agents),
        tuple(unlisted),
        ids,
        () if observer.nb_cfg is None else tuple(expected),
        chassis,
        host,
        name if chassis_name == name else chassis_name,  # one string, not two
        zones,
        _shared(options.get(BRIDGE_MAPPINGS, "")),
        is_set(options, REMOTE_OPTION),
    )


def _is_only_an_answer(
    row: SourceRow, chassis: SourceRow, before: ChassisEntry, read: Read
) -> bool:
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
        and not before.controller.starting  # or else Python agents may await its heartbeat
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
