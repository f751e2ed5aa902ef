"""The Northbound database's pings, and whether ovn-northd passes them on to the Southbound one."""

import time
from collections.abc import Callable
from typing import NamedTuple
from uuid import UUID

from rwcache._agents.liveness import behind
from rwcache.ovn._client import link

NORTHD_TIME = 15.0  # for passing a ping on. One that just misses a busy round waits for two.
_POLL = 0.05
_MOST_PINGS = 1000  # whose times are kept


class _Sent(NamedTuple):
    nb_cfg: int
    seen_at: float  # by the monotonic clock


class Northd:
    """`nb_cfg` is the number of the latest ping, or None while we cannot know it."""

    def __init__(self, connection: link.Connection, arrived: Callable[[], int | None]) -> None:
        """`arrived` returns the Southbound nb_cfg, or None if it is not known."""
        self.nb_cfg: int | None = None
        self.refusal = ""  # of our last ping, until anybody's gets through
        self._connection = connection
        self._arrived = arrived
        self._in_sync = False
        self._sent: tuple[_Sent, ...] = ()  # the oldest first. They outlast a reconnect.
        self._tables = link.tables_of(connection)
        link.listen(connection, self)

    @property
    def is_connected(self) -> bool:
        """A database that refuses our pings is as good as lost."""
        return self._in_sync and bool(self._connection.is_running) and not self.refusal

    def problem(self) -> str:
        """Why it is not connected."""
        return self._tables.problem() or self.refusal or f"waiting for {self._tables.remote()}"

    def behind(self) -> int | None:
        """Return how many pings have not reached the Southbound database, if we can know."""
        sent, arrived = self.nb_cfg, self._arrived()
        return None if sent is None or arrived is None else max(behind(arrived, sent), 0)

    def waited(self) -> float | None:
        """Return for how long we have seen the oldest of those wait, or 0 if there is none.

        A busy ovn-northd can be behind all the time, and yet pass each ping on within seconds.
        """
        if self.behind() is None:
            return None
        waiting = self._waiting()
        return time.monotonic() - waiting[0].seen_at if waiting else 0.0

    def wait(self, patience: float) -> bool:
        """Wait for the pings that are due now. Return True if one has waited `patience` in vain."""
        due = set(self._waiting())
        while (waited := self.waited()) and not due.isdisjoint(self._waiting()):
            if waited >= patience:
                return True
            time.sleep(_POLL)
        return False

    def note(self, table: str, uuid: UUID) -> None:
        pass  # there is only one row to read

    def collect(self, reload: bool) -> None:
        self._in_sync = self._tables.in_sync()
        rows = self._tables.rows("NB_Global").values() if self._in_sync else ()
        nb_cfg = next((self._tables.read(row, "nb_cfg", 0) for row in rows), None)
        if nb_cfg is not None and not (self._sent and self._sent[-1].nb_cfg == nb_cfg):
            self.refusal = ""
            # A higher number is from before the database was rebuilt.
            earlier = [each for each in self._waiting() if behind(each.nb_cfg, nb_cfg) > 0]
            self._sent = (*earlier[:_MOST_PINGS], _Sent(nb_cfg, time.monotonic()))
        self.nb_cfg = nb_cfg

    def close(self) -> None:
        self._tables.listeners.remove(self)

    def _waiting(self) -> list[_Sent]:
        arrived = self._arrived()
        return [each for each in self._sent if arrived is None or behind(arrived, each.nb_cfg) > 0]
