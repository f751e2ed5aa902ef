"""Whether to follow a server, judging by what its _Server database says about it."""

import time
from collections.abc import Iterable
from typing import NamedTuple
from uuid import UUID

from rwcache.ovn._client.values import Row

# How many seconds members must go on reporting an older state before we believe in a restore.
_WITH_LEADER = 3.0  # a new leader needs a moment to apply its log
_WITHOUT_LEADER = 15.0  # a follower needs longer to catch up, or to find that it is cut off


class _Behind(NamedTuple):
    member: UUID
    since: float
    is_leader: bool


class Vetting:
    """We never go back to an older state than we have seen, unless the whole cluster has."""

    def __init__(self, database: str, cluster: UUID | None, remotes: int) -> None:
        self._database = database
        self._wanted = cluster
        self._remotes = remotes
        self._cluster: UUID | None = None
        self._index = 0  # the furthest place in that cluster's log that we have seen
        self._behind: dict[str, _Behind] = {}  # by remote, as of our last try

    def objection(self, remote: str, databases: Iterable[Row]) -> str:
        """Return why this server will not do, or ""."""
        before = self._behind.pop(remote, None)
        row = next((row for row in databases if row.name == self._database), None)
        if row is None:
            return f"it does not serve {self._database}"
        if row.model == "relay":  # which has no cluster id or index of its own
            return "" if row.schema and row.connected else "the relay has lost its source"
        if row.model == "clustered" and not (row.schema and row.connected):
            return "it is cut off from its cluster"
        if self._wanted not in (None, row.cid):
            return f"it is no member of the cluster {self._wanted}"
        if row.model != "clustered" or row.index is None:
            return ""
        if row.cid == self._cluster and row.index < self._index:
            since = before.since if before else time.monotonic()
            self._behind[remote] = _Behind(row.sid, since, row.leader)
            if not self._was_restored(row.leader):
                return (
                    f"its data is older than what we have seen (index {row.index}, not "
                    f"{self._index}): it lags, or the cluster was restored from a backup"
                )
        self._cluster, self._index = row.cid, row.index
        self._behind.clear()
        return ""

    def unreachable(self, remote: str) -> None:
        self._behind.pop(remote, None)

    def _was_restored(self, asking_leader: bool) -> bool:
        def witnesses(seconds: float) -> int:
            start = time.monotonic() - seconds
            return len({each.member for each in self._behind.values() if each.since <= start})

        has_leader = any(each.is_leader for each in self._behind.values())
        if has_leader and not asking_leader:
            return False  # the leader has the newest of the old states
        if has_leader and 2 * witnesses(_WITH_LEADER) > self._remotes:
            return True
        return 2 * witnesses(_WITHOUT_LEADER) >= self._remotes
