"""A real database that holds the made-up site."""

import contextlib
from collections.abc import Iterator
from uuid import UUID

from ovs.db import idl
from ovsdbapp.backend.ovs_idl import idlutils

from benchmarks.shared.agents import Chassis
from rwcache.ovn._client import remotes as _remotes
from rwcache.ovn._client.schema import SOUTHBOUND
from rwcache.ovn.sandbox import ChassisChanges, Sandbox

PATIENCE = 600.0  # seconds; a benchmark waits this long before it gives up
PORTS_A_CHASSIS = 50


def parse_remote(remote: str) -> list[_remotes.Remote]:
    return _remotes.parse(remote, 0, _remotes.TlsFiles())


def bare_replica(sb: str) -> idl.Idl:
    """python-ovs alone, monitoring the same columns as we do."""
    helper = idlutils.get_schema_helper(sb, SOUTHBOUND.name)
    for table, columns in SOUTHBOUND.columns.items():
        helper.register_columns(table, list(columns))
    replica = idl.Idl(sb, helper)
    idlutils.wait_for_change(replica, PATIENCE)
    return replica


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
    query = {"op": "select", "table": "Chassis", "where": [["name", "==", "c0"]]}
    return UUID(lab.transact(query)[0]["rows"][0]["_uuid"][1])
