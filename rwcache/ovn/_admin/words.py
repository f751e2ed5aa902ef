"""What depends on a chassis, in the same words everywhere."""

from collections.abc import Iterable, Sequence

from rwcache.ovn._admin.impact import Impact, Role
from rwcache.ovn._admin.records import Binding


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def listed(names: Sequence[str], noun: str) -> str:
    return f"{counted(len(names), noun)} ({some_of(names)})" if names else ""


def routers(found: Iterable[Role | Binding]) -> str:
    """By the names that their owners gave them, where they have any."""
    return listed([each.router_name or each.router for each in found], "router")


def router(found: Role | Binding) -> str:
    return f"{found.router} [{found.router_name}]" if found.router_name else found.router


def unserved_routers(ports: Sequence[Binding]) -> str:
    return f"no gateway holds {routers(ports)}"


def unserved_external_ports(ports: Sequence[Binding]) -> str:
    return f"no chassis holds {counted(len(ports), 'external port')}"


def stranded(impact: Impact) -> str:
    """Return a phrase that can follow "it strands", or "" if there is nothing."""
    amounts = {"port": len(impact.stranded_ports), "router": len(impact.stranded_routers)}
    return " and ".join(counted(number, noun) for noun, number in amounts.items() if number)


def lack(networks: Iterable[str]) -> str:
    return f"lacks a bridge mapping for {some_of(sorted(set(networks)))}"


def carried(impact: Impact) -> str:
    """Return a phrase that can follow "it carries", or "" if there is nothing."""
    parts = [
        listed([port.name for port in impact.ports if port.bound], "bound port"),
        listed([port.name for port in impact.ports if not port.bound], "unbound port"),
    ]
    for rank in ("the last", "the active", "a standby"):
        if gateways := [each for each in impact.gateways if _rank(each) == rank]:
            parts.append(f"{rank} gateway of {routers(gateways)}")
        if ports := [each.port for each in impact.external_ports if _rank(each) == rank]:
            parts.append(f"{rank} chassis of {listed(ports, 'external port')}")
    return " and ".join(filter(None, parts))


def _rank(role: Role) -> str:
    return "the last" if not role.successors else "the active" if role.active else "a standby"
