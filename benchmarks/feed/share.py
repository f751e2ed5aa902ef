"""What a host pays for its own share of the ports, and what reloads leave in memory."""

import gc
import time
import tracemalloc
from collections.abc import Callable, Iterator
from uuid import UUID

from ovs.db import idl
from ovsdbapp.backend.ovs_idl import idlutils

from benchmarks.shared import database
from benchmarks.shared.database import PATIENCE, PORTS_A_CHASSIS, bind_ports
from benchmarks.shared.processes import in_fresh_process
from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.text import duration, megabytes, number
from rwcache import ovn
from rwcache.ovn.sandbox import Sandbox
from rwcache.ovn.sandbox._operations import update

_TABLE = "Port_Binding"
_COLUMNS = ["logical_port", "chassis", "datapath", "type", "up"]
_PAIRS = 5
_CHANGES = 200
_RELOADS = 3

Start = Callable[[str, UUID], object]  # gives a client that has loaded one chassis's ports


def measure(ports: int) -> Iterator[Row]:
    with Sandbox() as lab:
        place = lab.sb, bind_ports(lab, ports)
        starts = [
            (in_fresh_process(_cpu, _mirror, *place), in_fresh_process(_cpu, _idl, *place))
            for _ in range(_PAIRS)
        ]
        ours, theirs = (in_fresh_process(_memory, side, *place) for side in (_mirror, _idl))
        elsewhere = in_fresh_process(_cpu_for_others, *place)
    share, against = f"{min(PORTS_A_CHASSIS, ports)} of {ports:,} ports", "IDL, same conditions"
    yield compare(f"CPU to load {share}", against, starts)
    yield _sizes("memory for those", against, ours, theirs)
    yield Row("CPU for a change elsewhere", "", duration(elsewhere))
    first, last = in_fresh_process(_reload, ports // 2)
    yield _sizes(f"memory after {_RELOADS} reloads of {ports // 2:,}", "one load", last, first)


def _sizes(work: str, against: str, ours: int, theirs: int) -> Row:
    figures = f"{megabytes(ours)} / {megabytes(theirs)}"
    return Row(work, against, figures, f"{number(ours / theirs)}x as large")


def _mirror(sb: str, chassis: UUID) -> ovn.Mirror:
    table = ovn.Table(_COLUMNS, key="logical_port", where=[("chassis", "==", chassis)])
    replica = ovn.mirror(sb, {_TABLE: table}, timeout=PATIENCE)
    _check(len(replica[_TABLE]))
    return replica


def _idl(sb: str, chassis: UUID) -> idl.Idl:
    replica = idl.Idl(sb, database.schema_of(sb, {_TABLE: _COLUMNS}))
    replica.cond_change(_TABLE, [["chassis", "==", ["uuid", str(chassis)]]])
    idlutils.wait_for_change(replica, PATIENCE)
    _check(len(replica.tables[_TABLE].rows))
    return replica


def _check(rows: int) -> None:
    if not 0 < rows <= PORTS_A_CHASSIS:
        raise RuntimeError(f"{rows} ports are not one chassis's share")


def _cpu(start: Start, sb: str, chassis: UUID) -> float:
    began = time.process_time()
    start(sb, chassis)
    return time.process_time() - began


def _cpu_for_others(sb: str, chassis: UUID) -> float:
    """Of the mirror's threads, for each change to a port that is not the chassis's."""
    rows = database.rows_of(sb, _TABLE, "chassis")
    others = [row["_uuid"] for row in rows if row["chassis"][1] != str(chassis)][:_CHANGES]
    changes = [update(_TABLE, {"up": True}, _uuid=port) for port in others]
    with _mirror(sb, chassis) as replica:
        replica.sync()
        time.sleep(0.1)  # for its thread to go back to sleep
        began = time.process_time() - time.thread_time()
        database.transact(sb, *changes)
        return max(time.process_time() - time.thread_time() - began, 0) / max(len(changes), 1)


def _live() -> int:
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def _memory(start: Start, sb: str, chassis: UUID) -> int:
    tracemalloc.start()
    _client = start(sb, chassis)
    return _live()


def _reload(ports: int) -> tuple[int, int]:
    with Sandbox() as lab:
        bind_ports(lab, ports)
        tracemalloc.start()
        tables = {_TABLE: ovn.Table(_COLUMNS, key="logical_port")}
        with ovn.mirror(lab.sb, tables, timeout=PATIENCE) as replica:
            replica.sync()
            first = _live()
            for _ in range(_RELOADS):
                lab.daemons["sb"].control("ovsdb-server/reconnect")
                replica.sync()
            return first, _live()
