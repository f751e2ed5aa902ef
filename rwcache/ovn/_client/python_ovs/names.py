"""The undocumented names of python-ovs that we rely on, and a check for them.

If a release renames a method that we override, ours is never called and nothing fails: the tables
would go wrong in silence. So each name is looked for before a connection is used.
"""

import types
from collections.abc import Mapping

from ovs import jsonrpc, poller, stream, version
from ovs.db import idl

from rwcache.ovn.errors import OvnError

Names = Mapping[str, tuple[str, ...]]  # by class

FOR_ANY_IDL: Names = {
    "Idl": ("_db", "_last_seqno", "_outstanding_txns", "_session", "readonly", "state"),
    "Transaction": ("_process_reply",),
    "Row": ("_data", "_table"),
    "Session": ("remotes", "rpc"),
    "Connection": ("parser", "status"),
}
FOR_OUR_IDL: Names = {
    "Idl": (
        "_Idl__check_server_db",
        "_Idl__clear",
        "_Idl__do_parse_update",
        "handle_monitor_canceled",
        "last_id",
        "restart_fsm",
        "send_request",
        "server_monitor_uuid",
        "server_tables",
        "uuid",
    ),
    "Session": ("reconnect",),
    "Connection": ("input", "output", "stream"),
    "Stream": ("_open", "check_connection_completion", "socket"),
    "Poller": ("timeout",),
}


def check(*needs: Names) -> None:
    """Raise OvnError if one of these names is missing."""
    present = _present()
    missing = [
        f"{owner}.{name}"
        for names in needs
        for owner in names
        for name in names[owner]
        if name not in present[owner]
    ]
    if missing:
        lacking = ", ".join(missing)
        raise OvnError(f"rwcache cannot use python-ovs {version.VERSION}, which lacks {lacking}")


def _present() -> dict[str, set[str]]:
    """Most of the names belong to instances. None of these samples connects to anything."""
    schema = idl.SchemaHelper(schema_json={"name": "Sample", "version": "0.0.0", "tables": {}})
    samples = (
        idl.Idl("unix:", schema),
        idl.Row(None, None, None, {}),
        jsonrpc.Session.open("unix:"),
        jsonrpc.Connection(types.SimpleNamespace(name="")),
        stream.Stream(None, "", 0),
        poller.Poller(),
    )
    present = {type(each).__name__: {*vars(each), *dir(type(each))} for each in samples}
    return present | {"Transaction": set(dir(idl.Transaction))}
