"""How following a database starts and ends."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from rwcache._locking.lock import RWLock
from rwcache.ovn._client import remotes as _remotes
from rwcache.ovn._client.link import CLOSE_TIME, Link
from rwcache.ovn._client.schema import DatabaseSpec
from rwcache.ovn._follow.follower import Follower
from rwcache.ovn._follow.process import FORKED
from rwcache.ovn.errors import ClosedError, ForkedError, UnreachableError

_A_YEAR = 365 * 86400


def check_seconds(**values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, int | float) or not 0 < value <= _A_YEAR:
            raise ValueError(f"{name} must be a positive number of seconds, not {value!r}")


def deadline_for(timeout: float, wait: bool) -> float | None:
    """Return until when a start may wait for the first load, or None if it is not to wait."""
    check_seconds(timeout=timeout)
    if not isinstance(wait, bool):
        raise TypeError(f"wait must be True or False, not {wait!r}")
    return time.monotonic() + timeout if wait else None


def patience(lock: RWLock) -> float:
    """How long to wait for the writer, which cannot finish while our own caller holds the lock."""
    return 0 if lock.is_reading() or lock.is_writing() else CLOSE_TIME


@contextlib.contextmanager
def opening(
    wanted: Iterable[tuple[DatabaseSpec, str | Iterable[str], _remotes.TlsFiles]],
    deadline: float | None,
    probe_interval: float,
) -> Iterator[list[Link]]:
    """Give links that have not been started. They are closed if the block fails."""
    if probe_interval != 0:
        check_seconds(probe_interval=probe_interval)
    parsed = [(database, _remotes.parse(at, database.port, tls)) for database, at, tls in wanted]
    with contextlib.ExitStack() as on_failure:
        links = []
        for database, remotes in parsed:
            links.append(Link(remotes, database, deadline, probe_interval))
            on_failure.callback(links[-1].close)
        yield links
        on_failure.pop_all()


class Lifetime:
    """Of a follower, and of the links that were opened for it.

    Each of the `endings` is called at the end, with the deadline that all waits there share.
    """

    def __init__(self, follower: Follower, links: list[Link], lock: RWLock) -> None:
        self.follower = follower
        self.endings: list[Callable[[float], None]] = []
        self._links = links
        self._lock = lock
        self._ending = threading.Lock()

    def start(self, deadline: float | None) -> None:
        """With a deadline, return once the caches are loaded."""
        if deadline is not None:
            self.check_lock_is_free("wait for the first load")
        for link in self._links:
            link.start(deadline)
        if deadline is not None and not self.follower.wait_for_load(deadline - time.monotonic()):
            status = self.follower.status()
            raise UnreachableError(f"{status.remote} was not loaded in time: {status.problem}")

    def check_process(self) -> None:
        if self.follower.is_forked:
            raise ForkedError(FORKED)

    def check_open(self) -> None:
        self.check_process()
        if self.follower.is_closed:
            raise self.closed_error()

    def check_lock_is_free(self, action: str) -> None:
        if not patience(self._lock):
            raise RuntimeError(f"cannot {action} while holding the lock, which the updates need")

    def check_readable(self) -> None:
        self.check_process()
        if not self.follower.has_loaded:
            status = self.follower.status()
            raise UnreachableError(f"{status.remote} has not been loaded: {status.problem}")

    def closed_error(self) -> ClosedError:
        return ClosedError(f"the connection to {self.follower.status().remote} was closed")

    def end(self) -> None:
        # After a fork the sockets are the parent's. At exit, other threads never run again.
        if self.follower.process.has_forked() or sys.is_finalizing():
            return
        if not self._ending.acquire(blocking=False):
            return
        deadline = time.monotonic() + CLOSE_TIME
        self.follower.close()
        for link in self._links:
            link.stop()
        for ending in self.endings:
            ending(deadline)
        for link in self._links:
            link.close(deadline)
        self.follower.close(min(patience(self._lock), deadline - time.monotonic()))
