"""Follows the chassis rows on the driver's own connection. It leaves judging them to others."""

from collections.abc import Callable, Collection, Mapping
from uuid import UUID

from rwcache.ovn._client import link
from rwcache.ovn._client.tables import Tables
from rwcache.ovn._follow.follower import Follower
from rwcache.ovn._follow.updates import Batch, Update
from rwcache.ovn._site.roster import TABLES, Roster
from rwcache.ovn._site.rows import Changes, ChassisEntry


class _ChassisSource:
    table_names = TABLES

    def __init__(self, roster: Roster) -> None:
        self._roster = roster

    def read(
        self, tables: Tables, changed: Mapping[str, Collection[UUID]], reload: bool
    ) -> Update[ChassisEntry]:
        before, after = self._roster.refresh(tables, changed, reload)
        return Update(after, {key for key, entry in before.items() if entry is None})


class Feed(Follower):
    """Calls `apply(changes)` for one or more whole updates. `roster` can be ahead of that."""

    def __init__(self, connection: link.Connection, apply: Callable[[Changes], None]) -> None:
        self.roster = Roster()

        def write(batch: Batch) -> None:
            for update in batch.updates.values():
                apply(update.changes)

        super().__init__(connection, {"entries": _ChassisSource(self.roster)}, write)
