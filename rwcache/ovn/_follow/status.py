"""Status: what a site or a mirror says of itself."""

import dataclasses
from typing import Self


@dataclasses.dataclass(frozen=True, kw_only=True)
class Status:
    """How far a site or a mirror can be trusted. The fields from `nb_cfg` on are a site's alone.

    Attributes:
        connected: The connection is up, and the data has been loaded from it.
        stale_for: Seconds since the data last equalled the database, as far as can be known.
        backlog: How many agents and rows have changes that wait for the write lock.
        remote: The remote that is in use, or being tried.
        problem: Why it is not connected, or what else is wrong, as when answers are switched off or
            an index is of no use. It is empty if all is well.
        nb_cfg: The number of the latest ping in the Southbound database.
        northd_behind: How many pings have not reached it yet. None without both connections.
        northd_wait: Seconds for which the site has seen the oldest of those wait, or 0.
        answers_off: Controllers are told to answer no pings.
        nb_connected: The Northbound connection is up, and has not refused a ping since the last one
            got through. None if the site has none.
        unpinged_for: Seconds since a ping last reached the Southbound database.
    """

    connected: bool
    stale_for: float
    backlog: int
    remote: str
    problem: str
    nb_cfg: int | None = dataclasses.field(default=None, compare=False)
    northd_behind: int | None = dataclasses.field(default=None, compare=False)
    northd_wait: float | None = dataclasses.field(default=None, compare=False)
    answers_off: bool = dataclasses.field(default=False, compare=False)
    nb_connected: bool | None = dataclasses.field(default=None, compare=False)
    unpinged_for: float | None = dataclasses.field(default=None, compare=False)


class Service:
    """A site or a mirror: a `with` block closes it, and its `repr` shows its status."""

    def status(self) -> Status:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        status = self.status()
        return f"<{type(self).__name__} {status.remote!r}: {status.problem or 'connected'}>"
