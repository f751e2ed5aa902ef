"""What depends on a chassis, and so what it strands if it stops."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

# The name for ports that have lost their chassis, and do not say which one it was.
UNKNOWN_HOST = "(unknown host)"
# And for Neutron's routers that have an external network, and no gateway chassis at all.
NO_GATEWAY = "(no gateway)"
# And for other routers and external ports that no chassis holds.
UNCLAIMED = "(unclaimed)"

FAILOVER_TIME = 60.0  # ample for a failover or a controller's restart, which take a few seconds


class Port(NamedTuple):
    """A port that no other chassis can take over, such as a VM's."""

    name: str
    type: str
    up: bool  # one that loses its chassis keeps this
    device_owner: str  # Neutron's, or ""
    device_id: str
    bound: bool  # or else it only asks for this chassis
    incoming: bool  # its VM is migrating to this chassis, and still runs on another
    dropped: bool  # it lost its chassis while it was up. A VM that is shut off goes down first.
    missing_networks: tuple[str, ...] = ()  # if it is bound, and has no bridge to its network


class Gateway(NamedTuple):
    router: str
    router_name: str  # Neutron's, or ""
    port: str
    active: bool
    successors: tuple[str, ...]  # the live chassis that could take over, the preferred one first
    missing_networks: tuple[str, ...] = ()  # if this chassis has no bridge to the router's network
    stuck: bool = False  # this chassis is long dead, and yet no successor has taken over


class ExternalPort(NamedTuple):
    """An SR-IOV or bare-metal port, to which one chassis of a group gives DHCP and metadata."""

    name: str
    active: bool
    successors: tuple[str, ...]
    missing_networks: tuple[str, ...] = ()
    stuck: bool = False


_Duty = TypeVar("_Duty", Gateway, ExternalPort)


def is_stranded(duty: Gateway | ExternalPort) -> bool:
    """Whether nobody serves it while its chassis is away."""
    return duty.stuck or not duty.successors


def _held_in_vain(duties: tuple[_Duty, ...]) -> tuple[_Duty, ...]:
    held = (each for each in duties if each.active and each.missing_networks)
    return tuple(each._replace(successors=()) for each in held)


class Impact(NamedTuple):
    ports: tuple[Port, ...] = ()
    gateways: tuple[Gateway, ...] = ()
    external_ports: tuple[ExternalPort, ...] = ()

    @property
    def stranded_ports(self) -> list[str]:
        """The names of those that nothing else serves while this chassis is away."""
        own = [port.name for port in self.ports if not port.incoming]
        return own + [port.name for port in self.external_ports if is_stranded(port)]

    @property
    def stranded_routers(self) -> list[Gateway]:
        """One gateway for each router that no other chassis serves while this one is away."""
        return list({each.router: each for each in self.gateways if is_stranded(each)}.values())

    @property
    def dropped_ports(self) -> list[str]:
        """On a live chassis, these are cut off, or else their VMs have been off since a reboot."""
        return [port.name for port in self.ports if port.dropped]

    @property
    def while_alive(self) -> "Impact":
        """What it holds and cannot serve. Since it is alive, nobody takes that over."""
        ports = tuple(port for port in self.ports if port.missing_networks)
        return Impact(ports, _held_in_vain(self.gateways), _held_in_vain(self.external_ports))

    @property
    def strands(self) -> bool:
        return bool(self.stranded_ports or self.stranded_routers)

    @property
    def is_in_use(self) -> bool:
        """A standby is not, if another live chassis could do its job."""
        duties: list[Gateway | ExternalPort] = [*self.gateways, *self.external_ports]
        return bool(self.ports) or any(duty.active or not duty.successors for duty in duties)


def combined(impacts: Iterable[Impact]) -> Impact:
    """Return the impact of several chassis, such as a host's old one and its new one."""
    return Impact(*(tuple(sorted(set().union(*parts))) for parts in zip(*impacts, strict=True)))
