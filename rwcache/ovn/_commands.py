"""The ovsdbapp commands behind a site's operations. They run on the connection's thread."""

import datetime
from collections.abc import Callable, Iterable, Mapping

from rwcache.ovn._client.link import Command
from rwcache.ovn._client.tables import SourceRow, Tables
from rwcache.ovn._client.values import Json
from rwcache.ovn._nodes import Nodes
from rwcache.ovn._rows import CONTROLLER_DESCRIPTION, PYTHON_AGENTS, Node

LAST_PING = "neutron:liveness_check_at"
DELETE_AGENT = "delete_agent"


def ping_interval(down_after: float) -> float:
    """Neutron's limit, for the whole deployment."""
    return max(down_after // 2, 1)


def _on(table: str, row: SourceRow, verb: str, **more: Json) -> Json:
    return {"op": verb, "table": table, "where": [["_uuid", "==", ["uuid", str(row.uuid)]]], **more}


def _unchanged(table: str, row: SourceRow, **values: Json) -> Json:
    """If another client has got there first, the server sends us back to look again."""
    return _on(table, row, "wait", timeout=0, until="==", columns=list(values), rows=[values])


def _map(pairs: Mapping[str, str]) -> Json:
    return ["map", list(pairs.items())]


def _delete_ids(keys: Iterable[str]) -> list[Json]:
    return [["external_ids", "delete", ["set", list(keys)]]]


def _set_id(key: str, value: str) -> list[Json]:
    return [*_delete_ids([key]), ["external_ids", "insert", _map({key: value})]]


class Ping(Command):
    """Afterwards, `sent` is whether we pinged, and `nb_cfg` is what agents should reach."""

    sent: bool
    nb_cfg: int

    def __init__(self, interval: float, may_follow: Callable[[int], bool]) -> None:
        """`may_follow(nb_cfg)` says whether another ping may come after that one."""
        super().__init__()
        self._interval = interval
        self._may_follow = may_follow

    def operations(self, tables: Tables) -> list[Json]:
        row = next(iter(tables.rows("NB_Global").values()), None)
        if row is None:
            raise RuntimeError("the database has no NB_Global row: has ovn-northd ever run?")
        ids, last = tables.read(row, "external_ids", {}), tables.read(row, "nb_cfg", 0)
        now = datetime.datetime.now(datetime.UTC)
        self.sent = self._may_follow(last) and self._is_due(ids.get(LAST_PING, ""), now)
        self.nb_cfg = last + self.sent
        if not self.sent:
            return []
        mutations = [["nb_cfg", "+=", 1], *_set_id(LAST_PING, str(now))]
        return [
            _unchanged("NB_Global", row, nb_cfg=last, external_ids=_map(ids)),
            _on("NB_Global", row, "mutate", mutations=mutations),
        ]

    def _is_due(self, last_ping: str, now: datetime.datetime) -> bool:
        try:
            last = datetime.datetime.fromisoformat(last_ping)
        except ValueError:
            return True
        age = now - last.replace(tzinfo=last.tzinfo or datetime.UTC)
        return abs(age.total_seconds()) >= self._interval  # a bad clock must not stop all pings


class AgentCommand(Command):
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
        operations = [_on("Chassis", row, "delete") for row in doomed]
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


class AnnounceDeletion(Command):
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
