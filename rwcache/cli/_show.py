"""`rwcache show`: what an operator asks when a host pages. It writes nothing."""

import json
from argparse import Namespace
from collections.abc import Iterator
from typing import NamedTuple

from rwcache import ovn
from rwcache._terminal import printable
from rwcache.cli import _doubts, _selection, _settings, _words
from rwcache.cli._output import Fields, counted, some_of
from rwcache.ovn import _cargo, _inventory
from rwcache.ovn._cargo import Cargo, Gateway
from rwcache.ovn._census import Census
from rwcache.ovn._inventory import Chassis, Rival
from rwcache.ovn._site import parts_of

_MOST = 8  # ports or routers in the text, which is for one screen
_NO_AGENTS = {
    "local": "none: it has no Chassis_Private row",
    "remote": "none: it is a remote chassis, which another OVN deployment looks after",
    "vtep": "none: it is a hardware VTEP",
}


class _Report(NamedTuple):
    name: str
    agents: list[Fields]
    chassis: Chassis | None  # None if only its private row is left
    cargo: Cargo
    missing_networks: list[str]
    rivals: list[Rival]


def show(arguments: Namespace) -> int:
    settings = _settings.resolve(arguments, watches_northd=True)
    settings, northbound_problem = settings.without_a_dead_northbound()
    with settings.connect() as site:
        reports = _reports(site, arguments.name)
        doubts = list(filter(None, (northbound_problem, *_doubts_of(site, settings))))
    if arguments.format == "json":
        print(json.dumps({"chassis": list(map(_fields, reports)), "doubts": doubts}, indent=2))
        return 0
    paragraphs = [list(_lines(report)) for report in reports]
    if doubts:
        paragraphs.append([f"Note: {doubt}" for doubt in doubts])
    print("\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs))
    return 0


def _reports(site: ovn.Site, typed: str) -> list[_Report]:
    roster, _, southbound = parts_of(site)
    census = roster.census()
    reports = []
    with southbound.reader() as reader:
        everyone = _inventory.read_chassis(reader)
        by_name = {chassis.name: chassis for chassis in everyone}
        networks = _inventory.physical_networks(reader)
        survey = _cargo.Survey(reader, everyone, census.is_alive)
        for name in _chassis_called(typed, census, everyone):
            agents = _agents(name, census)
            if (chassis := by_name.get(name)) is None:
                reports.append(_Report(name, agents, None, Cargo([], []), [], []))
                continue
            missing = chassis.lacks(networks) if chassis.kind == "local" else []
            rivals = _inventory.rivals(chassis, everyone)
            reports.append(_Report(name, agents, chassis, survey.cargo(chassis), missing, rivals))
    if not reports:
        raise ValueError(f"no host, chassis or agent is called {typed!r}")
    return reports


def _chassis_called(typed: str, census: Census, everyone: list[Chassis]) -> list[str]:
    """An exact match of any kind comes before one that ignores letter case or a domain."""
    owners = {key: node.controller.id for key, node in census.nodes.items()}
    owners |= {chassis.name: chassis.name for chassis in everyone}
    hosts = {chassis.host for chassis in everyone}
    if typed in owners or typed in hosts:
        ids, hosts = {typed} & owners.keys(), {typed}
    else:
        ids = {key for key in owners if key.casefold() == typed.strip().casefold()}
        hosts = _selection.hosts_called(typed, hosts)
    names = [*map(owners.__getitem__, sorted(ids)), *(c.name for c in everyone if c.host in hosts)]
    return list(dict.fromkeys(names))


def _agents(name: str, census: Census) -> list[Fields]:
    node = census.nodes.get(name)
    members = node.members if node and node.controller.id == name else ()
    return [
        {"id": member.id, "type": member.type.name.lower(), **census.verdict(member.id)._asdict()}
        for member in members
        if census.nodes.get(member.id) is node
    ]


def _doubts_of(site: ovn.Site, settings: _settings.Settings) -> Iterator[str]:
    if lag := _doubts.wait_for_northd(site, settings):
        yield _doubts.northd_behind(lag)
    if site.status().answers_off:
        yield _doubts.ANSWERS_OFF
    elif stale := _doubts.no_recent_ping(parts_of(site).roster.census()):
        yield f"{stale}, so a dead one may still show as alive"


def _fields(report: _Report) -> Fields:
    chassis = report.chassis
    return {
        "name": report.name,
        "host": chassis and chassis.host,
        "kind": chassis and chassis.kind,
        "has_private_row": chassis is None or chassis.has_private_row,
        "agents": report.agents,
        "ports": [port._asdict() for port in report.cargo.ports],
        "gateways": [gateway._asdict() for gateway in report.cargo.gateways],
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
    chassis = report.chassis
    agents = [f"{a['id']} ({a['type']}) is {a['state']}: {a['reason']}" for a in report.agents]
    if chassis is None:
        yield f"Chassis {report.name}, of which only the Chassis_Private row is left"
        yield from _section("Agents", agents)
        return
    yield f"Chassis {chassis.name} on {chassis.host}"
    yield from _section("Agents", agents or [_NO_AGENTS[chassis.kind]])
    yield from _section("Ports", [_ports(report.cargo)])
    yield from _section("Gateways", _gateways(report.cargo.gateways))
    if chassis.kind == "local":
        yield from _section("Binding", _binding(chassis, report.missing_networks))
    yield from _section("Addresses", [", ".join(f"{a.ip} ({a.type})" for a in chassis.addresses)])
    conflicts = [_words.leftover(chassis)] * chassis.is_leftover + list(map(_rival, report.rivals))
    yield from _section("Conflicts", conflicts or ["none"])


def _section(heading: str, lines: list[str]) -> Iterator[str]:
    for number, line in enumerate(lines):
        yield f"  {'' if number else heading:11}{line}"


def _ports(cargo: Cargo) -> str:
    names = [port.name for port in cargo.ports]
    return f"{len(names)} bound: {some_of(names, _MOST)}" if names else "none bound"


def _gateways(gateways: list[Gateway]) -> list[str]:
    """The routers that are worst off come first."""
    lines = []
    for each in sorted(gateways, key=lambda g: (bool(g.successors), not g.active))[:_MOST]:
        role = "active" if each.active else "standby"
        successors = some_of(each.successors, 3) or "no live chassis"
        lines.append(f"{role} for router {_words.router(each)}; {successors} could take over")
    if rest := len(gateways) - len(lines):
        lines.append(f"and {counted(rest, 'more router')}: --format json lists them all")
    return lines or ["none"]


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
