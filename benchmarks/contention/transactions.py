"""The events as transactions of a real database.

Each leaves its serial number in a controller's description, which tells the receiver how far it has
got. A chassis that leaves has no row for that, so it uses the marker's.
"""

import time
import uuid
from collections.abc import Sequence

from benchmarks.contention import events
from benchmarks.contention.events import Event
from benchmarks.contention.settings import Cell
from benchmarks.shared.agents import Chassis
from benchmarks.shared.database import add_chassis, rows_of
from benchmarks.shared.sender import Plan
from rwcache import AgentType
from rwcache.ovn._site import rows as _rows
from rwcache.ovn.sandbox import ChassisChanges, Sandbox
from rwcache.ovn.sandbox._chassis import addresses
from rwcache.ovn.sandbox._operations import Operation, ovsdb_map

MARKER = "marker"
_METADATA = _rows.PYTHON_AGENTS[AgentType.METADATA]


class _Transactions:
    """Turns events into operations, and keeps track of the rows' UUIDs."""

    def __init__(self, sb: str) -> None:
        rows = rows_of(sb, "Chassis_Private", "name")
        self._uuids = {("Chassis_Private", row["name"]): row["_uuid"] for row in rows}
        self._addresses = addresses("127.128.0.1")  # clear of the sandbox's own

    def of(self, event: Event, serial: int) -> Sequence[Operation]:
        chassis, stamp = event.chassis, {_rows.CONTROLLER_DESCRIPTION: str(serial)}
        if event.kind == "leave":
            marker = {"external_ids": ovsdb_map(stamp)}
            return [
                self._at("delete", "Chassis", chassis.name),
                self._at("delete", "Chassis_Private", chassis.name),
                self._at("update", "Chassis_Private", MARKER, row=marker),
            ]
        ids = {_METADATA.id: chassis.metadata_id, _METADATA.counter: str(chassis.counter), **stamp}
        row = {
            "nb_cfg": chassis.counter,
            "nb_cfg_timestamp": int((time.time() + event.due) * 1000),
            "external_ids": ovsdb_map(ids),
        }
        if event.kind == "heartbeat":
            return [self._at("update", "Chassis_Private", chassis.name, row=row)]
        changes = ChassisChanges(lambda table: [], 0, self._addresses)
        add_chassis(changes, chassis)
        for insert in changes.operations:
            insert["uuid"] = str(uuid.uuid4())
            self._uuids[insert["table"], chassis.name] = ["uuid", insert["uuid"]]
            if insert["table"] == "Chassis_Private":
                insert["row"] |= row
        return changes.operations

    def _at(self, verb: str, table: str, name: str, **more: object) -> Operation:
        """To find a row by its name, the server would scan the table, and so fall behind."""
        where = [["_uuid", "==", self._uuids[table, name]]]
        return {"op": verb, "table": table, "where": where, **more}


def plan(sb: str, cell: Cell) -> Plan:
    transactions, numbered = _Transactions(sb), enumerate(events.schedule(cell), 1)
    return (
        (max(event.due, cell.writers_begin), transactions.of(event, serial))
        for serial, event in numbered
    )


def reset(lab: Sandbox, cell: Cell) -> None:
    """Undo the joins of the last run."""
    spares = [Chassis(number).name for number in events.spares(cell)]
    with lab.transaction() as changes:
        for name in (*spares, MARKER):
            changes.remove_chassis(name)
    lab.add_chassis(MARKER)
