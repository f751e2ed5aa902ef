"""The plain facts that hosts are judged by."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple
from uuid import UUID

# Types of port.
VM = ""
VIRTUAL = "virtual"  # an address that moves between VMs
L2_GATEWAY = "l2gateway"
EXTERNAL = "external"  # SR-IOV or bare metal, to which one chassis of a group gives DHCP
GATEWAY = "chassisredirect"  # the port of a distributed router that its active gateway claims
PINNED = "l3gateway"  # a port of a router that lives on one chassis

# The types that depend on a host, each with the option in which it asks for one by name.
REQUEST_OPTIONS = {
    VM: "requested-chassis",
    L2_GATEWAY: "l2gateway-chassis",
    PINNED: "l3gateway-chassis",
    VIRTUAL: None,  # it goes where its address is used
    EXTERNAL: None,  # these two have an HA group
    GATEWAY: None,
}


class Address(NamedTuple):
    type: str
    ip: str


class Chassis(NamedTuple):
    uuid: UUID
    name: str
    host: str
    kind: Literal["local", "remote", "vtep"] = "local"  # only a local one answers our pings
    has_private_row: bool = True
    is_gateway: bool = False
    bridge_mappings: str = ""
    heartbeat: float = 0.0  # when its controller last answered, by its host's clock

    @property
    def is_leftover(self) -> bool:
        """It is no agent, yet no other chassis can register with its address."""
        return self.kind == "local" and not self.has_private_row

    def missing(self, networks: Collection[str]) -> tuple[str, ...]:
        """Return a switch's physical networks if it lacks them all. One segment is enough."""
        is_cut_off = _mapped(self.bridge_mappings).isdisjoint(networks)
        return tuple(sorted(networks)) if is_cut_off else ()


@functools.lru_cache(maxsize=1024)
def _mapped(mappings: str) -> frozenset[str]:
    """As ovn-controller reads them: it keeps spaces, and gives up at the first malformed item."""
    networks = set()
    for item in mappings.split(","):
        network, _, bridge = item.partition(":")
        if not network or not bridge:
            break
        if bridge == bridge.strip():  # no device has a space in its name
            networks.add(network)
    return frozenset(networks)


class DownAgent(NamedTuple):
    id: str
    chassis: str
    type: str  # as in the metrics' labels
    reason: str = ""
    superseded: bool = False  # a metadata agent beside an OVN Neutron agent may be a leftover

    @property
    def is_controller(self) -> bool:
        return self.id == self.chassis


class Binding(NamedTuple):
    """A port. Chassis are given by name."""

    uuid: UUID
    name: str
    type: str = VM
    chassis: str | None = None
    up: bool = False  # only a live controller clears this
    request: str = ""  # the first host or chassis that it asks for
    parent: str = ""  # the port of its trunk, or the one that has its virtual address
    withdrawn: bool = False  # it is Neutron's, and Neutron gives it no host
    incoming: tuple[str, ...] = ()  # the chassis that its VM is migrating to
    networks: frozenset[str] = frozenset()  # the physical ones that it is on
    candidates: tuple[str, ...] = ()  # its HA group, by falling priority
    router: str = ""
    router_name: str = ""  # Neutron's


class Records(NamedTuple):
    """`bindings` may leave out those that live hosts serve well, which change no verdict."""

    chassis: Sequence[Chassis]
    down: Sequence[DownAgent]
    bindings: Sequence[Binding]
    departed: Mapping[str, str]  # by name, the host of each chassis that we saw go while it lived
    now: float

    def live(self) -> dict[str, Chassis]:
        """Return the chassis whose controllers answer, by name."""
        silent = {agent.chassis for agent in self.down if agent.is_controller}
        agents = (each for each in self.chassis if each.kind == "local" and each.has_private_row)
        return {each.name: each for each in agents if each.name not in silent}
