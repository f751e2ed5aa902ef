"""What the rest of the package sees of a connection, be it ours or an application's."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol
from uuid import UUID

from rwcache.ovn._client.remotes import Remote
from rwcache.ovn._client.schema import Columns
from rwcache.ovn._client.values import Column, Row, RowType
from rwcache.ovn.errors import OvnError

# One of our Rows, or on an application's connection one of python-ovs's, which goes on changing.
SourceRow = Any


class Listener(Protocol):
    """Called on the connection's thread, with the connection's lock held."""

    def note(self, table: str, uuid: UUID) -> None:
        """This row has changed. The tables may hold half an update."""

    def collect(self, reload: bool) -> None:
        """The tables hold a committed state. With `reload`, any row may have changed unnoted."""


class Barrier(Protocol):
    passed: int

    def ask(self) -> int:
        """Return a ticket. Once `passed` reaches it, the tables have all that the server has now.

        The connection's thread must be woken.
        """


class Tables(Protocol):
    """The client's copy of a database. Only the connection's thread may read its rows."""

    listeners: list[Listener]
    is_merging: bool  # the rows that were noted since the last `collect` are of several updates
    has_more: bool  # another update is in hand, so this `collect` is not the last of the turn

    @property
    def barrier(self) -> Barrier: ...

    def database(self) -> str: ...

    def columns(self, table: str) -> Mapping[str, Column]:
        """Those that its rows have."""

    def confirm(self, columns: Columns) -> bool:
        """Whether these columns are read by the server's own types. False while we wait to learn.

        Raise SchemaError if they are not. One that the rows lack is taken to be optional.
        """

    def rows(self, table: str) -> Mapping[UUID, SourceRow]: ...

    def read(self, row: SourceRow, column: str, default: Any) -> Any:
        """Return a map, or a single value. A reference is a UUID."""

    def freeze(self, row: SourceRow, kind: RowType, columns: Collection[str]) -> Row: ...

    def in_sync(self) -> bool: ...

    def arriving_since(self) -> float | None:
        """When data began to arrive that the listeners have not collected: a monotonic time."""

    def remote(self) -> str: ...

    def remotes(self) -> list[str]: ...

    def server(self) -> Remote | None:
        """The very server that is in use, with its TLS files. Only our own connections know it."""

    def problem(self) -> str:
        """Why we are not in sync, if that is known."""

    def fatal_error(self) -> OvnError | None:
        """That problem, if it is known to be more than an outage."""
