"""The Chassis rows as a whole: their names and addresses, and which are in each other's way."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple
from uuid import UUID

from rwcache.ovn._admin.reader import Reader
from rwcache.ovn._site.rows import BRIDGE_MAPPINGS, REMOTE_OPTION, is_set

Kind = Literal["local", "remote", "vtep"]


class Address(NamedTuple):
    type: str
    ip: str


class Chassis(NamedTuple):
    uuid: UUID
    name: str
    host: str
    kind: Kind  # only a local one has an ovn-controller that answers to us
    has_private_row: bool
    addresses: tuple[Address, ...]
    bridge_mappings: str
    heartbeat: float  # when its controller last answered, by its host's clock, or 0

    @property
    def is_leftover(self) -> bool:
        """It is no agent, yet no other chassis can register with its address."""
        return self.kind == "local" and not self.has_private_row

    def lacks(self, networks: Iterable[str]) -> list[str]:
        """Return the physical networks that it has no bridge for."""
        pairs = (mapping.partition(":") for mapping in self.bridge_mappings.split(","))
        return sorted(set(networks) - {name.strip() for name, _, bridge in pairs if bridge.strip()})

    def missing(self, networks: Collection[str]) -> tuple[str, ...]:
        """Return a switch's physical networks if it lacks them all. One segment is enough."""
        lacked = self.lacks(networks)
        return tuple(lacked) if len(lacked) == len(networks) else ()


class Rival(NamedTuple):
    """Another chassis with the same host name, or some of the same addresses."""

    chassis: Chassis
    same_host: bool
    same_ips: list[str]


def read_chassis(reader: Reader) -> list[Chassis]:
    columns = "name hostname encaps other_config vtep_logical_switches"
    rows, private_rows, encaps = reader.snapshot(
        {"Chassis": columns, "Chassis_Private": "name nb_cfg_timestamp", "Encap": "type ip"}
    )
    beats = {row.name: getattr(row, "nb_cfg_timestamp", 0) / 1000 for row in private_rows}
    addresses = {row.uuid: Address(row.type, row.ip) for row in encaps}
    found = []
    for row in sorted(rows, key=lambda row: (row.hostname, row.name)):
        options = row.other_config
        is_vtep = is_set(options, "is-vtep") or row.vtep_logical_switches
        kind: Kind = "remote" if is_set(options, REMOTE_OPTION) else "vtep" if is_vtep else "local"
        own = tuple(sorted(addresses[uuid] for uuid in row.encaps))
        name, mappings = row.name, options.get(BRIDGE_MAPPINGS, "")
        private, beat = name in beats, beats.get(name, 0)
        found.append(Chassis(row.uuid, name, row.hostname, kind, private, own, mappings, beat))
    return found


def count_datapaths(reader: Reader) -> int:
    """Return how many logical switches and routers there are."""
    return len(set(reader.distinct("Datapath_Binding", "_uuid")))


def namesakes(everyone: Iterable[Chassis]) -> dict[str, list[Chassis]]:
    """By host name, the local chassis that share one. Neutron may bind a port to any of them."""
    by_host = defaultdict(list)
    for chassis in everyone:
        if chassis.kind == "local" and chassis.host:
            by_host[chassis.host].append(chassis)
    return {host: group for host, group in by_host.items() if len(group) > 1}


def lookalike(name: str, everyone: Iterable[Chassis]) -> Chassis | None:
    """Return a chassis whose host has this name, but for its domain or its letter case."""
    short = name.partition(".")[0].casefold()
    return next((c for c in everyone if c.host.partition(".")[0].casefold() == short), None)


def rivals(chassis: Chassis, everyone: list[Chassis]) -> list[Rival]:
    sharing = namesakes(everyone).get(chassis.host, [])
    ips = {address.ip for address in chassis.addresses}
    found = []
    for other in everyone:
        if other is not chassis and other.kind == chassis.kind == "local":
            same_ips = sorted(ips.intersection(address.ip for address in other.addresses))
            if same_ips or other in sharing:
                found.append(Rival(other, other in sharing, same_ips))
    return found
