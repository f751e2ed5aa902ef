"""Removes a chassis only if its rows are as we saw them.

The server makes the comparison, inside the transaction that deletes. A look at our own replica
would leave a gap in which an agent could come back.
"""

import dataclasses
from collections import defaultdict
from typing import Any

from rwcache import ovn
from rwcache.cli._settings import Settings
from rwcache.ovn._client import jsonrpc, remotes
from rwcache.ovn._rows import PYTHON_AGENTS

Json = dict[str, Any]  # a row, an operation or its result, as in RFC 7047

_PORT = 6642
_COLUMNS = {
    "SB_Global": ["nb_cfg", "options"],
    "Chassis": ["_uuid", "name", "hostname", "encaps", "other_config"],
    "Chassis_Private": ["_uuid", "name", "chassis", "nb_cfg", "nb_cfg_timestamp", "external_ids"],
}


@dataclasses.dataclass(frozen=True)
class ChassisRows:
    """A Chassis_Private row, and the Chassis of the same name."""

    private: Json
    chassis: Json | None
    tangled: bool  # they are not simply linked to each other, or an agent's id is used elsewhere

    @property
    def name(self) -> str:
        return str(self.private["name"])

    @property
    def counter(self) -> int:
        return int(self.private["nb_cfg"])

    @property
    def heartbeat(self) -> float:
        return float(self.private["nb_cfg_timestamp"] / 1000)

    @property
    def python_agents(self) -> dict[str, str]:
        """Each one's counter by its id, a metadata agent that has been replaced included."""
        return _python_agents(self.private)


class Snapshot:
    """The chassis as of one moment."""

    def __init__(self, site: ovn.Site, settings: Settings) -> None:
        self._site, self._settings = site, settings
        queries = [
            {"op": "select", "table": table, "where": [], "columns": columns}
            for table, columns in _COLUMNS.items()
        ]
        globals_, chassis, privates = (result["rows"] for result in self._transact(queries))
        self.nb_cfg: int = globals_[0]["nb_cfg"] if globals_ else 0
        self._options = [{"options": row["options"]} for row in globals_]

        by_name = {row["name"]: row for row in chassis}
        users: defaultdict[str, set[str]] = defaultdict(set)  # of each agent id and Chassis UUID
        for row in privates:
            for key in _keys(row):
                users[key].add(row["name"])
        self.chassis: dict[str, ChassisRows] = {}
        for row in privates:
            own = by_name.get(row["name"])
            linked = _links(row) == ([own["_uuid"][1]] if own else [])
            shared = any(len(users[key]) > 1 for key in _keys(row))
            self.chassis[row["name"]] = ChassisRows(row, own, tangled=shared or not linked)

    def remove(self, rows: ChassisRows) -> bool:
        """Return False, and remove nothing, if these rows or SB_Global's options have changed."""
        named = [["name", "==", rows.name]]
        operations = [
            _expect("SB_Global", [], self._options, ["options"]),
            _expect("Chassis_Private", named, [rows.private]),
            _expect("Chassis", named, [rows.chassis] if rows.chassis else []),
            {"op": "delete", "table": "Chassis_Private", "where": named},
            {"op": "delete", "table": "Chassis", "where": named},
            {"op": "comment", "comment": "rwcache prune"},
        ]
        try:
            self._transact(operations)
        except _ChangedError:
            return False
        return True

    def _transact(self, operations: list[Json]) -> list[Json]:
        settings, text = self._settings, self._site.status().remote
        tls = remotes.TlsFiles(settings.private_key, settings.certificate, settings.ca_cert)
        (remote,) = remotes.parse(text, _PORT, tls)
        try:
            with jsonrpc.Client(remote, settings.timeout) as client:
                results: list[Json] = client.call("transact", "OVN_Southbound", *operations)
        except (OSError, ValueError, jsonrpc.RpcError) as error:
            raise ovn.OperationError(f"{text}: {remotes.describe(error)}") from error
        for result in filter(None, results):
            if result.get("error") == "timed out":  # how a `wait` says that the rows differ
                raise _ChangedError
            if "error" in result:
                raise ovn.OperationError(f"{text}: {result['error']}: {result.get('details', '')}")
        return results


class _ChangedError(Exception):
    pass


def _expect(
    table: str, where: list[list[str]], rows: list[Json], columns: list[str] | None = None
) -> Json:
    condition = {"where": where, "columns": columns or _COLUMNS[table], "until": "==", "rows": rows}
    return {"op": "wait", "table": table, "timeout": 0, **condition}


def _python_agents(private: Json) -> dict[str, str]:
    ids = dict(private["external_ids"][1])
    present = (keys for keys in PYTHON_AGENTS.values() if ids.get(keys.id))
    return {ids[keys.id]: ids.get(keys.counter, "0") for keys in present}


def _links(private: Json) -> list[str]:
    """OVSDB may write a set of one as the element alone."""
    kind, value = private["chassis"]
    return [value] if kind == "uuid" else [uuid for _, uuid in value]


def _keys(private: Json) -> list[str]:
    return [private["name"], *_python_agents(private), *_links(private)]
