"""Does to a sandbox what Nova and Neutron would: with UUIDs for names, and with their keys."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import threading
import time
import uuid

from rwcache.ovn.sandbox import Daemon, SimulatedAgent, _network
from rwcache.ovn.sandbox._operations import change, ovsdb_map, set_keys
from tests.functional.command import binding
from tests.functional.helpers import chassis_uuid, insert, select
from tests.support import until

NOTHING = ["set", []]


@dataclasses.dataclass
class Host:
    name: str
    chassis: str
    controller: Daemon
    agent: SimulatedAgent


@dataclasses.dataclass
class Vm:
    port: str
    subports: list
    host: Host


def new_id():
    return str(uuid.uuid4())


def ref(label):
    return ["named-uuid", label]


class Cloud:
    def __init__(self, lab):
        self.lab = lab
        self.hosts = {}
        self._serial = itertools.count(1)
        self._taps = {}  # by chassis and port
        self._tenant = self._add_network()

    # Hosts

    def add_host(self, name, **settings):
        chassis = new_id()
        controller = self.lab.start_controller(chassis, host=name, **settings)
        agent = self.lab.start_agent(chassis, new_id(), delay=1)
        self.hosts[name] = Host(name, chassis, controller, agent)

    def reboot(self, host, away):
        """Its VMs do not start again, and nothing clears their ports' `up`."""
        host.agent.kill()
        host.controller.stop()
        for chassis, port in list(self._taps):
            if chassis == host.chassis:
                self._unplug(port, host)
        time.sleep(away)
        host.controller.start()
        host.agent.start()
        until(lambda: self._has_answered(host), "the controller to answer")

    def upgrade(self, host):
        """Its chassis goes and comes back, as when a container is replaced."""
        held = self._bound_to(host)
        host.agent.kill()
        host.controller.restart()
        host.agent.start()
        until(lambda: self._has_answered(host), "the controller to answer")
        until(lambda: self._bound_to(host) >= held, "the controller to claim its ports")

    @contextlib.contextmanager
    def busy_northd(self, seconds_a_round):
        """Meanwhile a port migrates every second, for which Neutron raises nb_cfg."""
        northd, over = self.lab.daemons["northd"], threading.Event()

        def work():
            while not over.is_set():
                northd.pause()
                for _ in range(seconds_a_round):
                    self._ping()
                    time.sleep(1)
                northd.resume()
                time.sleep(0.3)

        with concurrent.futures.ThreadPoolExecutor() as pool:
            working = pool.submit(work)
            try:
                yield
            finally:
                over.set()
                working.result()

    # VMs

    def boot(self, host, subports=0):
        port = self._add_port(self._tenant, owner="compute:nova")
        children = [
            self._add_port(self._add_network(), owner="trunk:subport", parent_name=port, tag=tag)
            for tag in range(1, subports + 1)
        ]
        vm = Vm(port, children, host)
        self.start(vm, host)
        return vm

    def start(self, vm, host):
        """Also an unshelving, or an evacuation."""
        self._bind(vm.port, host)
        for port in vm.subports:
            self._set(port, external_ids={"neutron:host_id": host.name})
        self._plug(vm.port, host)
        vm.host = host
        until(lambda: self._bound_to(host) >= {vm.port, *vm.subports}, "the VM to start")

    def shut_off(self, vm):
        self._unplug(vm.port, vm.host)
        until(lambda: binding(self.lab, vm.port)["chassis"] == NOTHING, "the VM to stop")

    def migrate(self, vm, target):
        source = vm.host
        both = {"requested-chassis": f"{source.name},{target.name}", "activation-strategy": "rarp"}
        self._set(vm.port, options=both)
        self._ping()
        self._plug(vm.port, target)
        until(lambda: binding(self.lab, vm.port)["additional_chassis"] != NOTHING, "a second host")
        self._unplug(vm.port, source)
        self._set(vm.port, options={"activation-strategy": None})
        self.start(vm, target)

    def shelve(self, vm):
        self.shut_off(vm)
        self.take_off_its_host(vm.port, device_id=new_id())

    def take_off_its_host(self, port, device_id=""):
        ids = {"neutron:host_id": "", "neutron:device_id": device_id}
        self._set(port, options={"requested-chassis": None}, external_ids=ids)

    def delete(self, vm):
        self._unplug(vm.port, vm.host)
        self.delete_ports(vm.port, *vm.subports)

    def delete_ports(self, *ports):
        for row in select(self.lab, "Logical_Switch_Port", "nb"):
            if row["name"] in ports:
                self._nb(change("Logical_Switch", [["ports", "delete", row["_uuid"]]]))

    # Gateways

    def add_external_port(self, physnet, host, gateways):
        """An SR-IOV port. A gateway in its network's HA group serves its DHCP and metadata."""
        network = self._add_network(physnet)
        (group,) = self._nb(insert("HA_Chassis_Group", name=network))
        port = self._add_port(
            network, owner="compute:nova", type="external", ha_chassis_group=group["uuid"]
        )
        self._set(port, external_ids={"neutron:host_id": host.name, "neutron:vnic_type": "direct"})
        for gateway in gateways:
            self.join_ha_group(port, gateway)
        return port

    def join_ha_group(self, port, gateway):
        host = self.hosts[gateway]
        (row,) = (r for r in select(self.lab, "Logical_Switch_Port", "nb") if r["name"] == port)
        member = [["ha_chassis", "insert", ref("member")]]
        self._nb(
            insert("HA_Chassis", "member", chassis_name=host.chassis, priority=32767),
            change("HA_Chassis_Group", member, _uuid=row["ha_chassis_group"]),
        )

    def add_router(self, gateway):
        host, router, port = self.hosts[gateway], f"neutron-{new_id()}", new_id()
        outside = {
            "name": f"lrp-{port}",
            "mac": "fa:16:3e:00:00:01",
            "networks": "192.0.2.1/24",
            "ha_chassis_group": ref("group"),
            "external_ids": ovsdb_map({"neutron:is_ext_gw": "True", "neutron:router_name": router}),
        }
        ids = ovsdb_map({"neutron:router_name": "edge"})
        self._nb(
            insert("HA_Chassis", "member", chassis_name=host.chassis, priority=1),
            insert("HA_Chassis_Group", "group", name=router, ha_chassis=ref("member")),
            insert("Logical_Router_Port", "outside", **outside),
            insert("Logical_Router", name=router, ports=ref("outside"), external_ids=ids),
        )
        peer = ovsdb_map({"router-port": outside["name"]})
        public = self._add_network("physnet1")
        self._add_port(public, port, owner="network:router_gateway", type="router", options=peer)
        until(lambda: f"cr-lrp-{port}" in self._bound_to(host), "the gateway to be claimed")

    def _add_network(self, physnet=None):
        name = f"neutron-{new_id()}"
        self._nb(insert("Logical_Switch", name=name))
        self._add_port(name, owner="network:distributed", type="localport")  # for metadata
        if physnet:
            options = ovsdb_map({"network_name": physnet})
            self._add_port(name, f"provnet-{new_id()}", owner="", type="localnet", options=options)
        return name

    def _add_port(self, network, name=None, *, owner, **columns):
        name = name or new_id()
        ids = {"neutron:device_owner": owner, "neutron:network_name": network}
        ids = ovsdb_map(ids | {"neutron:device_id": new_id()})
        self._nb(
            insert("Logical_Switch_Port", "port", name=name, external_ids=ids, **columns),
            change("Logical_Switch", [["ports", "insert", ref("port")]], name=network),
        )
        return name

    def _bind(self, port, host):
        ids = {"neutron:host_id": host.name}
        self._set(port, options={"requested-chassis": host.name}, external_ids=ids)

    def _set(self, port, **columns):
        mutations = [each for name, keys in columns.items() for each in set_keys(name, keys)]
        self._nb(change("Logical_Switch_Port", mutations, name=port))

    def _plug(self, port, host):
        if (host.chassis, port) not in self._taps:
            tap = _network.interface(f"tap-{next(self._serial)}", port)
            self._taps[host.chassis, port] = self.lab._on_switch(host.chassis, *tap)[1]["uuid"]

    def _unplug(self, port, host):
        if tap := self._taps.pop((host.chassis, port), None):
            self.lab._on_switch(host.chassis, change("Bridge", [["ports", "delete", tap]]))

    def _bound_to(self, host):
        chassis = chassis_uuid(self.lab, host.chassis)
        rows = select(self.lab, "Port_Binding")
        return {row["logical_port"] for row in rows if row["chassis"] == chassis}

    def _has_answered(self, host):
        rows = select(self.lab, "Chassis_Private")
        return any(row["name"] == host.chassis and row["nb_cfg"] for row in rows)

    def _ping(self):
        self._nb(change("NB_Global", [["nb_cfg", "+=", 1]]))

    def _nb(self, *operations):
        return self.lab.transact(*operations, database="nb")
