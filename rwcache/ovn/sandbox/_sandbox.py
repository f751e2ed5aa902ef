"""Sandbox: which of OVN's programs run, and how they are wired to each other."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self, Unpack

from rwcache._agents.agent import AgentType, agent_type
from rwcache.ovn._site import rows as _rows
from rwcache.ovn.errors import SandboxError
from rwcache.ovn.sandbox import _chassis, _network, _programs
from rwcache.ovn.sandbox._agents import SimulatedAgent
from rwcache.ovn.sandbox._chassis import ChassisChanges, Settings
from rwcache.ovn.sandbox._daemons import Daemon, Workspace, call, wait_until
from rwcache.ovn.sandbox._operations import Operation, change, insert, ovsdb_map, select, set_keys

_SB, _NB = "OVN_Southbound", "OVN_Northbound"
_QUIET = ("-vsyslog:off", "--syslog-method=null")
_COLUMNS = {
    "Chassis": ["name", "other_config"],
    "Chassis_Private": ["name", "chassis", "external_ids"],
    "Datapath_Binding": ["tunnel_key"],
}


class Sandbox:
    """Both databases, served on unix sockets from the moment it is made, until `close()`.

    `cluster` makes the Southbound database a RAFT cluster of "sb1", "sb2" and "sb3". `northd`
    starts ovn-northd, which passes pings on. The daemons end with this process, however it ends.
    """

    def __init__(self, *, northd: bool = False, cluster: bool = False) -> None:
        self._members = ("sb1", "sb2", "sb3") if cluster else ("sb",)
        self._serial = itertools.count(1)
        self._addresses = _chassis.addresses("127.1.0.1")
        self._switches: dict[str, str] = {}  # each real controller's own database server
        self._agents: list[SimulatedAgent] = []
        self._workspace = Workspace()
        self._finalizer = weakref.finalize(self, self._workspace.close)
        try:
            self._start_databases()
            if northd:
                options = (f"--ovnnb-db={self.nb}", f"--ovnsb-db={self.sb}")
                self._spawn("northd", "ovn-northd", *options)
        except BaseException:
            self.close()
            raise

    @property
    def sb(self) -> str:
        """The Southbound remote: a comma list for a cluster."""
        return ",".join(map(self.remote, self._members))

    @property
    def nb(self) -> str:
        """The Northbound remote."""
        return self.remote("nb")

    @property
    def directory(self) -> Path:
        """The temporary folder, with the databases, sockets and logs."""
        return self._workspace.path

    @property
    def daemons(self) -> Mapping[str, Daemon]:
        """By name: "nb", "sb" or the cluster's members, "northd", and those started since."""
        return dict(self._workspace.daemons)

    def remote(self, server: str) -> str:
        """Return the remote of one server, by its name in `daemons`."""
        return f"unix:{self._socket(server)}"

    def close(self) -> None:
        """End every daemon and simulated agent, and remove the folder."""
        self._finalizer()  # first, since an agent may be waiting for a frozen server
        for agent in self._agents:
            agent.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    # The database

    def transact(self, *operations: Operation, database: Literal["sb", "nb"] = "sb") -> list[Any]:
        """Commit raw operations (RFC 7047), and return their results."""
        if not self._finalizer.alive:
            raise SandboxError("the sandbox is closed")
        if database == "nb":
            return self._transact("nb", _NB, *operations)
        return self._transact(self.leader(), _SB, *operations)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[ChassisChanges]:
        """Collect changes to simulated chassis, and commit them as one."""
        (result,) = self.transact(select("SB_Global", ["nb_cfg"]))
        changes = ChassisChanges(
            lambda table: self.transact(select(table, _COLUMNS[table]))[0]["rows"],
            next((row["nb_cfg"] for row in result["rows"]), 0),
            self._addresses,
        )
        yield changes
        self.transact(*changes.operations)

    def add_chassis(
        self, name: str, *, ports: Iterable[str] = (), **settings: Unpack[Settings]
    ) -> None:
        """As `ChassisChanges.add_chassis`, in a transaction of its own."""
        with self.transaction() as changes:
            changes.add_chassis(name, ports=ports, **settings)

    def update_chassis(self, name: str, **settings: Unpack[Settings]) -> None:
        """As `ChassisChanges.update_chassis`, in a transaction of its own."""
        with self.transaction() as changes:
            changes.update_chassis(name, **settings)

    def remove_chassis(self, name: str) -> None:
        """As `ChassisChanges.remove_chassis`, in a transaction of its own."""
        with self.transaction() as changes:
            changes.remove_chassis(name)

    def restart_chassis(self, name: str) -> None:
        """As `ChassisChanges.restart_chassis`, in a transaction of its own."""
        with self.transaction() as changes:
            changes.restart_chassis(name)

    def set_nb_cfg(self, nb_cfg: int) -> None:
        """As `ChassisChanges.set_nb_cfg`, in a transaction of its own."""
        with self.transaction() as changes:
            changes.set_nb_cfg(nb_cfg)

    def ack(self, *names: str) -> None:
        """As `ChassisChanges.ack`, in a transaction of its own."""
        with self.transaction() as changes:
            changes.ack(*names)

    def leader(self) -> str:
        """Return the name of the Southbound server that takes writes, once there is one."""
        if len(self._members) == 1:
            return self._members[0]

        def look() -> str | None:
            return next((name for name in self._members if self._reports(name, "leader")), None)

        return str(wait_until(look, "the cluster to elect a leader"))

    # More daemons

    def start_controller(
        self,
        name: str,
        *,
        host: str | None = None,
        gateway: bool = False,
        zones: Iterable[str] = (),
        bridge_mappings: str | None = None,
        external_ids: Mapping[str, str | None] | None = None,
    ) -> Daemon:
        """Start a real ovn-controller, on a dummy switch, and return once its chassis is in.

        `host` is by default the name. `external_ids` are further settings of the switch, such as
        "ovn-remote", and `bridge_mappings` is text such as "physnet1:br-ex".
        """
        label = f"hv{next(self._serial)}"  # `name` is any text, and no file name
        home = self.directory / label
        home.mkdir()
        self._create(f"{label}-db", "vswitch")
        self._serve(f"{label}-db", home=home)
        ids = {
            "system-id": name,
            "hostname": host or name,
            "ovn-remote": self.sb,
            "ovn-encap-type": "geneve",
            "ovn-encap-ip": next(self._addresses),
            "ovn-bridge-datapath-type": "dummy",
            _rows.CMS_OPTIONS: _chassis.cms_options(gateway, zones),
            _rows.BRIDGE_MAPPINGS: bridge_mappings,
            **(external_ids or {}),
        }
        row = {"external_ids": ovsdb_map(ids)}
        self._switches[name] = f"{label}-db"
        self._on_switch(name, insert("Open_vSwitch", row))
        switch = self.remote(f"{label}-db")
        dummy = ("--enable-dummy=override", "--disable-system", "--disable-system-route")
        self._spawn(f"{label}-switch", "ovs-vswitchd", *dummy, switch, home=home)
        controller = self._spawn(f"{label}-controller", "ovn-controller", switch, home=home)
        self._wait_for_row("Chassis_Private", f"the chassis {name!r} to register", name=name)
        return controller

    def update_controller(self, name: str, external_ids: Mapping[str, str | None]) -> None:
        """Change a real controller's settings, such as "ovn-remote". None removes one."""
        self._on_switch(name, change("Open_vSwitch", set_keys("external_ids", external_ids)))

    def start_agent(
        self,
        chassis: str,
        agent_id: str,
        *,
        type: AgentType = AgentType.METADATA,
        delay: float = 0.0,
    ) -> SimulatedAgent:
        """Have a thread play an agent of this chassis, which answers pings `delay` seconds late.

        With `type=AgentType.CONTROLLER`, it answers for a simulated chassis's controller.
        """
        agent = SimulatedAgent(self.transact, chassis, agent_id, agent_type(type), delay)
        agent.start()
        self._agents.append(agent)
        return agent

    def start_relay(self) -> str:
        """Start an ovsdb relay of the Southbound database, and return its remote."""
        name = f"relay{next(self._serial)}"
        self._serve(name, source=f"relay:{_SB}:{self.sb}")
        wait_until(lambda: self._reports(name, "connected"), "the relay to connect")
        return self.remote(name)

    # What chassis carry. These go through ovn-northd, and work on real and simulated chassis.

    def add_port(self, name: str, chassis: str) -> None:
        """Add a VM's port, on a network of its own, and return once it is bound to the chassis.

        As in Neutron, the port asks for the chassis's host by name. This needs `northd=True`.
        """
        (uuid,) = self._carriers([chassis])
        (found,) = self.transact(select("Chassis", ["hostname"], name=chassis))
        self.transact(*_network.port(name, found["rows"][0]["hostname"]), database="nb")
        self._wait_for_row("Port_Binding", f"the port {name!r}", logical_port=name)
        if chassis in self._switches:
            bridge = select("Bridge", ["name"], name=_network.BRIDGE)
            wait_until(lambda: self._on_switch(chassis, bridge)[0]["rows"], _network.BRIDGE)
            self._on_switch(chassis, *_network.interface(f"tap{next(self._serial)}", name))
        else:
            self.transact(_network.claim(name, uuid))
        self._wait_for_row("Port_Binding", f"{name!r} to bind", logical_port=name, chassis=uuid)

    def add_router(self, name: str, gateways: Iterable[str], *, network: str = "physnet1") -> None:
        """Add a router with a gateway on a physical network. The first chassis is the active one.

        Dummy switches cannot reach each other, so a real controller claims a gateway only if it
        is the only candidate. If the first has no bridge mappings, it gets one for `network`.
        This needs `northd=True`.
        """
        if isinstance(gateways, str):
            raise TypeError(f"gateways must be a collection, not the text {gateways!r}")
        if not (gateways := list(gateways)):
            raise ValueError("a router needs at least one gateway chassis")
        uuid, port = self._carriers(gateways)[0], _network.gateway_port(name)
        self._map_if_unmapped(gateways[0], network)
        self.transact(*_network.router(name, gateways, network), database="nb")
        self._wait_for_row("Port_Binding", f"the router {name!r}", logical_port=port)
        if gateways[0] not in self._switches:
            self.transact(_network.claim(port, uuid))
        elif len(gateways) == 1:
            self._wait_for_row("Port_Binding", f"{port!r} to bind", logical_port=port, chassis=uuid)

    def _map_if_unmapped(self, chassis: str, network: str) -> None:
        """A router is stranded on an active gateway that has no bridge to its network."""

        def mappings() -> str:
            (result,) = self.transact(select("Chassis", ["other_config"], name=chassis))
            return str(dict(result["rows"][0]["other_config"][1]).get(_rows.BRIDGE_MAPPINGS, ""))

        if mappings():
            return
        if chassis in self._switches:
            self.update_controller(chassis, {_rows.BRIDGE_MAPPINGS: f"{network}:br-ex"})
        else:
            self.update_chassis(chassis, bridge_mappings=f"{network}:br-ex")
        wait_until(mappings, f"the bridge mapping of {chassis!r}")

    def _carriers(self, names: list[str]) -> list[Any]:
        """Return the UUIDs of these chassis."""
        if "northd" not in self._workspace.daemons:
            raise SandboxError("ports and routers need ovn-northd: pass northd=True")
        results = self.transact(*(select("Chassis", ["_uuid"], name=name) for name in names))
        for name, result in zip(names, results, strict=True):
            if not result["rows"]:
                raise SandboxError(f"there is no chassis {name!r}")
        return [result["rows"][0]["_uuid"] for result in results]

    def _wait_for_row(self, table: str, what: str, **values: Any) -> None:
        wait_until(lambda: self.transact(select(table, ["_uuid"], **values))[0]["rows"], what)

    def _on_switch(self, controller: str, *operations: Operation) -> list[Any]:
        if controller not in self._switches:
            raise SandboxError(f"there is no real controller {controller!r}")
        return self._transact(self._switches[controller], "Open_vSwitch", *operations)

    def _start_databases(self) -> None:
        self._create("nb", "ovn-nb")
        first, *others = self._members
        if others:
            raft = {name: f"unix:{self.directory / name}.raft" for name in self._members}
            self._tool("create-cluster", f"{first}.db", _programs.schema("ovn-sb"), raft[first])
            for name in others:
                self._tool("join-cluster", f"{name}.db", _SB, raft[name], raft[first])
        else:
            self._create(first, "ovn-sb")
        for name in ("nb", *self._members):
            self._serve(name)
        wait_until(
            lambda: all(self._reports(name, "connected") for name in self._members),
            "the Southbound servers to join",
        )
        self.transact(insert("NB_Global", {}), database="nb")
        self.transact(insert("SB_Global", {}))

    def _create(self, name: str, schema: str) -> None:
        self._tool("create", f"{name}.db", _programs.schema(schema))

    def _tool(self, *arguments: str) -> None:
        program = _programs.program("ovsdb-tool")
        _programs.run(program, *arguments, env=self._env(self.directory), cwd=self.directory)

    def _serve(
        self, name: str, *options: str, source: str | None = None, home: Path | None = None
    ) -> Daemon:
        socket = self._socket(name)
        return self._spawn(
            name,
            "ovsdb-server",
            f"--remote=punix:{socket}",
            *options,
            source or f"{name}.db",
            home=home,
            is_ready=lambda _: call(socket, "list_dbs"),
        )

    def _spawn(
        self,
        name: str,
        program: str,
        *arguments: str,
        home: Path | None = None,
        is_ready: Callable[[Daemon], object] = lambda daemon: daemon.control("version"),
    ) -> Daemon:
        command = [_programs.program(program), *_QUIET, *arguments]
        daemon = Daemon(self._workspace, name, command, self._env(home or self.directory), is_ready)
        daemon.start()
        return daemon

    def _env(self, home: Path) -> dict[str, str]:
        """Point every compiled-in directory at ours, so that no system OVN is touched."""
        kinds = itertools.product(("OVS", "OVN"), ("RUNDIR", "LOGDIR", "DBDIR", "SYSCONFDIR"))
        confined = {f"{project}_{kind}": str(home) for project, kind in kinds}
        return _programs.environment(_programs.root()) | confined

    def _socket(self, server: str) -> Path:
        return self.directory / f"{server}.sock"

    def _reports(self, server: str, column: str) -> bool:
        query = select("Database", ["connected", column], name=_SB)
        try:
            (result,) = call(self._socket(server), "transact", "_Server", query, timeout=1.0)
        except SandboxError:
            return False
        return any(row["connected"] and row[column] for row in result["rows"])

    def _transact(self, server: str, database: str, *operations: Operation) -> list[Any]:
        results: list[Any] = call(self._socket(server), "transact", database, *operations)
        for result in results:
            if result and "error" in result:
                raise SandboxError(f"{result['error']}: {result.get('details', '')}")
        return results
