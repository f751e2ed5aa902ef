"""`rwcache show`: what an operator asks when a host pages. It writes nothing."""

import json
import shlex
from argparse import Namespace
from collections.abc import Iterator
from typing import NamedTuple
from uuid import UUID

from rwcache._terminal import printable
from rwcache.cli import _pinging, _selection, _settings
from rwcache.cli._output import Fields
from rwcache.ovn._admin import words
from rwcache.ovn._admin.admin import Admin, Look
from rwcache.ovn._admin.impact import Impact, Port, Role
from rwcache.ovn._admin.judgment import Judgment
from rwcache.ovn._admin.records import Address
from rwcache.ovn._connect import admin_of
from rwcache.ovn._site.health import Health

_MOST = 8  # ports or routers in the text, which is for one screen
_NO_AGENTS = {
    "local": "none: it has no Chassis_Private row",
    "remote": "none: it is a remote chassis, which another OVN deployment looks after",
    "vtep": "none: it is a hardware VTEP",
}
_DROPPED = "if a VM is to stay off, run: ovn-sbctl set Port_Binding PORT up=false"


class _Facts(NamedTuple):
    look: Look
    addresses: dict[str, list[Address]]  # by chassis
    devices: dict[UUID, tuple[str, str]]  # by port


def show(arguments: Namespace) -> int:
    settings = _settings.resolve(arguments, watches_northd=True)
    settings, northbound_problem = settings.without_a_dead_northbound()
    with settings.connect() as site:
        admin = admin_of(site)
        names, facts = _gather(admin, arguments.name, settings.answer_time)
        faults = admin.faults(_pinging.northd_patience(settings), wait=True)
    judgment = facts.look.judgment
    guess = "" if judgment.chassis.keys() & names else _routers_of_unknown_hosts(judgment, names)
    if not names:
        unknown = f"no host, chassis or agent is called {arguments.name!r}, and no port asks for"
        raise ValueError(f"{unknown} one; {guess or 'an empty host that stops leaves no trace'}")
    notes = list(filter(None, (guess, northbound_problem, *faults)))
    if arguments.format == "json":
        chassis = [_fields(name, facts) for name in names]
        print(json.dumps({"chassis": chassis, "doubts": notes}, indent=2))
        return 0
    paragraphs = [list(_lines(name, facts)) for name in names]
    if notes:
        paragraphs.append([f"Note: {note}" for note in notes])
    print("\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs))
    return 0


def _gather(admin: Admin, typed: str, answer_time: float) -> tuple[list[str], _Facts]:
    health, hosts = admin.health(), admin.hosts()
    likely = _called(typed, health, hosts)
    # As `check` does, so that the two agree.
    ids = [key for key, entry in health.all_entries().items() if entry.controller.id in likely]
    admin.pings.examine(ids, ping=False, timeout=answer_time, northd_patience=0)
    look = admin.look(likely)
    absent = {name: name for name in look.judgment.impacts if name not in look.judgment.chassis}
    names = _called(typed, health, hosts | absent)
    ports = (port.uuid for name in names for port in look.judgment.impact_of(name).ports)
    return names, _Facts(look, admin.addresses(), admin.devices(ports))


def _called(typed: str, health: Health, hosts: dict[str, str]) -> list[str]:
    """An exact match of any kind comes before one that ignores letter case or a domain."""
    owners = {key: entry.controller.id for key, entry in health.all_entries().items()}
    owners |= {name: name for name in hosts}
    if typed in owners or typed in hosts.values():
        ids, wanted = {typed} & owners.keys(), {typed}
    else:
        ids = {key for key in owners if key.casefold() == typed.strip().casefold()}
        wanted = _selection.hosts_called(typed, set(hosts.values()))
    on_hosts = (name for name, host in hosts.items() if host in wanted)
    return list(dict.fromkeys([*(owners[key] for key in sorted(ids)), *on_hosts]))


def _routers_of_unknown_hosts(judgment: Judgment, shown: list[str]) -> str:
    """A router asks for a chassis by its own name, which tells nothing of a host that has gone."""
    others = judgment.impacts.keys() - judgment.chassis.keys() - set(shown)
    stranded = (role for name in sorted(others) for role in judgment.impacts[name].stranded_routers)
    routers = words.routers([*judgment.unserved_routers, *stranded])
    return routers and f"no chassis holds {routers}, and the database does not tell which host did"


def _agents(name: str, health: Health) -> list[Fields]:
    own = (key for key, entry in health.all_entries().items() if entry.controller.id == name)
    return [
        {"id": key, "type": health.state(key).type.name.lower(), **health.verdict(key)._asdict()}
        for key in sorted(own, key=lambda key: key != name)
    ]


def _rivals(name: str, facts: _Facts) -> Iterator[Fields]:
    """The other chassis with the same host name, or some of the same addresses."""
    local = {key: c for key, c in facts.look.judgment.chassis.items() if c.kind == "local"}
    if (chassis := local.pop(name, None)) is None:
        return
    ips = {address.ip for address in facts.addresses.get(name, ())}
    for other in local.values():
        same_host = bool(chassis.host) and other.host == chassis.host
        same_ips = ips.intersection(address.ip for address in facts.addresses.get(other.name, ()))
        if same_host or same_ips:
            yield {
                "name": other.name,
                "host": other.host,
                "has_private_row": other.has_private_row,
                "same_host": same_host,
                "same_ips": sorted(same_ips),
            }


def _fields(name: str, facts: _Facts) -> Fields:
    judgment, agents = facts.look.judgment, _agents(name, facts.look.health)
    chassis, impact = judgment.chassis.get(name), judgment.impact_of(name)
    trouble = judgment.trouble_of(name)
    networks = sorted(facts.look.networks) if chassis and chassis.kind == "local" else []

    def of_port(port: Port) -> Fields:
        owner, device = facts.devices.get(port.uuid, ("", ""))
        wanted = "name type up bound incoming running dropped missing_networks"
        return _pick(port, wanted) | {"device_owner": owner, "device_id": device}

    of_role = "active successors missing_networks stuck"
    return {
        "name": name,
        "host": chassis and chassis.host,
        "kind": chassis and chassis.kind,
        "has_private_row": chassis.has_private_row if chassis else bool(agents),
        "trouble": trouble and _pick(trouble, "kind summary"),
        "agents": agents,
        "ports": list(map(of_port, impact.ports)),
        "gateways": [_pick(r, f"router router_name port {of_role}") for r in impact.gateways],
        "external_ports": [{"name": r.port, **_pick(r, of_role)} for r in impact.external_ports],
        "stranded_ports": impact.stranded_ports,
        "stranded_routers": [role.router for role in impact.stranded_routers],
        "bridge_mappings": chassis.bridge_mappings if chassis else "",
        "missing_networks": [each for each in networks if chassis and chassis.missing([each])],
        "addresses": [address._asdict() for address in facts.addresses.get(name, ())],
        "conflicts": list(_rivals(name, facts)),
    }


def _pick(record: object, names: str) -> Fields:
    return {name: getattr(record, name) for name in names.split()}


def _lines(name: str, facts: _Facts) -> Iterator[str]:
    """A section that has nothing to say is left out."""
    judgment = facts.look.judgment
    chassis, impact = judgment.chassis.get(name), judgment.impact_of(name)
    agents = [
        f"{agent['id']} ({agent['type']}) is {agent['state']}: {agent['reason']}"
        for agent in _agents(name, facts.look.health)
    ]
    if chassis is not None:
        yield f"Chassis {name} on {chassis.host}"
    elif agents:
        yield f"Chassis {name}, of which only the Chassis_Private row is left"
    else:
        yield f"{name}: {_absence(name, judgment)}"
    if trouble := judgment.trouble_of(name):
        heading = "Critical" if trouble.kind.is_critical else "Warning"
        yield from _section(heading, [f"{trouble.host} {trouble.summary}"])
    if name in judgment.live and (at_stake := words.stranded(impact.if_stopped())):
        yield from _section("At stake", [f"stopping it strands {at_stake}"])
    yield from _section("Agents", agents or ([_NO_AGENTS[chassis.kind]] if chassis else []))
    yield from _section("Ports", _ports(impact, facts))
    if name in judgment.live and impact.dropped_ports:
        yield from _section("Dropped", [_DROPPED])
    yield from _section("Gateways", _roles(impact.gateways, judgment))
    yield from _section("External", _roles(impact.external_ports, judgment))
    if chassis is None:
        yield from _section("Removal", [_removal(name, judgment)] if agents else [])
        return
    if chassis.bridge_mappings or impact.missing_networks or impact.unmapped_external_ports:
        lacked = [each for each in sorted(facts.look.networks) if chassis.missing([each])]
        lack = f", which OVN reads as lacking {words.some_of(lacked, _MOST)}" if lacked else ""
        yield from _section("Mappings", [f"'{chassis.bridge_mappings}'{lack}"])
    yield from _section("Addresses", [f"{a.ip} ({a.type})" for a in facts.addresses.get(name, ())])
    yield from _section("Conflicts", list(map(_rival, _rivals(name, facts))))
    if chassis.kind == "local" and name not in judgment.live:
        harm = "no other chassis can register with its address"
        yield from _section("Removal", [harm, _removal(name, judgment)])


def _removal(name: str, judgment: Judgment) -> str:
    force = ["--force"] * bool(judgment.why_in_use(name))
    command = shlex.join(["rwcache", "delete", *force, *["--"] * name.startswith("-"), name])
    return f"if the host is retired or has been reinstalled, run: {command}"


def _section(heading: str, lines: list[str]) -> Iterator[str]:
    for number, line in enumerate(lines):
        yield f"  {'' if number else heading:11}{line}"


def _absence(name: str, judgment: Judgment) -> str:
    """Neutron and OVN go by the exact name, so a host that has gained a domain is another."""
    short = name.partition(".")[0].casefold()
    for other in judgment.chassis.values():
        if other.host.partition(".")[0].casefold() == short:
            return f"no chassis has exactly this name, but one has the host name {other.host}"
    return "no chassis has this name: its ovn-controller is stopped, or has never registered"


def _ports(impact: Impact, facts: _Facts) -> list[str]:
    lines = []
    for port in sorted(impact.ports, key=lambda p: (not p.stranded, not p.dropped, not p.running)):
        owner, device = facts.devices.get(port.uuid, ("", ""))
        whose = f" of {'server' if owner.startswith('compute:') else 'device'} {device}"
        lines.append(f"{port.name}{whose if device else ''} is {_state(port)}")
    return _first_few(lines, "port")


def _state(port: Port) -> str:
    if port.stranded:
        return "stranded"
    if port.incoming:
        return "migrating here"
    return "dropped" if port.dropped else "running" if port.running else "not running"


def _roles(roles: list[Role], judgment: Judgment) -> list[str]:
    """Those that are worst off come first."""
    lines = []
    for role in sorted(roles, key=lambda r: (not r.stranded, bool(r.successors), not r.active)):
        rank = "active" if role.active else "standby" if role.successors else "wanted"
        what = f"router {words.router(role)}" if role.router else f"port {role.port}"
        successor = judgment.host_of(role.successors[0]) if role.successors else "no chassis"
        is_overdue = role.stuck and role.successors
        outlook = f"{successor} {'should have taken' if is_overdue else 'would take'} over"
        lines.append(
            f"{rank} for {what}" + (f"; {outlook}" if role.active or role.stranded else "")
        )
    return _first_few(lines, "router" if roles and roles[0].router else "port")


def _first_few(lines: list[str], noun: str) -> list[str]:
    if len(lines) <= _MOST:
        return lines
    rest = words.counted(len(lines) - _MOST, f"more {noun}")
    return [*lines[:_MOST], f"and {rest}: --format json lists them all"]


def _rival(rival: Fields) -> str:
    shared = ["the same host name"] * rival["same_host"]
    shared += [f"the address {ip}" for ip in rival["same_ips"]]
    row = "" if rival["has_private_row"] else ", and no private row"
    return f"the chassis {rival['name']} on {rival['host']} has {' and '.join(shared)}{row}"
