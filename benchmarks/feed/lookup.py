"""The ports of one chassis: a mirror's index beside python-ovs's own."""

import gc
import time
import timeit
from collections.abc import Callable, Iterator
from typing import NamedTuple
from uuid import UUID

from ovs.db import idl
from ovsdbapp.backend.ovs_idl import idlutils

from benchmarks.shared.database import PATIENCE, bind_ports, schema_of
from benchmarks.shared.processes import in_fresh_process
from benchmarks.shared.scoreboard import Row, compare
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
        ours, theirs = (in_fresh_process(side, lab.sb, chassis) for side in (_mirror, _idl))
    if not ours.found or ours.found != theirs.found:
        raise RuntimeError("the two sides found different ports")
    work = f"a chassis's {len(ours.found)} of {ports:,} ports"
    yield compare(work, "IDL with an index", [(ours.lookup, theirs.lookup)])
    yield compare("loading and indexing those", "IDL with an index", [(ours.load, theirs.load)])


def _mirror(sb: str, chassis: UUID) -> _Result:
    table = ovn.Table(_COLUMNS, key="logical_port", indexes={"chassis": lambda row: row.chassis})
    start = time.perf_counter()
    with ovn.mirror(sb, {"Port_Binding": table}, timeout=PATIENCE) as replica:
        load, ports = time.perf_counter() - start, replica["Port_Binding"]
        found = {row.logical_port for row in ports.lookup("chassis", chassis)}
        return _Result(load, _typical(lambda: ports.lookup("chassis", chassis)), found)


def _idl(sb: str, chassis: UUID) -> _Result:
    start = time.perf_counter()
    # Without the table Chassis, the reference could not be read.
    replica = idl.Idl(sb, schema_of(sb, {"Port_Binding": _COLUMNS, "Chassis": ["name"]}))
    idlutils.wait_for_change(replica, PATIENCE)
    # During the load, a port could be indexed before its chassis had come.
    ports, index = replica.tables["Port_Binding"].rows, replica.index_create("Port_Binding", "at")
    index.add_column("chassis", key=lambda entry: entry.chassis[0].uuid.int)
    for row in ports.values():
        index.add(row)
    load = time.perf_counter() - start
    wanted = ports.IndexEntry(chassis=[replica.tables["Chassis"].rows[chassis]])

    def find() -> list[idl.Row]:
        return list(replica.index_equal("Port_Binding", "at", wanted))

    return _Result(load, _typical(find), {row.logical_port for row in find()})


def _typical(call: Callable[[], object]) -> float:
    """The median time of a call, over about a second but at least three calls."""
    calls = timeit.Timer(call, setup=gc.enable)
    first = calls.timeit(1)
    count = max(int(0.02 / first), 1)
    times = calls.repeat(max(min(int(1 / (count * first)), 25), 3), count)
    return sorted(times)[len(times) // 2] / count
