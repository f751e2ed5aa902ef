"""What the ovsdbapp commands that change a database are made of."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from rwcache.ovn._client.link import Command, ReadOnlyError
from rwcache.ovn._client.python_ovs import tables_of_idl
from rwcache.ovn._client.tables import SourceRow
from rwcache.ovn._client.values import Json
from rwcache.ovn.errors import RefusedError

_REFUSALS = {
    "constraint violation": "it would break a rule of the schema",
    "referential integrity violation": "another row refers to what would go",
    "permission error": "this client's role may not make it",
    "not allowed": "this connection is read-only",
}


class Change(Command):
    """It commits by itself, because ovsdbapp would not tell why the server says no."""

    def run_idl(self, txn: Any) -> None:
        super().run_idl(txn)
        status = txn.commit_block()  # ovsdbapp's own call then only repeats this result
        if status == txn.ERROR and txn.get_error().startswith("{"):
            error, remote = json.loads(txn.get_error()), tables_of_idl(txn.idl).remote()
            if cause := _REFUSALS.get(error["error"]):
                details = error.get("details", error["error"])
                kind = ReadOnlyError if error["error"] == "not allowed" else RefusedError
                raise kind(f"{remote} refused the change, since {cause}: {details}")


def on_row(table: str, row: SourceRow, verb: str, /, **more: Json) -> Json:
    return {"op": verb, "table": table, "where": [["_uuid", "==", uuid_of(row)]], **more}


def expect(table: str, where: list[Json], columns: Iterable[str], rows: list[Json]) -> Json:
    """The server makes this comparison inside the transaction, and fails it on a difference."""
    condition = {"where": where, "columns": list(columns), "until": "==", "rows": rows}
    return {"op": "wait", "table": table, "timeout": 0, **condition}


def unchanged(table: str, row: SourceRow, **values: Json) -> Json:
    """If another client has got there first, the server sends us back to look again."""
    return expect(table, [["_uuid", "==", uuid_of(row)]], values, [values])


def uuid_of(row: SourceRow) -> Json:
    return ["uuid", str(row.uuid)]


def map_of(pairs: Mapping[str, str]) -> Json:
    return ["map", list(pairs.items())]


def delete_ids(keys: Iterable[str]) -> list[Json]:
    return [["external_ids", "delete", ["set", list(keys)]]]


def set_id(key: str, value: str) -> list[Json]:
    return [*delete_ids([key]), ["external_ids", "insert", map_of({key: value})]]
