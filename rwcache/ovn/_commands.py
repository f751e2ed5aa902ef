"""The ovsdbapp commands behind a site's operations. They run on the connection's thread."""

import datetime
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rwcache._agents.liveness import following
from rwcache.ovn._client.link import Command
from rwcache.ovn._client.python_ovs import tables_of
from rwcache.ovn._client.tables import SourceRow, Tables
from rwcache.ovn._client.values import Json
from rwcache.ovn._nodes import Nodes
from rwcache.ovn._rows import CONTROLLER_DESCRIPTION, PYTHON_AGENTS, Node
from rwcache.ovn.errors import OperationError

LAST_PING = "neutron:liveness_check_at"
DELETE_AGENT = "delete_agent"

_REFUSALS = {
    "constraint violation": "it would break a rule of the schema",
    "referential integrity violation": "another row refers to what would go",
    "permission error": "this client's role may not make it",
    "not allowed": "this connection is read-only",
}


class RefusedError(OperationError):
    """The server has turned a change down, so it has surely not been made."""


class OutdatedError(Exception):
    """The rows are no longer as a command expects them, so it has changed nothing."""


class _Change(Command):
    """It commits by itself, because ovsdbapp would not tell why the server says no."""

    def run_idl(self, txn: Any) -> None:
        super().run_idl(txn)
        status = txn.commit_block()  # ovsdbapp's own call then only repeats this result
        if status == txn.ERROR and txn.get_error().startswith("{"):
            error, remote = json.loads(txn.get_error()), tables_of(txn.idl).remote()
            if cause := _REFUSALS.get(error["error"]):
                details = error.get("details", error["error"])
                raise RefusedError(f"{remote} refused the change, since {cause}: {details}")


def _on(table: str, row: SourceRow, verb: str, /, **more: Json) -> Json:
    return {"op": verb, "table": table, "where": [["_uuid", "==", _uuid(row)]], **more}


def _expect(table: str, where: list[Json], columns: Iterable[str], rows: list[Json]) -> Json:
    """The server makes this comparison inside the transaction, and fails it on a difference."""
    condition = {"where": where, "columns": list(columns), "until": "==", "rows": rows}
    return {"op": "wait", "table": table, "timeout": 0, **condition}


def _unchanged(table: str, row: SourceRow, **values: Json) -> Json:
    """If another client has got there first, the server sends us back to look again."""
    return _expect(table, [["_uuid", "==", _uuid(row)]], values, [values])


def _uuid(row: SourceRow) -> Json:
    return ["uuid", str(row.uuid)]


def _map(pairs: Mapping[str, str]) -> Json:
    return ["map", list(pairs.items())]


def _delete_ids(keys: Iterable[str]) -> list[Json]:
    return [["external_ids", "delete", ["set", list(keys)]]]


def _set_id(key: str, value: str) -> list[Json]:
    return [*_delete_ids([key]), ["external_ids", "insert", _map({key: value})]]


class Ping(_Change):
    """Afterwards, `sent` is whether we pinged, and `nb_cfg` is what agents should reach.

    `due_in` is how many seconds must pass before the next ping.
    """

    sent: bool
    nb_cfg: int
    due_in: float

    def __init__(self, interval: float, pause_after: Callable[[int], float]) -> None:
        """`pause_after(nb_cfg)` is how much longer the agents need for that ping."""
        super().__init__()
        self._interval = interval
        self._pause_after = pause_after

    def operations(self, tables: Tables) -> list[Json]:
        row = next(iter(tables.rows("NB_Global").values()), None)
        if row is None:
            raise RuntimeError("the database has no NB_Global row: has ovn-northd ever run?")
        ids, last = tables.read(row, "external_ids", {}), tables.read(row, "nb_cfg", 0)
        now = datetime.datetime.now(datetime.UTC)
        pause = max(self._pause_after(last), self._rest_of_interval(ids.get(LAST_PING, ""), now))
        self.sent = pause <= 0
        if not self.sent:
            self.nb_cfg, self.due_in = last, pause
            return []
        self.nb_cfg, self.due_in = following(last), self._interval
        return [
            _unchanged("NB_Global", row, nb_cfg=last, external_ids=_map(ids)),
            _on("NB_Global", row, "update", row={"nb_cfg": self.nb_cfg}),
            _on("NB_Global", row, "mutate", mutations=_set_id(LAST_PING, str(now))),
        ]

    def _rest_of_interval(self, last_ping: str, now: datetime.datetime) -> float:
        try:
            last = datetime.datetime.fromisoformat(last_ping)
        except ValueError:
            return 0
        age = (now - last.replace(tzinfo=last.tzinfo or datetime.UTC)).total_seconds()
        # A time far in the future comes from a bad clock, which must not stop all pings.
        return self._interval - age if abs(age) < self._interval else 0


class AgentCommand(_Change):
    """Afterwards, `found` is whether the agent had any row."""

    found: bool

    def __init__(self, nodes: Nodes, agent_id: str) -> None:
        super().__init__()
        self._nodes = nodes
        self._agent_id = agent_id


def _change_ids(tables: Tables, node: Node, mutations: list[Json]) -> list[Json]:
    row = node.private_row
    ids = _map(tables.read(row, "external_ids", {}))
    return [
        _unchanged("Chassis_Private", row, external_ids=ids),
        _on("Chassis_Private", row, "mutate", mutations=mutations),
    ]


class SetDescription(AgentCommand):
    def __init__(self, nodes: Nodes, agent_id: str, text: str) -> None:
        super().__init__(nodes, agent_id)
        self._text = text

    def operations(self, tables: Tables) -> list[Json]:
        claims = self._nodes.claims(self._agent_id)
        self.found = bool(claims)
        if not claims:
            return []
        keys = PYTHON_AGENTS.get(claims[0].member(self._agent_id).type)
        key = keys.description if keys else CONTROLLER_DESCRIPTION
        return _change_ids(tables, claims[0], _set_id(key, self._text))


def _delete_chassis(row: SourceRow) -> list[Json]:
    """Its multicast groups go too.

    They would lose their chassis, which is part of an index, and collide with the groups of the
    next chassis to go.
    """
    groups = {"op": "delete", "table": "IGMP_Group", "where": [["chassis", "==", _uuid(row)]]}
    return [groups, _on("Chassis", row, "delete")]


class RemoveChassis(_Change):
    """Raises OutdatedError unless its rows and SB_Global's `options` are still as given.

    No port may meet any of the conditions in `bindings`. A look at our own copy of the tables
    would leave a gap in which an agent could come back.
    """

    def __init__(
        self, node: Node, options: Iterable[Mapping[str, str]], bindings: Iterable[Json]
    ) -> None:
        super().__init__()
        private, chassis = node.private_row, node.chassis_row
        seen = {name: getattr(private, name) for name in ("name", "nb_cfg", "nb_cfg_timestamp")}
        link = ["set", [] if chassis is None else [_uuid(chassis)]]
        ids = _map(private.external_ids)
        same_name = [{"_uuid": each} for each in link[1]]
        self._operations = [
            _expect("SB_Global", [], ["options"], [{"options": _map(each)} for each in options]),
            _unchanged("Chassis_Private", private, **seen, chassis=link, external_ids=ids),
            _expect("Chassis", [["name", "==", private.name]], ["_uuid"], same_name),
            *(_expect("Port_Binding", [each], ["_uuid"], []) for each in bindings),
            _on("Chassis_Private", private, "delete"),
            {"op": "comment", "comment": "rwcache prune"},
        ]
        if chassis is not None:
            settings = {"hostname": chassis.hostname, "other_config": _map(chassis.other_config)}
            self._operations += [
                _unchanged("Chassis", chassis, **settings),
                *_delete_chassis(chassis),
            ]

    def operations(self, tables: Tables) -> list[Json]:
        return self._operations

    def run_idl(self, txn: Any) -> None:
        super().run_idl(txn)
        if txn.commit_block() == txn.TRY_AGAIN:  # which would be of no use
            if (tables := tables_of(txn.idl)).in_sync():
                raise OutdatedError
            raise OperationError(f"lost {tables.remote()} before it had answered")


class DeleteAgent(AgentCommand):
    """`companions` are the Python agents that went with a controller's chassis."""

    companions: tuple[str, ...] = ()

    def operations(self, tables: Tables) -> list[Json]:
        claims = self._nodes.claims(self._agent_id)
        if claims and claims[0].controller.id != self._agent_id:
            self.found = True
            return [each for node in claims for each in self._delete_keys(tables, node)]
        # By name, because a Chassis may have no Chassis_Private that refers to it.
        chassis = tables.rows("Chassis").values()
        doomed = [row for row in chassis if tables.read(row, "name", "") == self._agent_id]
        operations = [each for row in doomed for each in _delete_chassis(row)]
        if claims:
            operations.append(_on("Chassis_Private", claims[0].private_row, "delete"))
            self.companions = self._only_on(tables, claims[0])
        self.found = bool(operations)
        return operations

    def _only_on(self, tables: Tables, node: Node) -> tuple[str, ...]:
        """Neutron may still list a metadata agent that a Neutron agent has replaced."""
        ids = tables.read(node.private_row, "external_ids", {})
        named = filter(None, (ids.get(keys.id) for keys in PYTHON_AGENTS.values()))
        return tuple(key for key in named if all(n is node for n in self._nodes.claims(key)))

    def _delete_keys(self, tables: Tables, node: Node) -> list[Json]:
        ids = tables.read(node.private_row, "external_ids", {})
        ours = [keys for keys in PYTHON_AGENTS.values() if ids.get(keys.id) == self._agent_id]
        return _change_ids(tables, node, _delete_ids(key for keys in ours for key in keys))


class AnnounceDeletion(_Change):
    """Neutron's workers forget an agent when they see this key take its id. None clears it."""

    def __init__(self, agent_id: str | None) -> None:
        super().__init__()
        self._agent_id = agent_id

    def operations(self, tables: Tables) -> list[Json]:
        if self._agent_id is None:
            mutations = _delete_ids([DELETE_AGENT])
        else:
            mutations = _set_id(DELETE_AGENT, self._agent_id)
        return [{"op": "mutate", "table": "SB_Global", "where": [], "mutations": mutations}]
