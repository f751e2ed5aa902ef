"""The routers and external ports that a chassis serves, and who could really take each over."""

import time
from collections.abc import Container, Iterable, Iterator
from uuid import UUID

from rwcache.ovn._admin.bridges import Networks
from rwcache.ovn._admin.impact import FAILOVER_TIME, NO_GATEWAY, UNCLAIMED, ExternalPort, Gateway
from rwcache.ovn._admin.inventory import Chassis
from rwcache.ovn._admin.reader import NOTHING, Reader, reference
from rwcache.ovn._client.values import Json, Row

GATEWAY = "chassisredirect"  # the port of a distributed router that its active gateway claims
PINNED = "l3gateway"  # the ports of a router that lives on one chassis, and their peers
EXTERNAL = "external"

_COLUMNS = "logical_port type chassis options datapath ha_chassis_group"
_MEMBER_COLUMNS = "chassis priority external_ids"

# A chassis, or the name of one that may have gone.
Owner = Chassis | str


def duties(
    reader: Reader, by_switch: Networks, wanted: dict[UUID, Chassis], live: dict[UUID, Chassis]
) -> Iterator[tuple[Owner, Gateway | ExternalPort]]:
    """Give those of the wanted chassis, and of all that have gone."""
    groups = _groups(reader, wanted)
    ports = _ports(reader, wanted, groups)
    datapaths = reader.by_uuid("Datapath_Binding", "external_ids", (p.datapath for p in ports))
    placed = [port for port in ports if port.ha_chassis_group in groups or port.type == PINNED]
    networks = _physical_networks(reader, by_switch, placed)
    for port in _one_for_each_pinned_router(ports, networks):
        ids = datapaths[port.datapath].external_ids if port.datapath in datapaths else {}
        if port.type != EXTERNAL and "logical-switch" in ids:
            continue  # the twin, on a switch, of a port that the router has too
        members = groups.get(port.ha_chassis_group, [])
        needed = networks.get(port.uuid, ())
        able = [live[m.chassis] for m in members if m.chassis in live]
        able = [chassis for chassis in able if not chassis.missing(needed)]
        # If nobody holds it, the first of its group should.
        holder = wanted.get(members[0].chassis if members and not port.chassis else port.chassis)
        for owner in _owners(port, members, wanted):
            name = owner if isinstance(owner, str) else owner.name
            active = isinstance(owner, Chassis) and port.chassis == owner.uuid
            successors = tuple(chassis.name for chassis in able if chassis.name != name)
            stuck = owner is holder and _is_long_dead(holder, live)
            router = ids.get("name") or port.logical_port
            missing = owner.missing(needed) if isinstance(owner, Chassis) else ()
            if port.type == EXTERNAL:
                yield owner, ExternalPort(port.logical_port, active, successors, missing, stuck)
            elif not _serves_only_its_chassis(router, name):
                names = router, ids.get("name2", ""), port.logical_port
                yield owner, Gateway(*names, active, successors, missing, stuck)


def holders(reader: Reader) -> set[UUID]:
    """Return the chassis that are active for a router or an external port."""
    where = (["type", "==", kind] for kind in (GATEWAY, PINNED, EXTERNAL))
    return {uuid for each in where for (uuid,) in reader.distinct("Port_Binding", "chassis", each)}


def unscheduled(reader: Reader, by_switch: Networks) -> Iterator[tuple[Owner, Gateway]]:
    """Neutron takes a gateway chassis that has gone off its routers, even the last one."""

    def marked(key: str, value: str, *where: Json) -> list[Row]:
        mark = ["external_ids", "includes", ["map", [[key, value]]]]
        patch = ["type", "==", "patch"]
        return reader.select("Port_Binding", "logical_port options", patch, mark, *where)

    rows = marked("neutron:is_ext_gw", "True")
    names = {row.logical_port for row in rows if "chassis-redirect-port" not in row.options}
    # An older Neutron marks only the switch's end, which has no NAT addresses without a gateway.
    rows = marked(
        "neutron:device_owner", "network:router_gateway", ["nat_addresses", "==", NOTHING]
    )
    names |= {row.options["peer"] for row in rows if "peer" in row.options}
    found = _called(reader, {*names, *(f"cr-{name}" for name in names)})
    ports = [found[name] for name in names if name in found and f"cr-{name}" not in found]
    networks = _physical_networks(reader, by_switch, ports)
    for gateway in _unserved(reader, [port for port in ports if networks[port.uuid]]):
        yield NO_GATEWAY, gateway


def unclaimed(
    reader: Reader, explained: Container[str]
) -> Iterator[tuple[Owner, Gateway | ExternalPort]]:
    """A chassis that could take over may not do so, or a group may have been emptied.

    `explained` has ports to omit.
    """
    unbound = (["chassis", "==", NOTHING], ["type", "==", GATEWAY])
    ports = reader.select("Port_Binding", _COLUMNS, *unbound)
    for gateway in _unserved(reader, [p for p in ports if p.logical_port not in explained]):
        if not _serves_only_its_chassis(gateway.router, ""):
            yield UNCLAIMED, gateway
    # One that was never up may do without a chassis, as in a cloud that has no gateways.
    if reader.has("Port_Binding", "up"):
        lost = (["chassis", "==", NOTHING], ["type", "==", EXTERNAL], ["up", "==", True])
        for port in reader.select("Port_Binding", _COLUMNS, *lost):
            if port.ha_chassis_group and port.logical_port not in explained:
                yield UNCLAIMED, ExternalPort(port.logical_port, False, ())


def _unserved(reader: Reader, ports: list[Row]) -> Iterator[Gateway]:
    datapaths = reader.by_uuid("Datapath_Binding", "external_ids", (p.datapath for p in ports))
    for port in (port for port in ports if port.datapath in datapaths):
        ids, name = datapaths[port.datapath].external_ids, port.logical_port
        if "logical-switch" not in ids:
            yield Gateway(ids.get("name") or name, ids.get("name2", ""), name, False, ())


def _is_long_dead(chassis: Chassis, live: Container[UUID]) -> bool:
    """A heartbeat far in the future is no sign of life either."""
    is_dead = chassis.kind == "local" and chassis.uuid not in live
    return is_dead and abs(time.time() - chassis.heartbeat) >= FAILOVER_TIME


def _serves_only_its_chassis(router: str, chassis: str) -> bool:
    """Neutron's BGP plug-in gives each chassis a router, and a port of the main one to reach it."""
    return router in ("bgp-lr-main", f"bgp-lr-{chassis}")


def _owners(port: Row, members: list[Row], wanted: dict[UUID, Chassis]) -> set[Owner]:
    uuids = {port.chassis, *(member.chassis for member in members)}
    names = {m.external_ids.get("chassis-name") for m in members if m.chassis is None}
    if port.type == PINNED and port.chassis is None:
        names.add(port.options.get("l3gateway-chassis"))
    return {*(wanted[uuid] for uuid in uuids if uuid in wanted), *filter(None, names)}


def _groups(reader: Reader, wanted: dict[UUID, Chassis]) -> dict[UUID, list[Row]]:
    """The groups with a wanted or a missing chassis, and their members from first to last."""
    where = [["chassis", "==", value] for value in (NOTHING, *map(reference, wanted))]
    ours = reader.select_any("HA_Chassis", "chassis", where)
    where = [["ha_chassis", "includes", reference(member.uuid)] for member in ours]
    groups = reader.select_any("HA_Chassis_Group", "ha_chassis", where)
    uuids = (uuid for group in groups for uuid in group.ha_chassis)
    members = reader.by_uuid("HA_Chassis", _MEMBER_COLUMNS, uuids)
    return {
        group.uuid: sorted(
            (members[uuid] for uuid in group.ha_chassis if uuid in members),
            key=lambda member: -member.priority,
        )
        for group in groups
    }


def _ports(reader: Reader, wanted: dict[UUID, Chassis], groups: dict[UUID, list[Row]]) -> list[Row]:
    where = [["ha_chassis_group", "==", reference(uuid)] for uuid in groups]
    where += [["chassis", "==", reference(uuid)] for uuid in wanted]
    unbound = (["chassis", "==", NOTHING], ["type", "==", PINNED])
    rows = reader.select_any("Port_Binding", _COLUMNS, where)
    rows += reader.select("Port_Binding", _COLUMNS, *unbound)
    return [row for row in rows if row.type in (GATEWAY, PINNED, EXTERNAL)]


def _one_for_each_pinned_router(ports: list[Row], networks: Networks) -> list[Row]:
    """A port that is bound stands for the router, and of those one on a physical network."""

    def rank(port: Row) -> tuple[bool, bool, str]:
        return port.chassis is not None, bool(networks.get(port.uuid)), port.logical_port

    pinned = {port.datapath: port for port in sorted(ports, key=rank) if port.type == PINNED}
    return [*(port for port in ports if port.type != PINNED), *pinned.values()]


def _called(reader: Reader, names: Iterable[str | None]) -> dict[str | None, Row]:
    where = (["logical_port", "==", name] for name in names if name)
    return {row.logical_port: row for row in reader.select_any("Port_Binding", _COLUMNS, where)}


def _physical_networks(reader: Reader, by_switch: Networks, ports: list[Row]) -> Networks:
    """For each port, those of the switch that it is on, or that its router port is plugged into."""
    router_ports = _called(reader, {port.options.get("distributed-port") for port in ports})
    peers = _called(reader, {port.options.get("peer") for port in (*ports, *router_ports.values())})
    found = {}
    for port in ports:
        router_port = router_ports.get(port.options.get("distributed-port"), port)
        on_switch = peers.get(router_port.options.get("peer"), port)
        found[port.uuid] = by_switch.get(on_switch.datapath, frozenset())
    return found
