"""Whether ovn-northd passes pings on from the Northbound database to the Southbound one."""

import time
from collections.abc import Callable
from typing import NamedTuple
from uuid import UUID

from rwcache._agents.liveness import behind
from rwcache.ovn._client import link

NORTHD_TIME = 5.0  # for passing a ping on
_POLL = 0.05


class NorthboundCounter:
    """`nb_cfg` is the number of the latest ping, or None while we cannot know it."""

    def __init__(self, connection: link.Connection) -> None:
        self.nb_cfg: int | None = None
        self.refusal = ""  # of our last ping, until anybody's gets through
        self._connection = connection
        self._in_sync = False
        self._last_known: int | None = None  # unlike nb_cfg, it outlasts a reconnect
        self._tables = link.tables_of(connection)
        link.listen(connection, self)

    @property
    def is_connected(self) -> bool:
        """A database that refuses our pings is as good as lost."""
        return self._in_sync and bool(self._connection.is_running) and not self.refusal

    def problem(self) -> str:
        """Why it is not connected."""
        return self._tables.problem() or self.refusal or f"waiting for {self._tables.remote()}"

    def note(self, table: str, uuid: UUID) -> None:
        pass  # there is only one row to read

    def collect(self, reload: bool) -> None:
        self._in_sync = self._tables.in_sync()
        rows = self._tables.rows("NB_Global").values() if self._in_sync else ()
        nb_cfg = next((self._tables.read(row, "nb_cfg", 0) for row in rows), None)
        if nb_cfg is not None and self._last_known not in (None, nb_cfg):
            self.refusal = ""
        self.nb_cfg, self._last_known = nb_cfg, self._last_known if nb_cfg is None else nb_cfg

    def close(self) -> None:
        self._tables.listeners.remove(self)


class _Debt(NamedTuple):
    """A ping that ovn-northd has yet to pass on."""

    nb_cfg: int
    noticed_at: float


class Northd:
    def __init__(self, sent: Callable[[], int | None], arrived: Callable[[], int | None]) -> None:
        """These return the Northbound and the Southbound nb_cfg, or None if it is not known."""
        self._sent = sent
        self._arrived = arrived
        self._debt: _Debt | None = None

    def behind(self) -> int | None:
        """Return the pings that have not reached the Southbound database, if we can know."""
        sent, arrived = self._sent(), self._arrived()
        return None if sent is None or arrived is None else max(behind(arrived, sent), 0)

    def lag(self, patience: float) -> int:
        """Return `behind` if one ping has been due for `patience` seconds, or else 0.

        Every ping puts ovn-northd behind for a moment, so the first look proves nothing.
        """
        arrived, pings = self._arrived() or 0, self.behind()
        debt, now = self._debt, time.monotonic()
        if not pings:
            self._debt = None
            return 0
        if debt is None or behind(arrived, debt.nb_cfg) <= 0:
            debt = self._debt = _Debt(arrived + pings, now)
        return pings if now - debt.noticed_at >= patience else 0

    def wait(self, patience: float) -> int:
        """Return `lag` as soon as it is known for the pings that are due now."""
        lag, debt = self.lag(patience), self._debt
        while not lag and debt is not None and debt is self._debt:
            time.sleep(_POLL)
            lag = self.lag(patience)
        return lag
