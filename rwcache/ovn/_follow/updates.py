"""What an OVSDB update means for some caches, and how several updates become one."""

from collections.abc import Collection, Mapping
from typing import Any, Generic, NamedTuple, Protocol, TypeVar
from uuid import UUID

from rwcache.ovn._client.tables import Tables

V = TypeVar("V")


class Update(NamedTuple, Generic[V]):
    """Whoever receives it may change both parts."""

    changes: dict[Any, V | None]  # by the source's own keys; None: removed
    new: set[Any]  # the keys that did not exist before


class UpdateSource(Protocol):
    """Makes the values of one cache from the rows of some tables."""

    @property
    def table_names(self) -> Collection[str]: ...

    def read(
        self, tables: Tables, changed: Mapping[str, Collection[UUID]], reload: bool
    ) -> Update[Any]:
        """Runs on the connection's thread, between updates.

        With `reload` any row may have changed. That is also how it is called after it has raised.
        """


class Batch:
    """One or more whole updates, by the name of their source.

    They are merged by key, and a key that comes and goes leaves nothing. So however long a batch
    waits, it is never larger than the data before and after it.
    """

    def __init__(self, since: float) -> None:
        self.updates: dict[str, Update[Any]] = {}  # one is empty if its changes cancelled out
        self.since = since  # when its first byte came, by the monotonic clock
        self.is_load = False  # it follows a start or an outage
        self.merged = False  # it may stand for several transactions
        self.serial = 0  # of its last update
        self.ticket = 0  # of the barrier that had been passed by then

    def add(self, name: str, later: Update[Any]) -> None:
        changes, new = update = self.updates.setdefault(name, later)
        if update is later:
            return
        for key, value in later.changes.items():
            if key in later.new and key not in changes:
                new.add(key)
            if value is None and key in new:
                new.remove(key)
                changes.pop(key, None)
            else:
                changes[key] = value

    def absorb(self, later: "Batch") -> None:
        self.merged |= later.merged or bool(self.updates and later.updates)
        self.is_load |= later.is_load
        self.serial, self.ticket = later.serial, later.ticket
        for name, update in later.updates.items():
            self.add(name, update)
