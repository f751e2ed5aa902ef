"""Finds the impact of some chassis, and of all that have gone. Every command asks this here.

The server picks out the rows, so the work here grows with the trouble and not with the cloud.
The database remembers a chassis that has gone wherever something still asks for it by name: in a
port's requested-chassis, a pinned router's l3gateway-chassis, and an HA_Chassis's chassis-name.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple
from uuid import UUID

from rwcache.ovn._admin import bridges, failover
from rwcache.ovn._admin.impact import UNKNOWN_HOST, ExternalPort, Gateway, Impact, Port, is_stranded
from rwcache.ovn._admin.inventory import Chassis, lookalike
from rwcache.ovn._admin.reader import NOTHING, Reader, reference
from rwcache.ovn._client.values import Json, Row

_PORT_COLUMNS = "logical_port type datapath chassis additional_chassis options external_ids up"
# A router's patch ports can keep the chassis that it was once pinned to.
_NOT_A_WORKLOAD = (failover.GATEWAY, failover.PINNED, "patch")

_Item = Port | Gateway | ExternalPort


class Survey(NamedTuple):
    # By the name of each chassis that was asked about. Any other may have only a part.
    present: dict[str, Impact]
    absent: dict[str, Impact]  # by what the rows ask for: a host's name or a chassis's


def survey(
    reader: Reader,
    everyone: list[Chassis],
    names: Collection[str],
    is_alive: Callable[[str], bool],
    *,
    duties_of: Collection[str] = (),
) -> Survey:
    """`is_alive` tells by a chassis's name whether it could take anything over.

    Of the chassis in `duties_of`, it finds the routers and external ports, but not the VMs.
    """
    wanted = {chassis.uuid: chassis for chassis in everyone if chassis.name in names}
    on_duty = wanted | {chassis.uuid: chassis for chassis in everyone if chassis.name in duties_of}
    live = {chassis.uuid: chassis for chassis in everyone if is_alive(chassis.name)}
    # As OVN reads a request: a chassis's name, or else its host's. Of namesakes, the live one.
    called = {c.host: c for c in (*everyone, *live.values())} | {c.name: c for c in everyone}

    items: dict[Chassis | str, set[_Item]] = defaultdict(set)
    networks = bridges.read_networks(reader)
    duties = list(failover.duties(reader, networks, on_duty, live))
    duties += failover.unscheduled(reader, networks)
    explained = {
        each.port if isinstance(each, Gateway) else each.name
        for owner, each in duties
        if is_stranded(each) and (isinstance(owner, str) or owner.uuid not in live)
    }
    duties += failover.unclaimed(reader, explained)
    for owner, item in (*_ports(reader, networks, wanted, called), *duties):
        items[called.get(owner, owner) if isinstance(owner, str) else owner].add(item)
    return Survey(
        {c.name: _impact(items[c]) for c in everyone if c.uuid in wanted or c in items},
        {name: _impact(found) for name, found in items.items() if isinstance(name, str)},
    )


def is_stale_request(name: str, impact: Impact, everyone: list[Chassis]) -> bool:
    """Whether nothing suggests that this absent host has run any of the ports that ask for it."""
    has_run = impact.gateways or impact.external_ports or any(port.up for port in impact.ports)
    return not has_run and lookalike(name, everyone) is None


def bindings(reader: Reader, chassis: Chassis) -> list[list[Json]]:
    """Return queries, one of which finds each port that would make this chassis one in use."""
    columns = (c for c in ("chassis", "additional_chassis") if reader.has("Port_Binding", c))
    workloads = [["type", "!=", kind] for kind in _NOT_A_WORKLOAD]
    return [[[column, "includes", reference(chassis.uuid)], *workloads] for column in columns]


def _impact(items: Iterable[_Item]) -> Impact:
    return Impact(
        tuple(sorted(item for item in items if isinstance(item, Port))),
        tuple(sorted(item for item in items if isinstance(item, Gateway))),
        tuple(sorted(item for item in items if isinstance(item, ExternalPort))),
    )


def _ports(
    reader: Reader,
    networks: bridges.Networks,
    wanted: dict[UUID, Chassis],
    called: dict[str, Chassis],
) -> Iterator[tuple[Chassis | str, Port]]:
    for row in _port_rows(reader, wanted):
        if row.type in _NOT_A_WORKLOAD or row.type == failover.EXTERNAL:
            continue
        for uuid in wanted.keys() & getattr(row, "additional_chassis", ()):
            yield wanted[uuid], _port(row, incoming=True)
        if row.chassis in wanted:
            host = wanted[row.chassis]
            missing = host.missing(networks.get(row.datapath, ())) if row.type == "" else ()
            yield host, _port(row)._replace(missing_networks=missing)
        elif row.chassis is None and row.type == "":
            # During a migration it names several, of which the first is where the VM runs.
            name = row.options.get("requested-chassis", "").partition(",")[0]
            port = _port(row)
            if port.dropped or (name and (name not in called or called[name].uuid in wanted)):
                yield name or UNKNOWN_HOST, port


def _port_rows(reader: Reader, wanted: Collection[UUID]) -> Iterator[Row]:
    """Give every row that may matter, some of them twice, and few others."""

    def has(column: str) -> bool:
        return reader.has("Port_Binding", column)

    def select(*where: Json) -> list[Row]:
        return reader.select("Port_Binding", _PORT_COLUMNS, *(c for c in where if has(c[0])))

    columns = list(filter(has, ("chassis", "requested_chassis")))
    ours = ([column, "==", reference(uuid)] for uuid in wanted for column in columns)
    yield from reader.select_any("Port_Binding", _PORT_COLUMNS, ours)
    if wanted and has("additional_chassis"):
        yield from select(["additional_chassis", "!=", NOTHING])
    # Both leave out the VMs that are merely shut off: ovn-northd fills in requested_chassis if
    # there is such a chassis, and only a port that loses its chassis keeps `up`.
    unbound = (["chassis", "==", NOTHING], ["type", "==", ""])
    yield from select(
        *unbound, ["requested_chassis", "==", NOTHING], ["options", "!=", ["map", []]]
    )
    yield from select(*unbound, ["up", "==", True])


def _port(row: Row, *, incoming: bool = False) -> Port:
    ids, bound = row.external_ids, row.chassis is not None
    owner, device = ids.get("neutron:device_owner", ""), ids.get("neutron:device_id", "")
    up = getattr(row, "up", None)
    dropped = bool(up) and not bound and not incoming
    up = not bound if up is None else up  # where OVN does not tell, assume the worst
    return Port(row.logical_port, row.type, up, owner, device, bound, incoming, dropped)
