"""The ports and routers of a made-up Neutron cloud, as the Southbound database has them."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any
from uuid import uuid4

from benchmarks.shared.database import rows_of
from rwcache import AgentType
from rwcache.ovn._site.rows import PYTHON_AGENTS
from rwcache.ovn.sandbox import Sandbox
from rwcache.ovn.sandbox._operations import Operation, change, insert, ovsdb_map, set_keys, update

_ON_A_SWITCH = 20  # VMs
_CANDIDATES = 3  # gateways for each router
_FEATURES = 15  # that a real controller lists in its chassis, and that every site has to load
_AT_ONCE = 500  # switches or routers in one transaction


class Cloud:
    """A tenth of the VMs are shut off. All routers are on one external network."""

    def __init__(self, lab: Sandbox) -> None:
        self._lab = lab
        settings = {f"ovn-some-feature-{number}": "true" for number in range(_FEATURES)}
        lab.transact(change("Chassis", set_keys("other_config", settings)))
        self._keys = itertools.count(1)
        self.hosts = sorted(rows_of(lab.sb, "Chassis", "name", "hostname"), key=lambda r: r["name"])
        self._private = {r["name"]: r["_uuid"] for r in rows_of(lab.sb, "Chassis_Private", "name")}

    def add_physical_network(self, name: str) -> Any:
        """Return its switch."""
        switch = self._datapath("s", "logical-switch")
        port = _port(["named-uuid", "s"], 1, {"network_name": name}, type="localnet")
        return self._lab.transact(switch, port)[0]["uuid"]

    def add_vms(self, count: int) -> None:
        for start in range(0, count, _AT_ONCE * _ON_A_SWITCH):
            operations = []
            for serial in range(start, min(start + _AT_ONCE * _ON_A_SWITCH, count)):
                number, place = divmod(serial, _ON_A_SWITCH)
                if place == 0:
                    operations.append(self._datapath(f"s{number}", "logical-switch"))
                host, runs = self.hosts[serial % len(self.hosts)], (number + place) % 10 != 9
                operations.append(
                    _port(
                        ["named-uuid", f"s{number}"],
                        place + 3,  # after those of the metadata service and a router
                        {"requested-chassis": host["hostname"], "mcast_flood_reports": "true"},
                        external_ids=_neutron_ids("compute:nova", host["hostname"]),
                        requested_chassis=host["_uuid"],
                        chassis=host["_uuid"] if runs else ["set", []],
                        up=runs,
                    )
                )
            self._lab.transact(*operations)

    def add_routers(self, count: int) -> None:
        """Each has three ports. Their gateways are a few hosts from all over the cloud."""
        outside = self.add_physical_network("physnet1")
        gateways = self.hosts[:: max(len(self.hosts) // 10, 1)]
        for start in range(0, count, _AT_ONCE):
            numbers = range(start, min(start + _AT_ONCE, count))
            self._lab.transact(*(op for n in numbers for op in self._router(n, outside, gateways)))

    def kill(self, hosts: list[dict[str, Any]]) -> None:
        silent = {"nb_cfg": -9, "nb_cfg_timestamp": 1000}
        counter = set_keys("external_ids", {PYTHON_AGENTS[AgentType.METADATA].counter: "-9"})
        operations = []
        for uuid in (self._private[host["name"]] for host in hosts):
            operations.append(update("Chassis_Private", silent, _uuid=uuid))
            operations.append(change("Chassis_Private", counter, _uuid=uuid))
        self._lab.transact(*operations)

    def stop(self, hosts: list[dict[str, Any]]) -> None:
        """As controllers do when they end cleanly."""
        rows = [("Chassis", host["_uuid"]) for host in hosts]
        rows += [("Chassis_Private", self._private[host["name"]]) for host in hosts]
        self._lab.transact(
            *({"op": "delete", "table": t, "where": [["_uuid", "==", uuid]]} for t, uuid in rows)
        )

    def _router(self, n: int, outside: Any, gateways: list[dict[str, Any]]) -> Iterator[Operation]:
        group = [gateways[(n + rank) % len(gateways)] for rank in range(_CANDIDATES)]
        for rank, host in enumerate(group):
            ids = ovsdb_map({"chassis-name": host["name"]})
            row = {"chassis": host["_uuid"], "priority": 9 - rank, "external_ids": ids}
            yield insert("HA_Chassis", row, f"m{n}_{rank}")
        members = ["set", [["named-uuid", f"m{n}_{rank}"] for rank in range(_CANDIDATES)]]
        yield insert("HA_Chassis_Group", {"name": f"group-{n}", "ha_chassis": members}, f"g{n}")
        yield self._datapath(f"r{n}", "logical-router")
        router, name = ["named-uuid", f"r{n}"], str(uuid4())
        ids = _neutron_ids("network:router_gateway", group[0]["hostname"])
        end = {"logical_port": name, "external_ids": ids, "nat_addresses": "fa:16:3e:00:00:01"}
        yield _port(outside, n + 2, {"peer": f"lrp-{name}"}, type="patch", **end)
        own = {
            "logical_port": f"lrp-{name}",
            "external_ids": ovsdb_map({"neutron:is_ext_gw": "True"}),
        }
        yield _port(router, 1, {"peer": name}, type="patch", **own)
        own |= {"logical_port": f"cr-lrp-{name}", "ha_chassis_group": ["named-uuid", f"g{n}"]}
        options = {"distributed-port": f"lrp-{name}"}
        yield _port(router, 2, options, type="chassisredirect", chassis=group[0]["_uuid"], **own)

    def _datapath(self, label: str, kind: str) -> Operation:
        ids = ovsdb_map({kind: str(uuid4()), "name": f"neutron-{uuid4()}"})
        return insert(
            "Datapath_Binding", {"tunnel_key": next(self._keys), "external_ids": ids}, label
        )


def _port(datapath: Any, key: int, options: Mapping[str, str], **columns: Any) -> Operation:
    row = {"logical_port": str(uuid4()), "datapath": datapath, "tunnel_key": key}
    return insert("Port_Binding", row | {"options": ovsdb_map(options)} | columns)


def _neutron_ids(owner: str, host: str) -> list[Any]:
    some_id = str(uuid4())
    ids = {"device_owner": owner, "host_id": host, "cidrs": "10.0.0.5/24", "revision_number": "4"}
    ids |= dict.fromkeys(("device_id", "network_name", "project_id", "security_group_ids"), some_id)
    return ovsdb_map({f"neutron:{key}": value for key, value in ids.items()})
