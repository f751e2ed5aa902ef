"""Neutron's real API servers under uWSGI, on loopback, with a private MariaDB."""

import configparser
import contextlib
import dataclasses
import http.client
import json
import os
import re
import sysconfig
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.shared.mariadb import private_mariadb
from rwcache.ovn.sandbox import Daemon, Sandbox, _daemons, _programs
from rwcache.ovn.sandbox._operations import ovsdb_map, update

WORKERS = 2
_PATIENCE = 300.0
_SCRIPTS = Path(sysconfig.get_path("scripts"))
_HEADERS = {"Content-Type": "application/json"}


class Reply(NamedTuple):
    status: int
    body: Any  # decoded JSON, or None
    seconds: float  # until the last byte, without the decoding


@dataclasses.dataclass(frozen=True)
class Worker:
    """One API process. Each has a cache of its own, and here also a port of its own."""

    port: int
    pid: int

    def call(self, method: str, path: str, body: object = None) -> Reply:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=_PATIENCE)
        with contextlib.closing(connection):
            content = None if body is None else json.dumps(body)
            start = time.perf_counter()
            connection.request(method, f"/v2.0/{path}", content, _HEADERS)
            response = connection.getresponse()
            answer = response.read()
            seconds = time.perf_counter() - start
        return Reply(response.status, json.loads(answer) if answer else None, seconds)

    def expect(self, method: str, path: str, body: object = None) -> Reply:
        """As `call`, but anything other than success raises."""
        reply = self.call(method, path, body)
        if reply.status >= 300:
            raise RuntimeError(f"{method} {path} gave {reply.status}: {reply.body}")
        return reply

    def create(self, kind: str, fields: dict[str, object]) -> Reply:
        return self.expect("POST", f"{kind}s", {kind: {"project_id": "demo", **fields}})


class Server:
    """One API node. It is starting once it is made, and `workers()` waits until it serves."""

    def __init__(self, workspace: _daemons.Workspace, name: str, config: Path) -> None:
        self._workspace = workspace
        self._name = name
        self._config = config
        # uWSGI numbers its sockets from 0 and its workers from 1.
        sockets = [
            option
            for number in range(WORKERS)
            for option in ("--http-socket=127.0.0.1:0", f"--map-socket={number}:{number + 1}")
        ]
        self._uwsgi = self._start(
            "uwsgi",
            *sockets,
            "--module=neutron.wsgi.api:application",
            f"--virtualenv={_SCRIPTS.parent}",
            f"--processes={WORKERS}",
            f"--set=start-time={int(time.time())}",
            "--socket-timeout=60",
            *("--master", "--lazy-apps", "--enable-threads", "--die-on-term", "--need-app"),
        )

    @property
    def log(self) -> str:
        return self._uwsgi.log.read_text(errors="replace")

    def workers(self) -> list[Worker]:
        _wait_for_log(self._uwsgi, lambda log: log.count("WSGI app 0 (mountpoint") >= WORKERS)
        ports = re.findall(r"bound to TCP address 127\.0\.0\.1:(\d+)", self.log)
        pids = re.findall(r"spawned uWSGI worker \d+ \(pid: (\d+)", self.log)
        return [Worker(int(port), int(pid)) for port, pid in zip(ports, pids, strict=True)]

    def run_maintenance_worker(self) -> str:
        """Start this node's maintenance worker, and return its log once it has connected."""
        daemon = self._start("neutron-ovn-maintenance-worker", f"--config-file={self._config}")
        return _wait_for_log(daemon, lambda log: "finished the post initialization" in log)

    def _start(self, program: str, *arguments: str) -> Daemon:
        home = str(self._config.parent)
        tools = Path(_programs.program("ovsdb-client")).parent  # which Neutron runs as it starts
        environment = _programs.environment(_programs.root()) | {
            "PATH": os.pathsep.join([str(tools), os.environ["PATH"]]),
            "OS_NEUTRON_CONFIG_DIR": home,
            "OS_NEUTRON_CONFIG_FILES": self._config.name,
            "TMPDIR": home,
        }
        command = [str(_SCRIPTS / program), *arguments]
        daemon = Daemon(
            self._workspace, f"{self._name}-{program}", command, environment, lambda _: True
        )
        daemon.start()
        return daemon


class Deployment:
    """Neutron's database, and API nodes that share it."""

    def __init__(self, workspace: _daemons.Workspace, database: str) -> None:
        self._workspace = workspace
        self._database = database
        config = self._write("migration", {"database": {"connection": database}})
        manage = str(_SCRIPTS / "neutron-db-manage")
        _programs.run(manage, f"--config-file={config}", "upgrade", "heads")

    def start(self, name: str, lab: Sandbox, *, drop_in: bool) -> Server:
        home = self._workspace.path / name
        settings = {
            "DEFAULT": {
                "host": name,
                "core_plugin": "ml2",
                "service_plugins": "ovn-router,rwcache" if drop_in else "ovn-router",
                "auth_strategy": "noauth",
                "api_paste_config": str(_SCRIPTS.parent / "etc/neutron/api-paste.ini"),
                "api_workers": str(WORKERS),
                "state_path": str(home),
                "use_stderr": "true",
                # There is no message queue, no DHCP agent and no Nova.
                "transport_url": "fake:/",
                "rpc_workers": "0",
                "rpc_state_report_workers": "0",
                "dhcp_agent_notification": "false",
                "notify_nova_on_port_status_changes": "false",
                "notify_nova_on_port_data_changes": "false",
            },
            "database": {"connection": self._database},
            "oslo_concurrency": {"lock_path": str(home)},
            "ml2": {
                "mechanism_drivers": "ovn",
                "type_drivers": "geneve,flat",
                "tenant_network_types": "geneve",
                "extension_drivers": "port_security",
            },
            "ml2_type_geneve": {"vni_ranges": "1:100", "max_header_size": "38"},
            "ovn": {
                "ovn_nb_connection": lab.nb,
                "ovn_sb_connection": lab.sb,
                "dns_servers": "127.0.0.1",
            },
        }
        return Server(self._workspace, name, self._write(name, settings))

    def _write(self, name: str, settings: dict[str, dict[str, str]]) -> Path:
        parser = configparser.ConfigParser(interpolation=None)
        parser.read_dict(settings)
        path = self._workspace.path / name / "neutron.conf"
        path.parent.mkdir()
        with path.open("w") as file:
            parser.write(file)
        return path


@contextlib.contextmanager
def deployment() -> Iterator[Deployment]:
    """Every server that it starts ends with the block."""
    with (
        private_mariadb("neutron") as database,
        contextlib.closing(_daemons.Workspace()) as workspace,
    ):
        yield Deployment(workspace, database)


def has_uwsgi() -> bool:
    return (_SCRIPTS / "uwsgi").exists()


def set_last_ping(lab: Sandbox, year: int) -> None:
    """Neutron pings as it lists agents, if the last ping is old. A year to come stops that."""
    ids = ovsdb_map({"neutron:liveness_check_at": f"{year}-01-01T00:00:00+00:00"})
    lab.transact(update("NB_Global", {"external_ids": ids}), database="nb")


def _wait_for_log(daemon: Daemon, is_ready: Callable[[str], bool]) -> str:
    deadline = time.monotonic() + _PATIENCE
    while not is_ready(log := daemon.log.read_text(errors="replace")):
        # uWSGI would start a worker that cannot boot again and again.
        if daemon.pid is None or "trying respawn" in log or time.monotonic() > deadline:
            raise RuntimeError(f"{daemon.name} did not start. Its log ends:\n{log[-4000:]}")
        time.sleep(0.1)
    return log
