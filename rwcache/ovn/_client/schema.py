"""Which columns we monitor, and the first talk with a server, which finds out if it has them."""

import dataclasses
import ssl
import time
from collections.abc import Collection, Mapping
from typing import Any

from rwcache.ovn._client.jsonrpc import Client, RpcError
from rwcache.ovn._client.remotes import Remote, describe
from rwcache.ovn.errors import (
    OvnError,
    SchemaError,
    TlsError,
    UnreachableError,
    WrongDatabaseError,
)

_RETRY_PAUSE = 0.1

Columns = Mapping[str, Collection[str]]


@dataclasses.dataclass(frozen=True)
class Database:
    name: str
    port: int
    columns: Columns


# The least that agents can be read from. An application's own IDL need have no more.
AGENT_COLUMNS: Columns = {
    "Chassis_Private": ("name", "chassis", "nb_cfg", "nb_cfg_timestamp", "external_ids"),
    "Chassis": ("name", "hostname", "other_config"),
}
SOUTHBOUND = Database(
    "OVN_Southbound",
    6642,
    {
        **AGENT_COLUMNS,
        "Chassis": (*AGENT_COLUMNS["Chassis"], "external_ids"),
        "SB_Global": ("nb_cfg", "external_ids", "options"),
    },
)
NORTHBOUND = Database("OVN_Northbound", 6641, {"NB_Global": ("nb_cfg", "external_ids")})


def require(present: Columns, wanted: Columns, where: str) -> None:
    missing = []
    for table, columns in wanted.items():
        if table not in present:
            missing.append(f"the table {table}")
        else:
            missing += [f"the column {table}.{c}" for c in columns if c not in present[table]]
    if missing:
        raise SchemaError(f"{where} lacks {', '.join(missing)}")


class _NotReady(UnreachableError):
    """A cluster member or relay that has not caught up yet: worth another try."""


def fetch(remotes: list[Remote], database: Database, deadline: float) -> tuple[Remote, Any]:
    """Return the first remote that serves the database, and its schema."""
    while True:
        errors: list[OvnError] = []
        for number, remote in enumerate(remotes):
            # A silent server must leave time for the others.
            share = (deadline - time.monotonic()) / (len(remotes) - number)
            try:
                return remote, _ask(remote, database, max(share, 0.01))
            except OvnError as error:
                errors.append(error)
        may_recover = any(isinstance(error, _NotReady) for error in errors)
        if not may_recover or time.monotonic() + _RETRY_PAUSE >= deadline:
            telling = (type(e) for e in errors if not isinstance(e, UnreachableError))
            raise next(telling, UnreachableError)("; ".join(map(str, errors)))
        time.sleep(_RETRY_PAUSE)


def _ask(remote: Remote, database: Database, timeout: float) -> Any:
    try:
        with Client(remote, timeout) as client:
            served = [name for name in client.call("list_dbs") if name != "_Server"]
            if database.name not in served:
                others = ", ".join(map(repr, served)) or "no database"
                raise WrongDatabaseError(f"{remote.text} serves {others}, not {database.name}")
            schema = client.call("get_schema", database.name)
        present = {name: table["columns"] for name, table in schema["tables"].items()}
    except RpcError as error:
        raise _NotReady(f"{remote.text} is not ready: {error}") from None
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise _explain(remote, error) from error
    require(present, database.columns, f"the {database.name} schema at {remote.text}")
    return schema


def _explain(remote: Remote, error: Exception) -> OvnError:
    hung_up = isinstance(error, ConnectionResetError | BrokenPipeError | ssl.SSLEOFError)
    if remote.tls and hung_up:
        return TlsError(f"{remote.text} hung up: it rejects our certificate, or does not speak TLS")
    if isinstance(error, ssl.SSLError):
        return TlsError(f"{remote.text}: TLS failed: {describe(error)}")
    if isinstance(error, TypeError | KeyError):
        return UnreachableError(f"{remote.text} is not an OVSDB server")
    hint = " (does it expect ssl:?)" if hung_up and remote.text.startswith("tcp:") else ""
    return UnreachableError(f"cannot reach {remote.text}: {describe(error)}{hint}")
