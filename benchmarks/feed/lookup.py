"""The ports of one chassis: a mirror's index beside ovsdbapp's db_find_rows."""

import time
from collections.abc import Iterator
from typing import NamedTuple
from uuid import UUID

from ovsdbapp.backend.ovs_idl import connection, idlutils
from ovsdbapp.schema.ovn_southbound.impl_idl import OvnSbApiIdlImpl

from benchmarks.shared.database import PATIENCE, bind_ports
from benchmarks.shared.processes import in_fresh_process
from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.timing import typical
from rwcache import ovn
from rwcache.ovn.sandbox import Sandbox

_COLUMNS = ["logical_port", "chassis"]


class _Result(NamedTuple):
    load: float
    lookup: float
    found: set[str]


def measure(ports: int) -> Iterator[Row]:
    with Sandbox() as lab:
        chassis = bind_ports(lab, ports)
        ours, theirs = (in_fresh_process(side, lab.sb, chassis) for side in (_mirror, _ovsdbapp))
    if not ours.found or ours.found != theirs.found:
        raise RuntimeError("the two sides found different ports")
    work = f"a chassis's {len(ours.found)} of {ports:,} ports"
    yield compare(work, "db_find_rows", [(ours.lookup, theirs.lookup)])
    yield compare("loading those ports", "ovsdbapp", [(ours.load, theirs.load)])


def _mirror(sb: str, chassis: UUID) -> _Result:
    table = ovn.Table(_COLUMNS, key="logical_port", indexes={"chassis": lambda row: row.chassis})
    start = time.perf_counter()
    with ovn.mirror(sb, {"Port_Binding": table}, timeout=PATIENCE) as replica:
        load, ports = time.perf_counter() - start, replica["Port_Binding"]
        found = {row.logical_port for row in ports.lookup("chassis", chassis)}
        return _Result(load, typical(lambda: ports.lookup("chassis", chassis)), found)


def _ovsdbapp(sb: str, chassis: UUID) -> _Result:
    start = time.perf_counter()
    helper = idlutils.get_schema_helper(sb, "OVN_Southbound")
    helper.register_columns("Port_Binding", _COLUMNS)
    helper.register_columns("Chassis", ["name"])  # or the reference could not be read
    api = OvnSbApiIdlImpl(connection.Connection(connection.OvsdbIdl(sb, helper), PATIENCE))
    load = time.perf_counter() - start

    def find() -> set[str]:
        command = api.db_find_rows("Port_Binding", ("chassis", "=", chassis))
        return {row.logical_port for row in command.execute(check_error=True)}

    return _Result(load, typical(find), find())
