"""What a chassis carries and what is in its way, in the same words for every command."""

from rwcache.cli._output import counted, some_of
from rwcache.ovn._cargo import Cargo, Gateway
from rwcache.ovn._inventory import Chassis


def cargo(carried: Cargo) -> str:
    """Return a phrase that can follow "it carries", or "" if there is nothing."""
    parts = []
    if ports := [port.name for port in carried.ports]:
        parts.append(f"{counted(len(ports), 'bound port')} ({some_of(ports, 3)})")
    routers: dict[str, list[str]] = {"the last": [], "the active": [], "a standby": []}
    for each in carried.gateways:
        role = "the last" if not each.successors else "the active" if each.active else "a standby"
        routers[role].append(router(each))
    for role, names in routers.items():
        if names:
            parts.append(f"{role} gateway of {counted(len(names), 'router')} ({some_of(names, 3)})")
    return " and ".join(parts)


def router(gateway: Gateway) -> str:
    return f"{gateway.router} [{gateway.router_name}]" if gateway.router_name else gateway.router


def leftover(chassis: Chassis) -> str:
    ips = ", ".join(dict.fromkeys(address.ip for address in chassis.addresses))
    return (
        f"the chassis {chassis.name} on {chassis.host} has no private row, "
        f"and keeps any other from registering with {ips}"
    )


def namesakes(host: str, group: list[Chassis]) -> str:
    return f"{len(group)} chassis have the host name {host}: {some_of([c.name for c in group], 3)}"
