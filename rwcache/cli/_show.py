"""`rwcache show`: what an operator asks when a host pages. It writes nothing."""

import json
import shlex
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rwcache import ovn
from rwcache._terminal import printable
from rwcache.cli import _control_plane, _pinging, _selection, _settings
from rwcache.cli._output import Fields
from rwcache.ovn._admin import bridges, inventory, words
from rwcache.ovn._admin.impact import (
    UNCLAIMED,
    UNKNOWN_HOST,
    ExternalPort,
    Gateway,
    Impact,
    is_stranded,
)
from rwcache.ovn._admin.inventory import Chassis, Rival
from rwcache.ovn._admin.survey import is_stale_request, survey
from rwcache.ovn._admin.words import counted, some_of
from rwcache.ovn._connect import parts_of
from rwcache.ovn._site.health import Health

_MOST = 8  # ports or routers in the text, which is for one screen
_NO_AGENTS = {
    "local": "none: it has no Chassis_Private row",
    "remote": "none: it is a remote chassis, which another OVN deployment looks after",
    "vtep": "none: it is a hardware VTEP",
}


class _Report(NamedTuple):
    name: str
    agents: list[Fields]
    chassis: Chassis | None  # None if it has gone
    impact: Impact
    missing_networks: list[str]
    rivals: list[Rival]
    absence: str  # why there may be no chassis
    is_stale_request: bool

    @property
    def stranded(self) -> Impact:
        if self.is_stale_request:
            return Impact()
        return self.impact if self.is_away else self.impact.while_alive

    @property
    def is_away(self) -> bool:
        """Whether it has no controller that answers."""
        if self.chassis is not None and self.chassis.kind != "local":
            return False
        return not self.agents or self.agents[0]["state"] == "down"


def show(arguments: Namespace) -> int:
    settings = _settings.resolve(arguments, watches_northd=True)
    settings, northbound_problem = settings.without_a_dead_northbound()
    with settings.connect() as site:
        _wait_for_late_answers(site, settings, arguments.name)
        reports, guess = _reports(site, arguments.name)
        faults = _control_plane_faults(site, settings)
        notes = list(filter(None, (guess, northbound_problem, *faults)))
    if arguments.format == "json":
        print(json.dumps({"chassis": list(map(_fields, reports)), "doubts": notes}, indent=2))
        return 0
    paragraphs = [list(_lines(report)) for report in reports]
    if notes:
        paragraphs.append([f"Note: {note}" for note in notes])
    print("\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs))
    return 0


def _wait_for_late_answers(site: ovn.Site, settings: _settings.Settings, typed: str) -> None:
    """As `check` does, so that the two agree."""
    source, pings, _ = parts_of(site)
    health = source.health()
    nodes = health.all_nodes()
    hosts = _selection.hosts_called(typed, {node.host for node in nodes.values()})
    ids = [key for key, node in nodes.items() if node.host in hosts or typed in node.ids]
    pings.examine(ids, ping=False, timeout=settings.answer_time, northd_patience=0)


def _reports(site: ovn.Site, typed: str) -> tuple[list[_Report], str]:
    """The text warns if some of them are only a guess."""
    source, _, southbound = parts_of(site)
    health = source.health()
    with southbound.reader() as reader:
        everyone = inventory.read_chassis(reader)
        networks = bridges.in_use(bridges.read_networks(reader))
        absent = survey(reader, everyone, (), health.is_alive).absent
        names = _called(typed, health, everyone, set(absent))
        impacts = absent | survey(reader, everyone, names, health.is_alive).present
    by_name = {chassis.name: chassis for chassis in everyone}
    # Routers ask for a chassis by its own name, which tells nothing of its host once it has gone.
    guesses = []
    if by_name.keys().isdisjoint(names):
        hostless = (name for name, i in absent.items() if not i.ports or name == UNKNOWN_HOST)
        guesses = sorted(
            name for name in hostless if absent[name].strands and name not in (*names, UNCLAIMED)
        )
    reports = []
    for name in (*names, *guesses):
        chassis = by_name.get(name)
        missing = chassis.lacks(networks) if chassis and chassis.kind == "local" else []
        rivals = inventory.rivals(chassis, everyone) if chassis else []
        impact = impacts.get(name, Impact())
        absence = "" if chassis else words.absence(name, everyone)
        is_stale = name in absent and is_stale_request(name, impact, everyone)
        agents = _agents(name, health)
        reports.append(_Report(name, agents, chassis, impact, missing, rivals, absence, is_stale))
    if not reports:
        raise ValueError(
            f"no host, chassis or agent is called {typed!r}, and no port or router asks for one"
        )
    guess = f"the database does not tell whether {some_of(guesses)} belonged to {typed!r}"
    return reports, guess if guesses else ""


def _called(typed: str, health: Health, everyone: list[Chassis], absent: set[str]) -> list[str]:
    """An exact match of any kind comes before one that ignores letter case or a domain."""
    owners = {key: node.controller.id for key, node in health.all_nodes().items()}
    owners |= {chassis.name: chassis.name for chassis in everyone}
    hosts = {chassis.host for chassis in everyone} | absent
    if typed in owners or typed in hosts:
        ids, hosts = {typed} & owners.keys(), {typed}
    else:
        ids = {key for key in owners if key.casefold() == typed.strip().casefold()}
        hosts = _selection.hosts_called(typed, hosts)
    names = [*map(owners.__getitem__, sorted(ids)), *(c.name for c in everyone if c.host in hosts)]
    return list(dict.fromkeys([*names, *sorted(hosts & absent)]))


def _agents(name: str, health: Health) -> list[Fields]:
    node = health.nodes.get(name)
    members = (*node.members, *node.unlisted) if node and node.controller.id == name else ()
    return [
        {"id": member.id, "type": member.type.name.lower(), **health.verdict(member.id)._asdict()}
        for member in members
        if health.node(member.id) is node
    ]


def _control_plane_faults(site: ovn.Site, settings: _settings.Settings) -> Iterator[str]:
    if lag := _pinging.wait_for_northd(site, settings):
        yield _control_plane.northd_behind(lag)
    if site.status().answers_off:
        yield _control_plane.ANSWERS_OFF
    elif stale := _control_plane.no_recent_ping(parts_of(site).source.health()):
        yield f"{stale}, so a dead one may still show as alive"


def _fields(report: _Report) -> Fields:
    chassis, impact = report.chassis, report.impact
    return {
        "name": report.name,
        "host": chassis and chassis.host,
        "kind": chassis and chassis.kind,
        "has_private_row": chassis.has_private_row if chassis else bool(report.agents),
        "agents": report.agents,
        "ports": [port._asdict() for port in impact.ports],
        "gateways": [gateway._asdict() for gateway in impact.gateways],
        "external_ports": [port._asdict() for port in impact.external_ports],
        "stranded_ports": report.stranded.stranded_ports,
        "stranded_routers": [gateway.router for gateway in report.stranded.stranded_routers],
        "bridge_mappings": chassis.bridge_mappings if chassis else "",
        "missing_networks": report.missing_networks,
        "addresses": [address._asdict() for address in chassis.addresses] if chassis else [],
        "conflicts": [
            {
                "name": other.name,
                "host": other.host,
                "has_private_row": other.has_private_row,
                "same_host": same_host,
                "same_ips": same_ips,
            }
            for other, same_host, same_ips in report.rivals
        ],
    }


def _lines(report: _Report) -> Iterator[str]:
    chassis, impact = report.chassis, report.impact
    agents = [f"{a['id']} ({a['type']}) is {a['state']}: {a['reason']}" for a in report.agents]
    yield _title(report)
    yield from _section("Agents", agents or ([_NO_AGENTS[chassis.kind]] if chassis else []))
    if report.is_away:
        yield from _section("Strands", [words.stranded(report.stranded)])
    else:
        lines = [f"{words.stranded(impact)}, if it stops"]
        if report.stranded.strands:
            lines.insert(
                0, f"{words.stranded(report.stranded)} now: {words.unmapped(report.stranded)}"
            )
        yield from _section("Strands", lines)
        if impact.dropped_ports:
            dropped = f"it {words.dropped(impact.dropped_ports)}"
            yield from _section("Warning", [dropped, words.WHY_DROPPED])
    yield from _section("Ports", _ports(impact))
    yield from _section("Gateways", _duties(impact.gateways, "router") or ["none"])
    yield from _section("External", _duties(impact.external_ports, "port"))
    if chassis is None:
        return
    if chassis.kind == "local":
        yield from _section("Binding", _binding(chassis, report.missing_networks))
    yield from _section("Addresses", [", ".join(f"{a.ip} ({a.type})" for a in chassis.addresses)])
    yield from _section("Conflicts", _conflicts(report, chassis) or ["none"])


def _title(report: _Report) -> str:
    if report.chassis is not None:
        return f"Chassis {report.name} on {report.chassis.host}"
    if report.agents:
        return f"Chassis {report.name}, of which only the Chassis_Private row is left"
    return f"{report.name}: {report.absence}"


def _conflicts(report: _Report, chassis: Chassis) -> list[str]:
    """A chassis that cannot register leaves no trace, so we can only say that one may be trying."""
    lines = list(map(_rival, report.rivals))
    if chassis.is_leftover:
        lines.insert(0, words.leftover(chassis))
    elif report.is_away:
        command = shlex.join(
            ["rwcache", "delete", *["--"] * chassis.name.startswith("-"), chassis.name]
        )
        lines.append(f"it keeps any other chassis from registering with {words.addresses(chassis)}")
        lines.append(f"if the host has been reinstalled, run: {command}")
    return lines


def _section(heading: str, lines: list[str]) -> Iterator[str]:
    for number, line in enumerate(lines):
        yield f"  {'' if number else heading:11}{line}"


def _ports(impact: Impact) -> list[str]:
    bound = [port.name for port in impact.ports if port.bound]
    unbound = [port.name for port in impact.ports if not port.bound]
    lines = [f"{len(bound)} bound: {some_of(bound, _MOST)}" if bound else "none bound"]
    if unbound:
        lines.append(f"{len(unbound)} waiting for it: {some_of(unbound, _MOST)}")
    return lines


def _duties(duties: Sequence[Gateway | ExternalPort], noun: str) -> list[str]:
    """Those that are worst off come first."""
    lines = []
    for each in sorted(duties, key=lambda duty: (not is_stranded(duty), not duty.active))[:_MOST]:
        role = "active" if each.active else "standby" if each.successors else "wanted"
        name = words.router(each) if isinstance(each, Gateway) else each.name
        successors = some_of(each.successors, 3) or "no live chassis"
        yet = ", but has not" if each.stuck and each.successors else ""
        lines.append(f"{role} for {noun} {name}; {successors} could take over{yet}")
    if rest := len(duties) - len(lines):
        lines.append(f"and {counted(rest, f'more {noun}')}: --format json lists them all")
    return lines


def _binding(chassis: Chassis, missing_networks: list[str]) -> list[str]:
    lacks = f"lack {', '.join(missing_networks)}" if missing_networks else "lack no network in use"
    return [
        f"Neutron must be given exactly the host name '{chassis.host}'",
        f"its bridge mappings ({chassis.bridge_mappings or 'none'}) {lacks}",
    ]


def _rival(rival: Rival) -> str:
    other, same_host, same_ips = rival
    shared = ["the same host name"] * same_host + [f"the address {ip}" for ip in same_ips]
    row = "" if other.has_private_row else ", and no private row"
    return f"the chassis {other.name} on {other.host} has {' and '.join(shared)}{row}"
