"""Has the server pick out the ports that can matter, and makes records of them.

Nothing is judged here. A port too many does no harm, but a healthy cloud must give few.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from uuid import UUID

from rwcache.ovn._admin.reader import MOST_SCANS, NOTHING, PORTS, Reader, atom
from rwcache.ovn._admin.records import (
    EXTERNAL,
    GATEWAY,
    L2_GATEWAY,
    PINNED,
    REQUEST_OPTIONS,
    VIRTUAL,
    VM,
    Binding,
    Chassis,
)
from rwcache.ovn._client.values import Json, Row

_COLUMNS = (
    "logical_port type datapath chassis additional_chassis up options"
    " parent_port virtual_parent ha_chassis_group"
)
_PATCH = "patch"
_BOUND, _UNBOUND = ["chassis", "!=", NOTHING], ["chassis", "==", NOTHING]
# ovn-northd fills this in if the port asks for a chassis that exists.
_PLACED, _UNPLACED = ["requested_chassis", "!=", NOTHING], ["requested_chassis", "==", NOTHING]
_NO_NETWORKS = frozenset[str]()


def _is(kind: str) -> Json:
    return ["type", "==", kind]


def _is_none_of(*kinds: str) -> list[Json]:
    return [["type", "!=", kind] for kind in kinds]


def workload_queries(reader: Reader, chassis: Chassis) -> list[list[Json]]:
    """Return queries, one of which finds each port that is bound to a chassis, but for routers'."""
    columns = (each for each in ("chassis", "additional_chassis") if reader.has(PORTS, each))
    # A router's patch ports can keep the chassis that it was once pinned to.
    others = _is_none_of(GATEWAY, PINNED, _PATCH)
    return [[[column, "includes", atom(chassis.uuid)], *others] for column in columns]


class Fetcher:
    """For one look at the database: first pick ports, and then take their `bindings`.

    An outage can strand VMs by the hundred thousand. Where the few columns by which a port is
    picked settle its verdict, they are its record. Any other port is read again in full.
    """

    def __init__(self, reader: Reader, chassis: Iterable[Chassis]) -> None:
        self._reader = reader
        self._chassis = {each.uuid: each for each in chassis}
        self._brief: dict[UUID, Binding] = {}
        self._to_read: set[UUID] = set()
        self.networks: dict[UUID, frozenset[str]] = {}  # the physical ones, by switch
        for row in reader.select(PORTS, "datapath options", _is("localnet")):
            if name := row.options.get("network_name"):
                self.networks[row.datapath] = self.networks.get(row.datapath, _NO_NETWORKS) | {name}
        # In this order, so that a router which is being made does not seem to lack a gateway.
        self._need_gateways = self._neutron_gateway_ports()
        common = _is_none_of(VM, VIRTUAL, EXTERNAL, _PATCH, "localport", "localnet", "remote")
        self._gateways = reader.select(PORTS, "logical_port type chassis", *common)

    def pick_bound(self, hosts: Collection[UUID]) -> None:
        reader, hosts = self._reader, self._having_ports(hosts, _BOUND)
        rest = [[_BOUND]]
        if len(hosts) > MOST_SCANS and reader.has(PORTS, "requested_chassis"):
            rest = [[_BOUND, _UNPLACED], [_BOUND, _PLACED, *_is_none_of(VM)]]
            where = (_BOUND, _PLACED, _is(VM))
            for row in reader.among(PORTS, "chassis", hosts, *where, also="logical_port"):
                host = self._chassis[row.chassis].name
                self._brief[row.uuid] = Binding(row.uuid, row.logical_port, chassis=host)
        for conditions in rest:
            self._pick(reader.among(PORTS, "chassis", hosts, *conditions))

    def pick_waiting(self, hosts: Collection[UUID]) -> None:
        """Those that are shut off there or migrating there, and those that they stand by for."""
        reader = self._reader
        if reader.has(PORTS, "requested_chassis"):
            self._pick(reader.among(PORTS, "requested_chassis", hosts, _UNBOUND))
        if reader.has(PORTS, "additional_chassis"):
            migrating = ["additional_chassis", "!=", NOTHING]
            self._pick(reader.among(PORTS, "additional_chassis", hosts, migrating))
        gateways = reader.distinct("HA_Chassis", "chassis").intersection(hosts)
        members = set(_uuids(reader.among("HA_Chassis", "chassis", gateways)))
        groups = set(_uuids(reader.among("HA_Chassis_Group", "ha_chassis", members)))
        in_a_group = ["ha_chassis_group", "!=", NOTHING]
        self._pick(reader.among(PORTS, "ha_chassis_group", groups, in_a_group))

    def pick_held(self, hosts: Collection[UUID]) -> None:
        """The routers and external ports of these hosts, which may ask for one that has gone."""
        self._pick(row for row in self._gateways if row.chassis in hosts)
        external = self._reader.ports("chassis", _BOUND, _is(EXTERNAL)) if hosts else ()
        self._pick(row for row in external if row.chassis in hosts)

    def pick_unbound(self) -> None:
        """All but the VMs that are merely shut off."""
        reader = self._reader
        kinds: list[list[Json]] = [[]]
        if reader.has(PORTS, "requested_chassis"):
            kinds = [[_UNPLACED], [_PLACED, ["up", "==", True]]]
        for where in kinds:
            where += [_UNBOUND, _is(VM)]
            for row in reader.ports("logical_port options up parent_port", *where):
                up, request, parent = _is_up(row), _request(row, VM), row.parent_port or ""
                if up and (parent or not request):
                    self._to_read.add(row.uuid)
                port = Binding(row.uuid, row.logical_port, up=up, request=request, parent=parent)
                self._brief[row.uuid] = port
        self._pick(reader.ports("", _UNBOUND, _is(EXTERNAL)))
        self._pick(row for row in self._gateways if row.chassis is None)
        unscheduled = self._need_gateways - set(map(_router_port, self._gateways))
        self._pick(reader.among(PORTS, "logical_port", unscheduled, _is(_PATCH)))

    def pick_cut_off(self, live: Collection[Chassis]) -> None:
        """Those that are bound to a chassis which may lack their network."""
        held = self._gateways
        self._pick(row for row in held if row.type == L2_GATEWAY)

        holders = [self._chassis[key] for key in {r.chassis for r in held} & self._chassis.keys()]
        lacked = {n for n in set(self.networks.values()) if any(c.missing(n) for c in holders)}
        plugged = self._router_networks([s for s, n in self.networks.items() if n in lacked])
        self._pick(r for r in held if self._lacks(r.chassis, plugged.get(_router_port(r), ())))

        on_switches = [_BOUND, *_is_none_of(GATEWAY, PINNED, VIRTUAL, _PATCH)]
        hosts = self._having_ports(self._suspects(live, on_switches), *on_switches)
        rows = self._reader.among(PORTS, "chassis", hosts, *on_switches, also="datapath")
        self._pick(r for r in rows if self._lacks(r.chassis, self.networks.get(r.datapath, ())))

    def bindings(self) -> list[Binding]:
        """Return the records of the ports that were picked, and of the parents that they have."""
        rows = self._read(self._to_read)
        brief = [each for uuid, each in self._brief.items() if uuid not in self._to_read]
        parents = {_parent(row) for row in rows if _may_run(row)}
        parents -= {"", *(row.logical_port for row in rows), *(each.name for each in brief)}
        rows += self._read(_uuids(self._reader.among(PORTS, "logical_port", parents)))
        # external_ids is the largest column by far, so it is read only where it decides something.
        unasked = (r for r in rows if r.type == VM and _may_run(r) and not _request(r, VM))
        ids = self._reader.by_uuid(PORTS, "external_ids", _uuids(unasked))
        withdrawn = {row.uuid for row in ids if _is_withdrawn(row)}
        groups = self._groups(row.ha_chassis_group for row in rows if row.ha_chassis_group)

        def record(row: Row) -> Binding:
            incoming = getattr(row, "additional_chassis", ())
            networks = self.networks.get(row.datapath, _NO_NETWORKS)
            if row.type == L2_GATEWAY:
                networks = frozenset(filter(None, [row.options.get("network_name")]))
            return Binding(
                row.uuid,
                row.logical_port,
                row.type,
                self._chassis[row.chassis].name if row.chassis else None,
                _is_up(row),
                _request(row, row.type),
                _parent(row),
                row.uuid in withdrawn,
                tuple(self._chassis[key].name for key in incoming if key in self._chassis),
                networks,
                groups.get(row.ha_chassis_group, ()),
            )

        of_routers = {row: record(row) for row in rows if row.type in (GATEWAY, PINNED, _PATCH)}
        ports = (record(row) for row in rows if row.type in (VM, VIRTUAL, L2_GATEWAY, EXTERNAL))
        return [*brief, *ports, *self._routers(of_routers)]

    def _pick(self, rows: Iterable[Row]) -> None:
        self._to_read.update(_uuids(rows))

    def _having_ports(self, hosts: Collection[UUID], *where: Json) -> Collection[UUID]:
        """Among many hosts, as of those that have long been dead, few may be worth asking about."""
        if len(hosts) <= MOST_SCANS:
            return hosts
        return self._reader.distinct(PORTS, "chassis", *where).intersection(hosts)

    def _read(self, uuids: Iterable[UUID]) -> list[Row]:
        """A chassis that we do not know has registered this moment, so its ports are well."""
        rows = self._reader.by_uuid(PORTS, _COLUMNS, uuids)
        return [row for row in rows if row.chassis is None or row.chassis in self._chassis]

    def _routers(self, ports: dict[Row, Binding]) -> Iterator[Binding]:
        """Give one record for each gateway port, and one for each pinned router."""
        uuids = (row.datapath for row in ports)
        rows = self._reader.by_uuid("Datapath_Binding", "external_ids", uuids)
        # A switch has the other end of a router's port, and sometimes a twin of its gateway port.
        routers = {r.uuid: r.external_ids for r in rows if "logical-switch" not in r.external_ids}
        plugged = self._router_networks(self.networks) if routers else {}
        pinned = defaultdict(list)
        for row, port in ports.items():
            if (ids := routers.get(row.datapath)) is None:
                continue
            port = port._replace(
                router=ids.get("name") or port.name,
                router_name=ids.get("name2", ""),
                networks=plugged.get(_router_port(row), _NO_NETWORKS),
            )
            if port.type == PINNED:
                pinned[row.datapath].append(port)
            elif port.type == GATEWAY:
                yield port
            elif port.name in self._need_gateways and port.networks:
                yield port._replace(type=GATEWAY, chassis=None)
        for group in pinned.values():
            yield max(group, key=lambda port: (bool(port.chassis), bool(port.networks), port.name))

    def _neutron_gateway_ports(self) -> set[str]:
        """Neutron takes a chassis that has gone off its routers, and so their gateway ports go."""

        def marked(key: str, value: str) -> list[Json]:
            return [_is(_PATCH), ["external_ids", "includes", ["map", [[key, value]]]]]

        names = self._reader.distinct(PORTS, "logical_port", *marked("neutron:is_ext_gw", "True"))
        # An older Neutron marks only the switch's end, which then has no NAT addresses.
        where = marked("neutron:device_owner", "network:router_gateway")
        ends = self._reader.select(PORTS, "options", *where, ["nat_addresses", "==", NOTHING])
        return names | {row.options["peer"] for row in ends if "peer" in row.options}

    def _router_networks(self, switches: Collection[UUID]) -> dict[str, frozenset[str]]:
        """Return the physical networks of each router port that is plugged into these switches."""
        links = _is_none_of(VM, VIRTUAL, EXTERNAL, GATEWAY, "localport", "localnet")
        rows = self._reader.among(PORTS, "datapath", switches, *links, also="options")
        return {r.options["peer"]: self.networks[r.datapath] for r in rows if "peer" in r.options}

    def _suspects(self, live: Collection[Chassis], where: list[Json]) -> set[UUID]:
        """Return the hosts that may have a port on a switch which they cannot reach.

        Usually many hosts lack an external network with a few switches, or a few gateways lack a
        network with many VLANs. We ask about whichever are fewer.
        """
        switches_on = defaultdict(list)
        for switch, networks in self.networks.items():
            switches_on[networks].append(switch)
        found = set()
        for networks, switches in switches_on.items():
            lacking = {chassis.uuid for chassis in live if chassis.missing(networks)}
            if len(switches) > min(len(lacking), MOST_SCANS):
                found |= lacking
                continue
            for switch in switches:
                on_it = ["datapath", "==", atom(switch)]
                found |= lacking & self._reader.distinct(PORTS, "chassis", on_it, *where)
        return found

    def _groups(self, uuids: Iterable[UUID]) -> dict[UUID, tuple[str, ...]]:
        """Return the names in each HA group. A member keeps that of a chassis which has gone."""
        groups = list(self._reader.by_uuid("HA_Chassis_Group", "ha_chassis", uuids))
        keys = (key for group in groups for key in group.ha_chassis)
        members = {}
        for row in self._reader.by_uuid("HA_Chassis", "chassis priority external_ids", keys):
            chassis = self._chassis.get(row.chassis)
            if name := chassis.name if chassis else row.external_ids.get("chassis-name"):
                members[row.uuid] = -row.priority, name
        ranked = {g.uuid: sorted(members[k] for k in g.ha_chassis if k in members) for g in groups}
        return {uuid: tuple(name for _, name in group) for uuid, group in ranked.items()}

    def _lacks(self, uuid: UUID | None, networks: Collection[str]) -> bool:
        return bool(networks and uuid in self._chassis and self._chassis[uuid].missing(networks))


def _uuids(rows: Iterable[Row]) -> Iterator[UUID]:
    return (row.uuid for row in rows)


def _router_port(row: Row) -> str:
    """ovn-northd names a gateway port after the router's port."""
    return str(row.logical_port).removeprefix("cr-")


def _is_up(row: Row) -> bool:
    return bool(getattr(row, "up", False))


def _may_run(row: Row) -> bool:
    return row.chassis is not None or _is_up(row)


def _parent(row: Row) -> str:
    return row.parent_port or row.virtual_parent or ""


def _request(row: Row, kind: str) -> str:
    """During a migration it names several hosts, of which the first is where the VM runs."""
    return str(row.options.get(REQUEST_OPTIONS.get(kind), "")).partition(",")[0]


def _is_withdrawn(row: Row) -> bool:
    is_neutrons = any(key.startswith("neutron:") for key in row.external_ids)
    return is_neutrons and not row.external_ids.get("neutron:host_id")
