"""Commits the events to a real server on their schedule, from a process of its own.

Rows are addressed by UUID. To find one by name the server scans the table, and then manages only
a few hundred transactions a second.

Each transaction leaves its serial number in a controller's description, which tells the receiver
how far it has got. A chassis that leaves has no row for that, so it uses the marker's.
"""

import contextlib
import json
import select
import socket
import time
import uuid
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection

from benchmarks.contention import events
from benchmarks.contention.events import Event
from benchmarks.contention.settings import Cell
from benchmarks.shared.agents import Chassis
from benchmarks.shared.database import PATIENCE, add_chassis, parse_remote
from rwcache import AgentType
from rwcache.ovn._client import jsonrpc
from rwcache.ovn._site import rows as _rows
from rwcache.ovn.sandbox import ChassisChanges, Sandbox
from rwcache.ovn.sandbox._chassis import addresses
from rwcache.ovn.sandbox._operations import ovsdb_map

MARKER = "marker"
_DATABASE = "OVN_Southbound"
_MOST_UNANSWERED = 64  # a server stops reading from a client that lets answers pile up
_METADATA = _rows.PYTHON_AGENTS[AgentType.METADATA]

Operation = Mapping[str, object]


class _Transactions:
    """Turns events into operations, and keeps track of the rows' UUIDs."""

    def __init__(self, client: jsonrpc.Client) -> None:
        query = {"op": "select", "table": "Chassis_Private", "where": []}
        (found,) = client.call("transact", _DATABASE, query | {"columns": ["name", "_uuid"]})
        self._uuids = {("Chassis_Private", row["name"]): row["_uuid"][1] for row in found["rows"]}
        self._addresses = addresses("127.128.0.1")  # clear of the sandbox's own

    def of(self, event: Event, serial: int) -> Sequence[Operation]:
        chassis, stamp = event.chassis, {_rows.CONTROLLER_DESCRIPTION: str(serial)}
        if event.kind == "leave":
            return [
                self._at("delete", "Chassis", chassis.name),
                self._at("delete", "Chassis_Private", chassis.name),
                self._at(
                    "update", "Chassis_Private", MARKER, row={"external_ids": ovsdb_map(stamp)}
                ),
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
            insert["uuid"] = self._uuids[insert["table"], chassis.name] = str(uuid.uuid4())
            if insert["table"] == "Chassis_Private":
                insert["row"] |= row
        return changes.operations

    def _at(self, verb: str, table: str, name: str, **more: object) -> Operation:
        where = [["_uuid", "==", ["uuid", self._uuids[table, name]]]]
        return {"op": verb, "table": table, "where": where, **more}


class _Pipeline:
    """Sends without waiting for each answer, as separate controllers would."""

    def __init__(self, stream: socket.socket) -> None:
        self._stream, self._decoder = stream, jsonrpc.Decoder()
        self._sent = 0
        self.answered: list[float] = []  # when, on the monotonic clock

    def send(self, operations: Sequence[Operation], moment: float) -> None:
        message = {"id": self._sent, "method": "transact", "params": [_DATABASE, *operations]}
        data = json.dumps(message).encode()
        while (pause := moment - time.monotonic()) > 0:
            if select.select([self._stream], [], [], pause)[0]:
                self._receive()
        self.wait(_MOST_UNANSWERED)
        self._stream.sendall(data)
        self._sent += 1

    def wait(self, unanswered: int = 0) -> None:
        while self._sent - len(self.answered) > unanswered:
            self._receive()

    def _receive(self) -> None:
        if not (data := self._stream.recv(jsonrpc.READ_SIZE)):
            raise ConnectionResetError("the server closed the connection")
        for answer in self._decoder.feed(data):
            results = answer["result"] or []
            if answer["error"] or any(r and ("error" in r or r.get("count") == 0) for r in results):
                raise RuntimeError(f"the server did not apply an event: {answer}")
            self.answered.append(time.monotonic())


def send(remote: str, cell: Cell, parent: Connection, far_end: Connection) -> None:
    """Say when ready, receive the origin, and at the end send when each event was committed."""
    far_end.close()  # or we would not notice if the parent died
    schedule, server = events.schedule(cell), parse_remote(remote)[0]
    with contextlib.suppress(EOFError, KeyboardInterrupt), server.open(PATIENCE) as stream:
        with jsonrpc.Client(server, PATIENCE) as client:
            transactions = _Transactions(client)
        pipeline = _Pipeline(stream)
        parent.send("ready")
        origin = parent.recv()
        for serial, event in enumerate(schedule, 1):
            pipeline.send(transactions.of(event, serial), origin + event.due)
        pipeline.wait()
        parent.send([moment - origin for moment in pipeline.answered])


def reset(lab: Sandbox, cell: Cell) -> None:
    """Undo the joins of the last run."""
    spares = [Chassis(number).name for number in events.spares(cell)]
    with lab.transaction() as changes:
        for name in (*spares, MARKER):
            changes.remove_chassis(name)
    lab.add_chassis(MARKER)
