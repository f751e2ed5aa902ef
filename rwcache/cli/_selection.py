"""The agents that --host, --zone and --type select."""

from argparse import Namespace
from collections.abc import Collection
from typing import NamedTuple

from rwcache import Agent


class Selection(NamedTuple):
    agents: list[Agent]
    # What matched nothing, in words, or "". One mistyped host among several counts too,
    # or a check would stay green for a host that it never looks at.
    missing: str
    # For each --host that is not exactly a host's name, what it matched. Neutron is less lenient.
    loose_matches: list[str]


def select(everyone: Collection[Agent], arguments: Namespace) -> Selection:
    hosts: set[str] = set()
    zones: set[str] = set()
    unknown, loose = [], []
    known_hosts = {agent.host for agent in everyone}
    known_zones = {zone for agent in everyone for zone in agent.availability_zones}
    for name in arguments.host or ():
        hosts |= (found := hosts_called(name, known_hosts))
        if not found:
            unknown.append(f"--host {name!r}")
        elif name not in found:
            loose.append(f"--host {name!r} matched {' and '.join(sorted(found))}")
    for name in arguments.zone or ():
        zones.add(name.strip())
        if name.strip() not in known_zones:
            unknown.append(f"--zone {name!r}")
    agents = [
        agent
        for agent in everyone
        if (not arguments.host or agent.host in hosts)
        and (not arguments.zone or not zones.isdisjoint(agent.availability_zones))
        and (not arguments.type or agent.type in arguments.type)
    ]
    agents.sort(key=lambda agent: (agent.host, agent.type, agent.id))
    if unknown:
        return Selection(agents, f"no agent matches {' or '.join(unknown)}", loose)
    return Selection(agents, "" if agents else "no agent matches", loose)


def hosts_called(name: str, hosts: set[str]) -> set[str]:
    """An exact match, or else the same name in any letter case, with or without a domain."""
    if name in hosts:
        return {name}
    wanted = _plain(name)
    if not wanted:
        return set()
    same = {host for host in hosts if _plain(host) == wanted}
    if same and "." in wanted:
        return same
    return {
        host
        for host in hosts
        if _plain(host).partition(".")[0] == wanted or _plain(host) == wanted.partition(".")[0]
    }


def _plain(name: str) -> str:
    return name.strip().removesuffix(".").casefold()
