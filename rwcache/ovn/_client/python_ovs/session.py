"""What our IDL and an application's both need to know of their session with the server."""

from typing import Any

from ovs import jsonrpc
from ovs.db import idl

from rwcache.ovn._client.values import Column, Json


def columns(table: Any) -> dict[str, Column]:
    """As python-ovs knows them."""
    return {name: Column(column.type.to_json()) for name, column in table.columns.items()}


def in_sync(any_idl: idl.Idl) -> bool:
    """The state stays MONITORING while the connection is down."""
    session = any_idl._session
    return bool(
        any_idl.state == any_idl.IDL_S_MONITORING
        and session.is_connected()
        and not session.rpc.status
        and any_idl._last_seqno == session.get_seqno()
    )


class SchemaRequest:
    """Asks for the schema on the IDL's own socket, so the answer is in order with its updates.

    The copy in the _Server database will not do: a standalone server leaves it as it was.
    """

    def __init__(self, any_idl: idl.Idl) -> None:
        self.schema: Json = None  # until the server has answered
        request = jsonrpc.Message.create_request("get_schema", [any_idl._db.name])
        any_idl._outstanding_txns[request.id] = self  # which is how a reply finds its owner
        any_idl._session.send(request)

    def _process_reply(self, reply: jsonrpc.Message) -> None:
        self.schema = reply.result
