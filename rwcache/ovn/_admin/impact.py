"""What depends on each chassis, and which of that is stranded. Pure functions of the records."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from uuid import UUID

from rwcache.ovn._admin.records import EXTERNAL, GATEWAY, PINNED, VIRTUAL, Binding, Records

_FAILOVER_TIME = 60.0  # ample for a failover, which takes a few seconds


class Port(NamedTuple):
    """A port that no other chassis can take over, such as a VM's."""

    name: str
    uuid: UUID
    type: str
    up: bool
    bound: bool  # or else it only asks for this chassis
    incoming: bool = False  # its VM is migrating to this chassis, and still runs on another
    running: bool = False
    missing_networks: tuple[str, ...] = ()  # if it is bound, and has no bridge to its network
    stranded: bool = False

    @property
    def dropped(self) -> bool:
        """It lost its chassis while it was up. A VM that is shut off goes down first."""
        return self.running and not self.bound


class Role(NamedTuple):
    """A chassis's part in serving a router or an external port."""

    port: str
    router: str  # "" for an external port
    router_name: str  # Neutron's, or ""
    active: bool
    successors: tuple[str, ...]  # the chassis that would serve it without this one, in turn
    missing_networks: tuple[str, ...]  # if this chassis has no bridge to its network
    stuck: bool  # this chassis is long dead, and yet nobody has taken over
    stranded: bool


@dataclasses.dataclass
class Impact:
    ports: list[Port] = dataclasses.field(default_factory=list)
    roles: list[Role] = dataclasses.field(default_factory=list)

    @property
    def gateways(self) -> list[Role]:
        return [role for role in self.roles if role.router]

    @property
    def external_ports(self) -> list[Role]:
        return [role for role in self.roles if not role.router]

    @property
    def stranded_ports(self) -> list[str]:
        external = dict.fromkeys(role.port for role in self.external_ports if role.stranded)
        return [*(port.name for port in self.ports if port.stranded), *external]

    @property
    def stranded_routers(self) -> list[Role]:
        """One gateway for each router."""
        return list({role.router: role for role in self.gateways if role.stranded}.values())

    @property
    def strands(self) -> bool:
        return any(port.stranded for port in self.ports) or any(r.stranded for r in self.roles)

    @property
    def running_ports(self) -> list[str]:
        served = (r.port for r in self.external_ports if r.active and not r.missing_networks)
        return [*(port.name for port in self.ports if port.running), *served]

    @property
    def dropped_ports(self) -> list[str]:
        return [port.name for port in self.ports if port.dropped]

    @property
    def unmapped_external_ports(self) -> list[Role]:
        return [role for role in self.external_ports if role.active and role.missing_networks]

    @property
    def missing_networks(self) -> list[str]:
        """Those that its stranded ports and routers need."""
        everything: list[Port | Role] = [*self.ports, *self.roles]
        return sorted({n for each in everything if each.stranded for n in each.missing_networks})

    def if_stopped(self) -> "Impact":
        """Return it as it would be if its chassis, which is alive, went away."""
        ports = [port._replace(stranded=port.running) for port in self.ports]
        held = (r for r in self.roles if r.active and (r.router or not r.missing_networks))
        return Impact(ports, [role._replace(stranded=not role.successors) for role in held])


def combined(impacts: Iterable[Impact]) -> Impact:
    """Return the impact of several chassis, such as a host's old one and its new one."""
    total = Impact()
    for each in impacts:
        total.ports += each.ports
        total.roles += each.roles
    return total


class Placement:
    """Gives each binding to the chassis that it depends on, if there are any.

    `impacts` is by a chassis's name, or else by a name that is asked for in vain.
    """

    def __init__(self, records: Records) -> None:
        self.impacts: dict[str, Impact] = defaultdict(Impact)
        self.unserved: list[Binding] = []  # routers and external ports, with no host to blame
        self.hostless = 0  # other ports
        self._now = records.now
        self._chassis = {chassis.name: chassis for chassis in records.chassis}
        self._live = records.live()
        # As OVN reads a request: a chassis's name, or else its host's. Of namesakes, the live one.
        self._called = {each.host: each.name for each in (*records.chassis, *self._live.values())}
        self._called |= {name: name for name in self._chassis}
        self._bindings = {binding.name: binding for binding in records.bindings}
        for _, binding in sorted(self._bindings.items()):
            if binding.type in (GATEWAY, PINNED, EXTERNAL):
                self._place_roles(binding)
            else:
                self._place_port(binding)

    def is_away(self, name: str) -> bool:
        """Remote chassis and hardware switches answer no pings, so they are never known to be."""
        chassis = self._chassis.get(name)
        return chassis is None or (chassis.kind == "local" and name not in self._live)

    def _host_of(self, binding: Binding) -> str:
        return binding.chassis or self._called.get(binding.request, binding.request)

    def _missing(self, name: str, binding: Binding) -> tuple[str, ...]:
        return self._chassis[name].missing(binding.networks) if name in self._chassis else ()

    def _place_port(self, binding: Binding) -> None:
        bound = binding.chassis is not None
        if binding.type == VIRTUAL and not bound:
            return
        port = Port(binding.name, binding.uuid, binding.type, binding.up, bound)
        for name in binding.incoming:
            self.impacts[name].ports.append(port._replace(incoming=True))
        parent = self._bindings.get(binding.parent, binding)
        if not (host := self._host_of(binding) or self._host_of(parent)):
            self.hostless += not binding.parent
            return
        # Neutron places only the parent of a trunk, and a subport cannot run without it.
        running = (
            all(each.chassis or each.up for each in (binding, parent)) and not parent.withdrawn
        )
        missing = self._missing(host, binding) if bound and binding.type != VIRTUAL else ()
        stranded = running and (self.is_away(host) or (host in self._live and bool(missing)))
        self.impacts[host].ports.append(
            port._replace(running=running, missing_networks=missing, stranded=stranded)
        )

    def _place_roles(self, binding: Binding) -> None:
        holder = binding.chassis
        names = list(dict.fromkeys(filter(None, (*binding.candidates, self._host_of(binding)))))
        if binding.router in ("bgp-lr-main", *(f"bgp-lr-{name}" for name in names)):
            return  # Neutron's BGP plug-in makes these for each chassis, and they serve only that
        is_held = holder is not None and not self.is_away(holder)
        is_explained = holder is not None
        for name in names:
            # OVN goes by priority alone, so a candidate that lacks the network shuts out the rest.
            others = (each for each in binding.candidates if each != name and each in self._live)
            able = itertools.takewhile(lambda each: not self._missing(each, binding), others)
            successors, missing = tuple(able), self._missing(name, binding)
            stuck = name == (holder or names[0]) and self._is_long_dead(name)
            if missing and not binding.router:
                stranded = False  # it could never serve this external port
            elif self.is_away(name):
                stranded = not is_held and (stuck or not successors)
            else:
                stranded = name == holder and name in self._live and bool(missing)
            is_explained |= stranded
            what = binding.name, binding.router, binding.router_name
            role = Role(*what, name == holder, successors, missing, stuck, stranded)
            self.impacts[name].roles.append(role)
        if not is_explained:
            self.unserved.append(binding)

    def _is_long_dead(self, name: str) -> bool:
        """A heartbeat far in the future is no sign of life either."""
        chassis = self._chassis.get(name)
        if chassis is None or not self.is_away(name):
            return False
        return abs(self._now - chassis.heartbeat) >= _FAILOVER_TIME
