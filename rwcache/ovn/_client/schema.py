"""Which columns we monitor, and the first talk with a server, which finds out if it has them."""

import dataclasses
import time
from collections.abc import Collection, Mapping

from rwcache.ovn._client.conditions import Where
from rwcache.ovn._client.jsonrpc import Client, RpcError
from rwcache.ovn._client.remotes import Remote, explain
from rwcache.ovn._client.values import Json
from rwcache.ovn.errors import (
    OvnError,
    SchemaError,
    UnreachableError,
    WrongDatabaseError,
)

FIRST_PATIENCE = 1.5  # with one of several servers; it doubles whenever none has answered
_RETRY_PAUSE = 0.1
_MOST_BYTES = 16 << 20  # OVN's schemas have under 50 kB

Columns = Mapping[str, Collection[str]]
Types = dict[str, dict[str, Json]]  # by table and column, as a schema writes them


@dataclasses.dataclass(frozen=True)
class DatabaseSpec:
    name: str
    port: int
    columns: Columns
    optional: Columns = dataclasses.field(default_factory=dict)  # of those tables; may be missing
    where: Mapping[str, Where] = dataclasses.field(default_factory=dict)  # to begin with


# The least that agents can be read from. An application's own IDL need have no more.
AGENT_COLUMNS: Columns = {
    "Chassis_Private": ("name", "chassis", "nb_cfg", "nb_cfg_timestamp", "external_ids"),
    "Chassis": ("name", "hostname", "other_config"),
}
SOUTHBOUND = DatabaseSpec(
    "OVN_Southbound",
    6642,
    {
        **AGENT_COLUMNS,
        "Chassis": (*AGENT_COLUMNS["Chassis"], "external_ids"),
        "SB_Global": ("nb_cfg", "external_ids", "options"),
    },
)
NORTHBOUND = DatabaseSpec("OVN_Northbound", 6641, {"NB_Global": ("nb_cfg", "external_ids")})


def require(present: Columns, wanted: Columns, where: str) -> None:
    missing = []
    for table, columns in wanted.items():
        if table not in present:
            missing.append(f"the table {table}")
        else:
            missing += [f"the column {table}.{c}" for c in columns if c not in present[table]]
    if missing:
        raise SchemaError(f"{where} lacks {', '.join(missing)}")


def column_types(schema: Json, wanted: Columns, where: str) -> Types:
    """Return the types of all columns of the wanted tables. Raise SchemaError if one is missing."""
    present = {name: table["columns"] for name, table in schema["tables"].items()}
    require(present, wanted, where)
    return {table: {name: c["type"] for name, c in present[table].items()} for table in wanted}


class _NotReady(UnreachableError):
    """A slow server, or a cluster member or relay that has not caught up: worth another try."""


def fetch(remotes: list[Remote], database: DatabaseSpec, deadline: float) -> tuple[Remote, Types]:
    """Return the first server that has the database, and the types in its wanted tables."""
    patience = FIRST_PATIENCE
    while True:
        errors: list[OvnError] = []
        for number, remote in enumerate(remotes):
            try:
                servers = remote.resolve()
            except OSError as error:
                errors.append(explain(remote, error))
                continue
            is_alone = len(remotes) == len(servers) == 1
            for tried, server in enumerate(servers):
                # A silent server must leave time for the others.
                left = len(servers) - tried + len(remotes) - number - 1
                share = (deadline - time.monotonic()) / left
                timeout = share if is_alone else min(share, patience)
                try:
                    return server, _ask(server, database, max(timeout, 0.01))
                except OvnError as error:
                    errors.append(error)
        may_recover = any(isinstance(error, _NotReady) for error in errors)
        if not may_recover or time.monotonic() + _RETRY_PAUSE >= deadline:
            telling = (type(e) for e in errors if type(e) not in (UnreachableError, _NotReady))
            raise next(telling, UnreachableError)("; ".join(dict.fromkeys(map(str, errors))))
        patience *= 2
        time.sleep(_RETRY_PAUSE)


def _ask(remote: Remote, database: DatabaseSpec, timeout: float) -> Types:
    try:
        with Client(remote, timeout, _MOST_BYTES) as client:
            served = client.call("list_dbs")
            if database.name not in served:
                others = ", ".join(repr(n) for n in served if n != "_Server") or "no database"
                raise WrongDatabaseError(f"{remote.text} serves {others}, not {database.name}")
            schema = client.call("get_schema", database.name)
            if remote.cluster is not None:
                _check_cluster(client, remote, database)
        return column_types(
            schema, database.columns, f"the {database.name} schema at {remote.text}"
        )
    except RpcError as error:
        raise _NotReady(f"{remote.text} is not ready: {error}") from None
    except TimeoutError as error:
        raise _NotReady(*explain(remote, error).args) from error
    except (OSError, ValueError) as error:
        raise explain(remote, error) from error
    except (TypeError, LookupError, AttributeError) as error:
        raise UnreachableError(f"{remote.text} is not an OVSDB server") from error


def _check_cluster(client: Client, remote: Remote, database: DatabaseSpec) -> None:
    where = [["name", "==", database.name]]
    query = {"op": "select", "table": "Database", "where": where, "columns": ["model", "cid"]}
    (row,) = client.call("transact", "_Server", query)[0]["rows"]
    if row["model"] != "relay" and row["cid"] != ["uuid", str(remote.cluster)]:
        raise WrongDatabaseError(f"{remote.text} is no member of the cluster {remote.cluster}")
