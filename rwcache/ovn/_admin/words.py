"""What depends on a chassis and what is in its way, in the same words everywhere."""

from collections.abc import Sequence

from rwcache.ovn._admin.impact import (
    NO_GATEWAY,
    UNCLAIMED,
    UNKNOWN_HOST,
    ExternalPort,
    Gateway,
    Impact,
)
from rwcache.ovn._admin.inventory import Chassis, lookalike

NO_FAILOVER = "no other chassis has taken over from it: can the candidates reach each other?"
WHY_DROPPED = "its switch has lost their interfaces, or their VMs have been off since a reboot"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def carried(impact: Impact) -> str:
    """Return a phrase that can follow "it carries", or "" if there is nothing."""
    parts = [
        _listed([port.name for port in impact.ports if port.bound], "bound port"),
        _listed([port.name for port in impact.ports if not port.bound], "unbound port"),
    ]
    for role in ("the last", "the active", "a standby"):
        if routers := [router(each) for each in impact.gateways if _role(each) == role]:
            parts.append(f"{role} gateway of {_listed(routers, 'router')}")
        if ports := [each.name for each in impact.external_ports if _role(each) == role]:
            parts.append(f"{role} chassis of {_listed(ports, 'external port')}")
    return " and ".join(filter(None, parts))


def stranded(impact: Impact) -> str:
    """Return a phrase that can follow "it strands"."""
    routers = list(map(router, impact.stranded_routers))
    parts = (_listed(impact.stranded_ports, "port"), _listed(routers, "router"))
    return " and ".join(filter(None, parts)) or "nothing"


def dropped(ports: list[str]) -> str:
    """Return a phrase that can follow a host's name."""
    return f"is alive, but has dropped {_listed(ports, 'port')}"


def router(gateway: Gateway) -> str:
    return f"{gateway.router} [{gateway.router_name}]" if gateway.router_name else gateway.router


def addresses(chassis: Chassis) -> str:
    return ", ".join(dict.fromkeys(address.ip for address in chassis.addresses))


def absence(name: str, everyone: list[Chassis]) -> str:
    """Why ports or routers may be asking for a name that no chassis has."""
    if name == UNKNOWN_HOST:
        return "these ports have lost their chassis, and no requested-chassis says which"
    if name == NO_GATEWAY:
        return "these routers have an external network, and Neutron gives them no gateway chassis"
    if name == UNCLAIMED:
        return "no chassis has taken these: are there candidates, and can they reach each other?"
    if other := lookalike(name, everyone):
        return f"no chassis has exactly this name, but {other.name} has the host name {other.host}"
    return "no chassis has this name: its ovn-controller is stopped, or has never registered"


def unmapped(impact: Impact) -> str:
    networks = {name for part in impact for each in part for name in each.missing_networks}
    return f"it has no bridge mapping for {', '.join(sorted(networks))}"


def leftover(chassis: Chassis) -> str:
    return (
        f"the chassis {chassis.name} on {chassis.host} has no private row, "
        f"and keeps any other from registering with {addresses(chassis)}"
    )


def namesakes(host: str, group: list[Chassis]) -> str:
    return f"{len(group)} chassis have the host name {host}: {some_of([c.name for c in group], 3)}"


def _listed(names: list[str], noun: str) -> str:
    return f"{counted(len(names), noun)} ({some_of(names, 3)})" if names else ""


def _role(duty: Gateway | ExternalPort) -> str:
    return "the last" if not duty.successors else "the active" if duty.active else "a standby"
