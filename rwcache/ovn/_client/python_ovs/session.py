"""What our IDL and an application's both need to know of their session with the server."""

import threading
from collections.abc import Callable
from typing import Any

from ovs import jsonrpc
from ovs.db import idl

from rwcache.ovn._client.values import Column, Json


def columns(table: Any) -> dict[str, Column]:
    """As python-ovs knows them."""
    return {name: Column(column.type.to_json()) for name, column in table.columns.items()}


def monitored(any_idl: idl.Idl) -> dict[str, set[str]]:
    """python-ovs does not monitor the columns that were registered as read-only."""
    return {
        name: set(table.columns) - set(any_idl.readonly.get(name, ()))
        for name, table in any_idl.tables.items()
    }


def in_sync(any_idl: idl.Idl) -> bool:
    """The state stays MONITORING while the connection is down."""
    session = any_idl._session
    return bool(
        any_idl.state == any_idl.IDL_S_MONITORING
        and session.is_connected()
        and not session.rpc.status
        and any_idl._last_seqno == session.get_seqno()
    )


class Request:
    """A request on the IDL's own socket, so that the reply is in order with its updates.

    If the connection is lost first, no reply comes.
    """

    def __init__(
        self,
        any_idl: idl.Idl,
        method: str,
        params: list[Json],
        on_reply: Callable[[jsonrpc.Message], object] = lambda reply: None,
    ) -> None:
        message = jsonrpc.Message.create_request(method, params)
        self.id = message.id
        self.result: Json = None  # until the server has answered
        self._on_reply = on_reply
        any_idl._outstanding_txns[message.id] = self  # which is how a reply finds its owner
        any_idl._session.send(message)

    def _process_reply(self, reply: jsonrpc.Message) -> None:
        self.result = reply.result
        self._on_reply(reply)


class Barrier:
    """Tells when the IDL has received all that its server had committed at some moment.

    ovsdb-server sends the updates that are due before it reads a client's next request. So a reply
    comes after every transaction that was committed before its request was made.
    """

    def __init__(self, any_idl: idl.Idl) -> None:
        self.asked = self.sent = self.passed = 0  # tickets
        self._idl = any_idl
        self._mutex = threading.RLock()

    def ask(self) -> int:
        """For any thread. Return a ticket, which `passed` will reach."""
        with self._mutex:
            self.asked += 1
            return self.asked

    def send(self, ticket: int) -> None:
        """One request serves all who have asked up to that ticket."""

        def on_reply(reply: jsonrpc.Message) -> None:
            self.passed = ticket

        self.sent = ticket
        Request(self._idl, "echo", [], on_reply)

    def send_again(self) -> None:
        """The connection is new, so what was under way has been lost."""
        self.sent = self.passed
