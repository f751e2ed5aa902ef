"""A real database that holds the made-up site."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from uuid import UUID

from ovs.db import idl
from ovsdbapp.backend.ovs_idl import idlutils

from benchmarks.shared.agents import Chassis
from rwcache.ovn._client import jsonrpc
from rwcache.ovn._client import remotes as _remotes
from rwcache.ovn._client.schema import SOUTHBOUND
from rwcache.ovn.sandbox import ChassisChanges, Sandbox
from rwcache.ovn.sandbox._operations import Operation, select

PATIENCE = 600.0  # seconds; a benchmark waits this long before it gives up
PORTS_A_CHASSIS = 50


def wait_until(done: Callable[[], object], what: str, pause: float) -> None:
    deadline = time.monotonic() + PATIENCE
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause)


def parse_remote(remote: str) -> list[_remotes.Remote]:
    return _remotes.parse(remote, 0, _remotes.TlsFiles())


def transact(sb: str, *transactions: Operation) -> list[Any]:
    """Commit each operation by itself, and return the results."""
    with jsonrpc.Client(parse_remote(sb)[0], PATIENCE) as client:
        return [client.call("transact", SOUTHBOUND.name, each)[0] for each in transactions]


def rows_of(sb: str, table: str, *columns: str) -> list[dict[str, Any]]:
    return list(transact(sb, select(table, ["_uuid", *columns]))[0]["rows"])


def schema_of(sb: str, tables: Mapping[str, Iterable[str]]) -> idl.SchemaHelper:
    """For python-ovs alone, so that it monitors these columns as we do."""
    helper = idlutils.get_schema_helper(sb, SOUTHBOUND.name)
    for table, columns in tables.items():
        helper.register_columns(table, list(columns))
    return helper


def add_chassis(changes: ChassisChanges, chassis: Chassis) -> None:
    changes.add_chassis(
        chassis.name,
        host=chassis.host,
        gateway=chassis.gateway,
        zones=chassis.zones,
        bridge_mappings="physnet1:br-ex",
        metadata_id=chassis.metadata_id,
        nb_cfg=chassis.counter,
    )


@contextlib.contextmanager
def filled_sandbox(chassis: int) -> Iterator[Sandbox]:
    with Sandbox() as lab:
        lab.set_nb_cfg(Chassis(0).counter)  # the ping that they have all answered
        for start in range(0, chassis, 5000):
            with lab.transaction() as changes:
                for number in range(start, min(start + 5000, chassis)):
                    add_chassis(changes, Chassis(number))
        yield lab


def bind_ports(lab: Sandbox, ports: int) -> UUID:
    """Add ports and their chassis, and return one of the chassis."""
    with lab.transaction() as changes:
        for start in range(0, ports, PORTS_A_CHASSIS):
            numbers = range(start, min(start + PORTS_A_CHASSIS, ports))
            changes.add_chassis(f"c{start}", ports=[f"port-{number:031d}" for number in numbers])
    return UUID(lab.transact(select("Chassis", ["_uuid"], name="c0"))[0]["rows"][0]["_uuid"][1])
