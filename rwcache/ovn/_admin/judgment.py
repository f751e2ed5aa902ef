"""Which hosts are in trouble, and how badly. Every command and the exporter give this answer."""

import enum
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rwcache.ovn._admin import words
from rwcache.ovn._admin.impact import Impact, Placement, combined
from rwcache.ovn._admin.records import Binding, Chassis, DownAgent, Records

_NOTHING_KNOWN = "and nothing running is known to depend on it"


class TroubleKind(enum.StrEnum):
    """From the worst to the mildest."""

    STRANDED = "stranded"  # it is away or lacks a mapping, and ports or routers go unserved
    AGENT = "agent"  # it runs ports, and one of its Python agents is down
    DROPPED = "dropped"  # it is alive, and ports that were up on it are bound nowhere
    UNMAPPED = "unmapped"  # it holds an external port, and lacks that port's network
    DOWN = "down"  # an agent is down, and nothing running is known to depend on it
    GONE = "gone"  # it has no chassis, and nothing running is known to depend on it

    @property
    def is_critical(self) -> bool:
        return self in (TroubleKind.STRANDED, TroubleKind.AGENT)


_RANKS = {kind: rank for rank, kind in enumerate(TroubleKind)}


class Trouble(NamedTuple):
    host: str  # or a chassis's name, if the database does not tell which host had it
    kind: TroubleKind
    summary: str  # it can follow the host's name
    agents: Sequence[DownAgent]
    impact: Impact


class Judgment(NamedTuple):
    troubles: list[Trouble]  # one for each host, the worst first
    unserved_routers: list[Binding]  # no chassis holds them, and no host is known to be the cause
    unserved_external_ports: list[Binding]  # likewise, though a live gateway has their network
    hostless_ports: int
    chassis: Mapping[str, Chassis]  # by name
    live: Mapping[str, Chassis]
    impacts: Mapping[str, Impact]  # by a chassis's name, or one that is asked for in vain

    @property
    def unserved(self) -> set[str]:
        """The names of the ports of both kinds."""
        return {each.name for each in (*self.unserved_routers, *self.unserved_external_ports)}

    def trouble_of(self, name: str) -> Trouble | None:
        """Return the trouble of the host that has this chassis."""
        return next((each for each in self.troubles if each.host == self.host_of(name)), None)

    def host_of(self, name: str) -> str:
        return self.chassis[name].host or name if name in self.chassis else name

    def impact_of(self, name: str) -> Impact:
        return self.impacts.get(name) or Impact()

    def why_in_use(self, name: str) -> str:
        """Return why it would do harm to delete this chassis, or "" if it would not."""
        impact = self.impact_of(name) if name in self.chassis else Impact()
        if impact.ports or any(role.active or not role.successors for role in impact.roles):
            return f"it carries {words.carried(impact)}, and may still be forwarding"
        if impact.roles and name in self.live:
            harm = "it would register again, and fight the active chassis"
            return f"it is alive and is {words.carried(impact)}, so {harm}"
        return ""


def judge(records: Records) -> Judgment:
    placed, live = Placement(records), records.live()
    routers = {each.router: each for each in placed.unserved if each.router}
    gateways = [chassis for chassis in live.values() if chassis.is_gateway]
    external = [
        each
        for each in placed.unserved
        if each.networks and not each.router
        if any(
            not chassis.missing(each.networks)
            for chassis in (*gateways, *(live[name] for name in each.candidates if name in live))
        )
    ]
    chassis = {each.name: each for each in records.chassis}
    found = Judgment(
        [], [*routers.values()], external, placed.hostless, chassis, live, {**placed.impacts}
    )
    return found._replace(troubles=sorted(_troubles(records, found), key=_gravity))


def _troubles(records: Records, found: Judgment) -> Iterator[Trouble]:
    down = defaultdict(list)
    for agent in records.down:
        down[agent.chassis].append(agent)
    served = {chassis.host for chassis in found.live.values()}
    for host, names in _names_by_host(records, found).items():
        impact = combined(map(found.impact_of, names))
        findings: list[tuple[TroubleKind, str]] = []
        for name in names:
            if name in found.live:
                findings += _of_a_live_chassis(found.impact_of(name), down[name], impact)
            elif name not in found.chassis or found.chassis[name].kind == "local":
                state = _state_while_away(name, found, down[name], host in served)
                if records.departed.get(name, host) != host:
                    state = f"(last on {records.departed[name]}) {state}"
                findings.append(_of_a_chassis_that_is_away(name, state, found, down[name], impact))
        if findings:
            kind, summary = min(findings, key=lambda finding: _RANKS[finding[0]])
            yield Trouble(host, kind, summary, [a for name in names for a in down[name]], impact)


def _names_by_host(records: Records, found: Judgment) -> dict[str, list[str]]:
    """Group the chassis that may be in trouble, and the names that are asked for in vain."""
    names = {agent.chassis for agent in records.down}
    names.update(chassis.name for chassis in records.chassis if chassis.is_leftover)
    for name, impact in found.impacts.items():
        if impact.ports or impact.strands or impact.unmapped_external_ports:
            names.add(name)
    groups = defaultdict(list)
    for name in sorted(names):
        groups[found.host_of(name)].append(name)
    # Memory renames nothing, or else two exporters would give one outage two labels. It adds a
    # host that has left no trace, and joins the two names of one that has left both.
    present = {*found.chassis, *(chassis.host for chassis in records.chassis)}
    for name, host in records.departed.items():
        if name not in groups and host not in groups and present.isdisjoint((name, host)):
            groups[host or name] = [name]
        elif name != host and name in groups and host in groups:
            groups[host] += groups.pop(name)
    return groups


def _of_a_live_chassis(
    own: Impact, down: list[DownAgent], whole_host: Impact
) -> Iterator[tuple[TroubleKind, str]]:
    if own.strands:
        lack = words.lack(own.missing_networks)
        yield TroubleKind.STRANDED, f"{lack}, and strands {words.stranded(whole_host)}"
    if down:
        kinds = " and a ".join(sorted({agent.type for agent in down}))
        state, running = f"has a {kinds} agent that is down", len(own.running_ports)
        if running and not all(agent.superseded for agent in down):
            yield TroubleKind.AGENT, f"{state}, and runs {words.counted(running, 'port')}"
        else:
            yield TroubleKind.DOWN, f"{state}, {_NOTHING_KNOWN}"
    if dropped := len(own.dropped_ports):
        yield TroubleKind.DROPPED, f"is alive, but has dropped {words.counted(dropped, 'port')}"
    if unmapped := own.unmapped_external_ports:
        lack = words.lack(name for role in unmapped for name in role.missing_networks)
        ports = words.counted(len(unmapped), "external port")
        yield TroubleKind.UNMAPPED, f"{lack}, and holds {ports} there"


def _state_while_away(name: str, found: Judgment, down: list[DownAgent], replaced: bool) -> str:
    if name not in found.chassis:
        return "has no chassis"
    if not down:
        return "has a chassis without a private row"
    return "has an old chassis that is down" if replaced else "is down"


def _of_a_chassis_that_is_away(
    name: str, state: str, found: Judgment, down: list[DownAgent], whole_host: Impact
) -> tuple[TroubleKind, str]:
    own = found.impact_of(name)
    if own.strands:
        return TroubleKind.STRANDED, f"{state}, and strands {words.stranded(whole_host)}"
    kind = TroubleKind.DOWN if down or name in found.chassis else TroubleKind.GONE
    if name not in found.chassis and own.ports:
        return kind, f"{state}, yet is asked for by {words.counted(len(own.ports), 'idle port')}"
    if name not in found.chassis and found.unserved_routers:
        routers = words.counted(len(found.unserved_routers), "unserved router")
        return kind, f"{state}, and may have been the gateway of {routers}"
    return kind, f"{state}, {_NOTHING_KNOWN}"


def _gravity(trouble: Trouble) -> tuple[int, int, int, str]:
    routers, ports = trouble.impact.stranded_routers, trouble.impact.stranded_ports
    return _RANKS[trouble.kind], -len(routers), -len(ports), trouble.host
