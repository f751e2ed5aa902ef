"""What a chassis carries: bound ports and routers' gateways. Removing it cuts them off."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rwcache.ovn._client.values import Json
from rwcache.ovn._inventory import Chassis
from rwcache.ovn._southbound import Reader, Row

_GATEWAY = "chassisredirect"  # the port of a distributed router that its active gateway claims
_PINNED = "l3gateway"  # the ports of a router that lives on one chassis, and their peers


class Port(NamedTuple):
    name: str
    type: str
    up: bool
    device_owner: str  # Neutron's, or ""
    device_id: str


class Gateway(NamedTuple):
    router: str
    router_name: str  # Neutron's, or ""
    port: str
    active: bool
    successors: tuple[str, ...]  # the live chassis that could take over, the preferred one first


class Cargo(NamedTuple):
    ports: list[Port]
    gateways: list[Gateway]

    @property
    def is_in_use(self) -> bool:
        """A standby gateway is not, if another live chassis could do its job."""
        return bool(self.ports or any(g.active or not g.successors for g in self.gateways))


class Survey:
    """Asks the server for one chassis's ports. Only a gateway needs the tables of all routers."""

    def __init__(
        self, reader: Reader, everyone: list[Chassis], is_alive: Callable[[str], bool]
    ) -> None:
        self._reader = reader
        self._live = {each.uuid: each.name for each in everyone if is_alive(each.name)}

    def cargo(self, chassis: Chassis) -> Cargo:
        columns = "logical_port type external_ids datapath ha_chassis_group"
        if self._reader.has("Port_Binding", "up"):
            columns += " up"
        bound = [
            row
            for condition in bindings(self._reader, chassis)
            for row in self._reader.select("Port_Binding", columns, condition)
        ]
        ports = sorted({_port(row) for row in bound if row["type"] != _GATEWAY})
        active = {row["logical_port"]: row for row in bound if row["type"] == _GATEWAY}
        gateways = [*self._distributed(chassis, active), *self._pinned(chassis)]
        return Cargo(ports, sorted(gateways))

    def _distributed(self, chassis: Chassis, active: dict[str, Row]) -> Iterator[Gateway]:
        candidacy = ["chassis", "==", ["uuid", chassis.uuid]]
        if not active and not self._reader.select("HA_Chassis", "chassis", candidacy):
            return
        for row in self._gateway_ports:
            candidates = [c for key in row["ha_chassis_group"] for c in self._groups.get(key, ())]
            if row["logical_port"] in active or chassis.uuid in candidates:
                others = (self._live.get(uuid) for uuid in candidates if uuid != chassis.uuid)
                yield self._gateway(row, row["logical_port"] in active, tuple(filter(None, others)))

    def _pinned(self, chassis: Chassis) -> Iterator[Gateway]:
        ours = ["options", "includes", ["map", [["l3gateway-chassis", chassis.name]]]]
        columns = "logical_port datapath chassis"
        rows = self._reader.select("Port_Binding", columns, ["type", "==", _PINNED], ours)
        for datapath, row in {row["datapath"]: row for row in rows}.items():
            if "logical-router" in self._datapaths.get(datapath, {}):
                yield self._gateway(row, chassis.uuid in row["chassis"], ())

    def _gateway(self, row: Row, active: bool, successors: tuple[str, ...]) -> Gateway:
        ids, port = self._datapaths.get(row["datapath"], {}), row["logical_port"]
        return Gateway(ids.get("name") or port, ids.get("name2", ""), port, active, successors)

    @functools.cached_property
    def _gateway_ports(self) -> list[Row]:
        columns = "logical_port datapath ha_chassis_group"
        return self._reader.select("Port_Binding", columns, ["type", "==", _GATEWAY])

    @functools.cached_property
    def _groups(self) -> dict[str, list[str]]:
        """The UUIDs of each group's chassis, from the highest priority to the lowest."""
        groups, rows = self._reader.snapshot(
            {"HA_Chassis_Group": "_uuid ha_chassis", "HA_Chassis": "_uuid chassis priority"}
        )
        ranks = {row["_uuid"]: (-row["priority"], row["chassis"]) for row in rows}
        return {
            group["_uuid"]: [
                uuid
                for _, chassis in sorted(ranks[key] for key in group["ha_chassis"])
                for uuid in chassis
            ]
            for group in groups
        }

    @functools.cached_property
    def _datapaths(self) -> dict[str, dict[str, str]]:
        rows = self._reader.select("Datapath_Binding", "_uuid external_ids")
        return {row["_uuid"]: row["external_ids"] for row in rows}


def bindings(reader: Reader, chassis: Chassis) -> list[Json]:
    """The conditions that find its ports. A VM that is migrating is bound to two chassis."""
    columns = (
        name for name in ("chassis", "additional_chassis") if reader.has("Port_Binding", name)
    )
    return [[column, "includes", ["uuid", chassis.uuid]] for column in columns]


def _port(row: Row) -> Port:
    ids = row["external_ids"]
    owner, device = ids.get("neutron:device_owner", ""), ids.get("neutron:device_id", "")
    return Port(row["logical_port"], row["type"], any(row.get("up", ())), owner, device)
