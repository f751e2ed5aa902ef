"""Whether to follow a server, judging by what its _Server database says about it."""

import time
from collections.abc import Hashable, Iterable
from typing import NamedTuple
from uuid import UUID

from rwcache.ovn._client.values import Row
from rwcache.ovn.errors import OvnError, UnreachableError, WrongDatabaseError

# How many seconds members must go on reporting an older state before we believe in a restore.
_WITH_LEADER = 3.0  # a new leader needs a moment to apply its log
_WITHOUT_LEADER = 15.0  # a follower needs longer to catch up, or to find that it is cut off


class _Behind(NamedTuple):
    member: UUID
    since: float
    is_leader: bool


class Vetting:
    """Refuses a member whose state is older than we have seen, unless its cluster went back."""

    def __init__(self, database: str, cluster: UUID | None, servers: int) -> None:
        self.servers = servers  # how many we can ask
        self._database = database
        self._wanted = cluster
        self._cluster: UUID | None = None
        self._index = 0  # the furthest place in that cluster's log that we have seen
        self._behind: dict[Hashable, _Behind] = {}  # by server, as of our last try

    def objection(self, server: Hashable, databases: Iterable[Row]) -> OvnError | None:
        """Return why this server will not do, or None."""
        before = self._behind.pop(server, None)
        row = next((row for row in databases if row.name == self._database), None)
        if row is None:
            return WrongDatabaseError(f"it does not serve {self._database}")
        if row.model == "relay":  # which has no cluster id or index of its own
            is_ready = row.schema and row.connected
            return None if is_ready else UnreachableError("the relay has lost its source")
        if row.model == "clustered" and not (row.schema and row.connected):
            return UnreachableError("it is cut off from its cluster")
        if self._wanted not in (None, row.cid):
            return WrongDatabaseError(f"it is no member of the cluster {self._wanted}")
        if row.model != "clustered" or row.index is None:
            return None
        if row.cid == self._cluster and row.index < self._index:
            since = before.since if before else time.monotonic()
            self._behind[server] = _Behind(row.sid, since, row.leader)
            if not self._was_restored(row.leader):
                return UnreachableError(
                    f"its data is older than what we have seen (index {row.index}, not "
                    f"{self._index}): it lags, or the cluster was restored from a backup"
                )
        self._cluster, self._index = row.cid, row.index
        self._behind.clear()
        return None

    def unreachable(self, server: Hashable) -> None:
        self._behind.pop(server, None)

    def _was_restored(self, asking_leader: bool) -> bool:
        def witnesses(seconds: float) -> int:
            start = time.monotonic() - seconds
            return len({each.member for each in self._behind.values() if each.since <= start})

        has_leader = any(each.is_leader for each in self._behind.values())
        if has_leader and not asking_leader:
            return False  # the leader has the newest of the old states
        if has_leader and 2 * witnesses(_WITH_LEADER) > self.servers:
            return True
        return 2 * witnesses(_WITHOUT_LEADER) >= self.servers
