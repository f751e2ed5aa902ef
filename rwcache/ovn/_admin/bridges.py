"""The physical networks of each switch, and the chassis that run a VM without a bridge to them."""

from collections import defaultdict
from collections.abc import Collection
from uuid import UUID

from rwcache.ovn._admin.inventory import Chassis
from rwcache.ovn._admin.reader import Reader, reference
from rwcache.ovn._client.values import Json

# The names of the physical networks, by the UUID of a switch or a port. Tunnels need none.
Networks = dict[UUID, frozenset[str]]

# Each query makes the server scan its ports. Beyond this many, one for all VMs costs it less.
_MOST_QUERIES = 64


def read_networks(reader: Reader) -> Networks:
    names = defaultdict(set)
    for row in reader.select("Port_Binding", "datapath options", ["type", "==", "localnet"]):
        if name := row.options.get("network_name"):
            names[row.datapath].add(name)
    return {switch: frozenset(each) for switch, each in names.items()}


def in_use(networks: Networks) -> set[str]:
    return {name for each in networks.values() for name in each}


def with_cut_off_ports(reader: Reader, networks: Networks, hosts: Collection[Chassis]) -> set[str]:
    """Return the names of the hosts that run a VM on a switch which they cannot reach."""
    by_uuid = {chassis.uuid: chassis for chassis in hosts}
    is_vm = ["type", "==", ""]
    return {
        by_uuid[host].name
        for where in _places_to_look(networks, hosts)
        for host, switch in reader.distinct("Port_Binding", "chassis datapath", is_vm, *where)
        if host in by_uuid and by_uuid[host].missing(networks.get(switch, ()))
    }


def _places_to_look(networks: Networks, hosts: Collection[Chassis]) -> list[list[Json]]:
    """Ask about a network's switches, or about the hosts that lack it, whichever are fewer.

    Usually many hosts lack an external network with a few switches, or a few gateways lack a
    network with many VLANs.
    """
    switches_on = defaultdict(list)
    for switch, needed in networks.items():
        switches_on[needed].append(("datapath", switch))
    places = set()
    for needed, switches in switches_on.items():
        lacking = [("chassis", chassis.uuid) for chassis in hosts if chassis.missing(needed)]
        places.update(lacking if len(lacking) < len(switches) else switches)
        if len(places) > _MOST_QUERIES:
            return [[]]
    return [[[column, "==", reference(uuid)]] for column, uuid in places]
