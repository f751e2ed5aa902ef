"""How a site and a mirror start and end, which is the same for both."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from rwcache._locking.lock import RWLock
from rwcache.ovn._client import remotes as _remotes
from rwcache.ovn._client.link import CLOSE_TIME, Link
from rwcache.ovn._client.schema import Database
from rwcache.ovn._follower import Follower
from rwcache.ovn.errors import UnreachableError

_A_YEAR = 365 * 86400


def check_seconds(**values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, int | float) or not 0 < value <= _A_YEAR:
            raise ValueError(f"{name} must be a positive number of seconds, not {value!r}")


def patience(lock: RWLock) -> float:
    """How long to wait for the writer, which cannot finish while our own caller holds the lock."""
    return 0 if lock.is_reading() or lock.is_writing() else CLOSE_TIME


@contextlib.contextmanager
def opening(
    wanted: Iterable[tuple[Database, str | Iterable[str]]],
    tls: _remotes.TlsFiles,
    deadline: float,
    probe_interval: float,
    own_tls: Mapping[str, _remotes.TlsFiles] | None = None,
) -> Iterator[list[Link]]:
    """Give links that have not been started. They are closed if the block fails.

    `own_tls` has, by name, the databases whose files differ from `tls`.
    """
    if probe_interval != 0:
        check_seconds(probe_interval=probe_interval)
    files = own_tls or {}
    parsed = [(db, _remotes.parse(at, db.port, files.get(db.name, tls))) for db, at in wanted]
    with contextlib.ExitStack() as on_failure:
        links = []
        for database, remotes in parsed:
            links.append(Link(remotes, database, deadline, probe_interval))
            on_failure.callback(links[-1].close)
        yield links
        on_failure.pop_all()


class Lifetime:
    """Of a follower, and of the links that were opened for it."""

    def __init__(self, follower: Follower[Any, Any], links: list[Link], lock: RWLock) -> None:
        self._follower = follower
        self._links = links
        self._lock = lock
        self._ending = threading.Lock()

    def start(self, deadline: float) -> None:
        for link in self._links:
            link.start(deadline)
        if not self._follower.wait_for_load(deadline - time.monotonic()):
            status = self._follower.status()
            raise UnreachableError(f"{status.remote} was not loaded in time: {status.problem}")

    def end(self, end_the_rest: Callable[[float], None]) -> None:
        """All waits share one deadline, which `end_the_rest` is given."""
        # After a fork the sockets are the parent's. At exit, other threads never run again.
        if self._follower.is_forked or sys.is_finalizing():
            return
        if not self._ending.acquire(blocking=False):
            return
        deadline = time.monotonic() + CLOSE_TIME
        self._follower.close()
        for link in self._links:
            link.stop()
        end_the_rest(deadline)
        for link in self._links:
            link.close(deadline)
        self._follower.close(min(patience(self._lock), deadline - time.monotonic()))
