"""Mirror: caches that a follower keeps equal to a database, and that nobody else may write."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, Final, Literal, NamedTuple, overload

from rwcache._agents.registry import AgentRegistry
from rwcache._cache.cache import RWCache
from rwcache._cache.group import CacheGroup, M
from rwcache._cache.owner import Owner
from rwcache._locking import primitives
from rwcache._locking.lock import RWLock
from rwcache.ovn._client import conditions
from rwcache.ovn._client import link as _link
from rwcache.ovn._client import remotes as _remotes
from rwcache.ovn._client.schema import DatabaseSpec
from rwcache.ovn._client.values import Row
from rwcache.ovn._follow.follower import Follower
from rwcache.ovn._follow.lifetime import Lifetime, deadline_for, opening
from rwcache.ovn._follow.status import Service, Status
from rwcache.ovn._follow.updates import UpdateSource
from rwcache.ovn._mirror.indexes import TableIndexes
from rwcache.ovn._mirror.table import (
    Table,
    TableSource,
    check_tables,
    extended,
    monitored,
    optional_columns,
)
from rwcache.ovn._mirror.writer import Writer

AGENTS: Final = "agents"  # in a site's mirror, the name of the registry

_READ_ONLY = "this is a copy of an OVSDB database, and is read-only: change the database instead"
_NOT_OUR_CONNECTION = "where needs a connection of our own: an application's has its own conditions"
# Every read asks for the process id, and in some containers that costs ten times what a read does.
# A fork takes far longer than this, so an answer from before it is never trusted after it.
_TRUSTED_FOR = 20e-6
_OVSDB_PORT = 6640
_PORTS = {
    "OVN_Northbound": 6641,
    "OVN_Southbound": 6642,
    "OVN_IC_Northbound": 6645,
    "OVN_IC_Southbound": 6646,
}


class Origin(NamedTuple):
    """Where rows come from. If the connection is ours, it is that of the first link."""

    connection: _link.Connection
    links: list[_link.Link]  # which the mirror starts and closes


class Mirror(Service, CacheGroup):
    """Made by `mirror`: a read-only `CacheGroup`. Close it, or use it in a `with` block.

    It has an `RWCache` of rows for each table. A write to one is a TypeError, but a copy or a
    pickle of it is an ordinary cache. After a fork, any use raises ForkedError.

    Each update from the server is one commit. A commit says `merged` if it may stand for several:
    after an outage, while a reader holds the lock, or when many arrive at once. A busy server can
    itself send several transactions as one update, which no client can tell.
    """

    def __init__(
        self,
        origin: Origin,
        tables: Mapping[str, Table],
        lock: RWLock | None,
        agents: UpdateSource | None = None,
    ) -> None:
        lock = RWLock() if lock is None else lock
        self._links = origin.links
        self._unfiltered = () if agents is None else (AGENTS, *agents.table_names)
        self._readable_until = -math.inf
        self._indexes = indexes = {
            name: TableIndexes(name, t.indexes) for name, t in tables.items()
        }
        sources: dict[str, UpdateSource] = {
            name: TableSource(name, t) for name, t in tables.items()
        }
        members: dict[str, Any] = {
            name: RWCache(indexes=each.for_cache(), lock=lock) for name, each in indexes.items()
        }
        if agents is not None:
            sources[AGENTS], members[AGENTS] = agents, AgentRegistry(lock=lock)
        for name, table in tables.items():
            if table.where is not None:
                self._check_filterable(name)
        super().__init__(members)
        writer = Writer(Owner(self, read_only=_READ_ONLY, check=self._check_readable), indexes)
        self._follower = Follower(
            origin.connection,
            sources,
            writer.write,
            write_at_once=functools.partial(writer.write, timeout=0),
            typed=monitored(tables, optional_columns(tables)),
        )
        self._lifetime = Lifetime(self._follower, origin.links, lock)
        self._lifetime.endings.append(functools.partial(writer.close, self._lifetime.closed_error))

    def status(self) -> Status:
        """Return a `Status`. This waits for no server or reader, and works in any state."""
        status = self._follower.status()
        problems = (problem for each in self._indexes.values() for problem in each.problems())
        return dataclasses.replace(status, problem=status.problem or "; ".join(problems))

    def set_where(
        self, table: str | RWCache[Any, Row], where: Iterable[conditions.Clause] | None
    ) -> None:
        """Replace a table's `where`. It does not wait for the rows: `sync` does.

        Rows that no longer match are removed, with events. The conditions hold across reconnects,
        and can be changed during an outage. A bad clause raises SchemaError, or makes `sync` do so
        if no server has been reached yet.

        For each change, ovsdb-server scans the whole table and serves no other client meanwhile.
        So on a large table, choose conditions that seldom change.
        """
        self._lifetime.check_open()
        cache = self[table]
        name = next(name for name, member in self.items() if member is cache)
        self._check_filterable(name)
        self._links[0].set_where(name, conditions.copied(where))

    def sync(self, timeout: float | None = None) -> None:
        """Return once the caches show all that their server had committed when this was called.

        That is under the conditions as last set. It waits through an outage, and raises
        TimeoutError after `timeout` seconds. Before the first load, it raises at once what waiting
        is unlikely to cure, such as a SchemaError. Inside `read()` or on the connection's thread it
        is a RuntimeError, and on a connection that the application has stopped an UnreachableError.

        A cluster's follower or a relay can be behind the leader. To see a write that went through
        another server, use `wait_for`.
        """
        self._check_may_wait(timeout)
        self._follower.sync(timeout)

    async def sync_async(self, timeout: float | None = None) -> None:
        """As `sync`, for an asyncio task. It neither blocks the loop nor takes a thread."""
        self._check_may_wait(timeout)
        await self._follower.sync_async(timeout)

    def close(self) -> None:
        """End the threads and the socket. The rows stay readable.

        Each watch gives the commits that it still has, and then ends. Waits, and any later wait,
        watch or subscription, raise ClosedError. A mirror that never loaded goes on raising
        UnreachableError, except from `sync`. This waits at most 5 s for readers and subscribers.
        """
        self._lifetime.end()

    @overload  # type: ignore[override]
    def __getitem__(self, table: Literal["agents"]) -> AgentRegistry: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, table: str) -> RWCache[Any, Row]: ...
    @overload
    def __getitem__(self, table: M) -> M: ...
    def __getitem__(self, table: Any) -> Any:
        if primitives.now() >= self._readable_until:
            self._lifetime.check_process()
        try:
            return super().__getitem__(table)
        except KeyError:
            raise KeyError(f"{table!r} is not mirrored; these are: {', '.join(self)}") from None

    # A mirror is a resource, and not equal to another that has the same rows for now.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def _check_readable(self) -> None:
        if (now := primitives.now()) >= self._readable_until:
            self._lifetime.check_readable()
            self._readable_until = now + _TRUSTED_FOR

    def _check_filterable(self, table: str) -> None:
        if not self._links:
            raise ValueError(_NOT_OUR_CONNECTION)
        if table in self._unfiltered:
            raise ValueError(f"a site needs all of {table}: follow a part of it with ovn.mirror")

    def _check_may_wait(self, timeout: float | None) -> None:
        primitives.check_timeout(timeout)
        self._lifetime.check_open()
        self._lifetime.check_lock_is_free("sync")


def start(replica: Mirror, deadline: float | None) -> None:
    """With a deadline, return once it is loaded. If that fails, it is closed."""
    try:
        replica._lifetime.start(deadline)
        if deadline is not None:
            for indexes in replica._indexes.values():
                indexes.check()
    except BaseException:
        replica.close()
        raise


def lifetime_of(replica: Mirror) -> Lifetime:
    return replica._lifetime


def mirror(
    source: str | Iterable[str] | object,
    tables: Mapping[str, Table],
    database: str | None = None,
    timeout: float = 30.0,
    *,
    wait: bool = True,
    private_key: _remotes.Path | None = None,
    certificate: _remotes.Path | None = None,
    ca_cert: _remotes.Path | None = None,
    probe_interval: float = 10.0,
    lock: RWLock | None = None,
) -> Mirror:
    """Keep a cache equal to each of these tables, and return a `Mirror` once they are loaded.

    The other arguments and the errors are those of `connect`. The TLS files and `probe_interval`
    apply to remotes only.

    Args:
        source: Remotes, or a started ovsdbapp Connection or API object. Such a connection must
            already monitor the tables, and goes on running when the mirror is closed.
        tables: Maps each table's name to a `Table`.
        database: Such as "OVN_Northbound" or "Open_vSwitch". The default is the connection's, or
            with remotes "OVN_Southbound".
    """
    deadline = deadline_for(timeout, wait)
    check_arguments(tables, lock)
    if not tables:
        raise ValueError("tables is empty: name at least one")
    if not isinstance(database, str | None):
        raise TypeError(f"database must be a name, such as 'OVN_Southbound', not {database!r}")
    if isinstance(source, Iterable):
        name = "OVN_Southbound" if database is None else database
        wanted = extended(DatabaseSpec(name, _PORTS.get(name, _OVSDB_PORT), {}), tables)
        tls = _remotes.TlsFiles(private_key, certificate, ca_cert)
        with opening([(wanted, source, tls)], deadline, probe_interval) as links:
            replica = Mirror(Origin(links[0].connection, links), tables, lock)
    else:
        connection = _link.borrow(source, monitored(tables), database)
        replica = Mirror(Origin(connection, []), tables, lock)
    start(replica, deadline)
    return replica


def check_arguments(tables: object, lock: object) -> None:
    check_tables(tables)
    if not isinstance(lock, RWLock | None):
        raise TypeError(f"lock must be an rwcache.RWLock, not {lock!r}")
