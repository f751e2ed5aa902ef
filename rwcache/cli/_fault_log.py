"""For a command that keeps running: says on stderr when a fault begins, and when it ends."""

from rwcache.cli import _output
from rwcache.ovn._admin.admin import Admin


class FaultLog:
    def __init__(self, admin: Admin, *, connection: bool = False) -> None:
        self._admin = admin
        self._connection = connection
        self._told: set[str] = set()

    def update(self) -> None:
        faults = self._admin.faults()
        if self._connection:
            self._tell(faults.southbound, "connected again")
            self._tell(faults.northbound, "the Northbound database is back")
        self._tell(faults.answers_off, "answers to pings are on again")
        if self._admin.status().northd_behind is not None:
            self._tell(faults.northd, "ovn-northd has caught up")

    def _tell(self, fault: str, end: str) -> None:
        if bool(fault) != (end in self._told):
            self._told ^= {end}
            _output.note(fault or end)
