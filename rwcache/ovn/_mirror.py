"""Any tables of an OVSDB database, as caches under one lock."""

import contextlib
import dataclasses
import time
import types
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, Self
from uuid import UUID

from rwcache._cache.cache import RWCache, close_subscriptions, withdraw
from rwcache._cache.indexes import MultiIndex, UniqueIndex
from rwcache._locking import fork
from rwcache._locking.lock import RWLock
from rwcache.ovn._client import link as _link
from rwcache.ovn._client import remotes as _remotes
from rwcache.ovn._client.log import SparseLog
from rwcache.ovn._client.schema import Columns, Database
from rwcache.ovn._client.tables import Tables
from rwcache.ovn._client.values import Row, RowType
from rwcache.ovn._follower import FORKED, Follower, Status, Update
from rwcache.ovn._lifetime import Lifetime, check_seconds, opening
from rwcache.ovn.errors import ForkedError, SchemaError

IndexFunction = Callable[[Row], Hashable]
_Place = tuple[str, Hashable]  # a table, and a key in its cache

_UUID_NAMES = ("uuid", "_uuid")
_OVSDB_PORT = 6640
_PORTS = {
    "OVN_Northbound": 6641,
    "OVN_Southbound": 6642,
    "OVN_IC_Northbound": 6645,
    "OVN_IC_Southbound": 6646,
}


@dataclasses.dataclass(frozen=True)
class Table:
    """What to mirror of one table. Rows are cached under the column `key`, or else their UUID."""

    columns: Collection[str]
    _: dataclasses.KW_ONLY
    key: str | None = None
    indexes: Mapping[str, IndexFunction] | None = None

    def __post_init__(self) -> None:
        given: object = self.columns
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise TypeError(f"columns must be a list of names, not {given!r}")
        columns = tuple(given)
        for name in (*columns, *([] if self.key is None else [self.key])):
            if not isinstance(name, str):
                raise TypeError(f"a column is given by its name, not {name!r}")
        RWCache[Hashable, Row](indexes=self.indexes)  # which checks them
        object.__setattr__(self, "columns", columns)
        object.__setattr__(self, "indexes", types.MappingProxyType(dict(self.indexes or {})))


def _key_of(table: Table) -> str:
    return "uuid" if table.key is None or table.key in _UUID_NAMES else table.key


def _columns_of(table: Table) -> list[str]:
    names = dict.fromkeys((*table.columns, _key_of(table)))
    return [name for name in names if name not in _UUID_NAMES]


def _monitored(tables: Mapping[str, Table]) -> Columns:
    return {name: _columns_of(table) for name, table in tables.items()}


def _tolerant(table: str, name: str, function: IndexFunction, log: SparseLog) -> IndexFunction:
    """Leave a row out of an index rather than stop the feed. For that, no index is unique."""
    if isinstance(function, UniqueIndex):
        function = function.function

    def index_key(row: Row) -> Any:
        try:
            key = function(row)
            hash(key)
            return key
        except Exception:
            text = "The index %r of %s fails on the row %s, and leaves such rows out"
            log.warn((table, name), text, name, table, row.uuid, trace=True)
            return None

    return MultiIndex(index_key) if isinstance(function, MultiIndex) else index_key


class _Keys:
    """Which row of one table each key stands for. Of several, the lowest UUID does."""

    def __init__(self, name: str, table: Table, log: SparseLog) -> None:
        self._name = name
        self._key = _key_of(table)
        self._columns = _columns_of(table)
        self._log = log
        self._type = RowType({})  # until the first load
        self.unreported: dict[Hashable, bool] = {}  # outlives a read that fails half-way
        self._key_by_uuid: dict[UUID, Hashable] = {}
        self._rows_by_key: dict[Hashable, Row | dict[UUID, Row]] = {}  # a dict if it is shared

    def refresh(self, tables: Tables, stale: Iterable[UUID] | None) -> dict[Hashable, bool]:
        """Read these rows again, or all. Return the keys concerned, and whether each existed."""
        rows = tables.rows(self._name)
        existed = self.unreported
        if stale is None:
            self._type = self._row_type(tables)
            stale = rows
            existed.update(dict.fromkeys(self._rows_by_key.keys() - existed.keys(), True))
            self._key_by_uuid, self._rows_by_key = {}, {}
        else:
            for uuid in stale:
                if uuid in self._key_by_uuid:
                    existed[self._remove(uuid)] = True
        for uuid in stale:
            if (found := rows.get(uuid)) is not None:
                row = tables.freeze(found, self._type, self._columns)
                key = getattr(row, self._key)
                existed.setdefault(key, key in self._rows_by_key)
                self._add(key, row)
        return existed

    def row(self, key: Hashable) -> Row | None:
        found = self._rows_by_key.get(key)
        return found[min(found)] if isinstance(found, dict) else found

    def _row_type(self, tables: Tables) -> RowType:
        known = tables.columns(self._name)
        if self._key != "uuid" and known[self._key].is_map:
            raise SchemaError(f"the column {self._name}.{self._key} is a map, and cannot be a key")
        return RowType({column: known[column] for column in self._columns})

    def _remove(self, uuid: UUID) -> Hashable:
        key = self._key_by_uuid.pop(uuid)
        found = self._rows_by_key[key]
        if isinstance(found, dict) and len(found) > 1:
            del found[uuid]
        else:
            del self._rows_by_key[key]
        return key

    def _add(self, key: Hashable, row: Row) -> None:
        self._key_by_uuid[row.uuid] = key
        found = self._rows_by_key.setdefault(key, row)
        if found is row:
            return
        if not isinstance(found, dict):
            found = self._rows_by_key[key] = {found.uuid: found}
        found[row.uuid] = row
        text = "Several rows of %s have the %s %.100r; the mirror shows one"
        self._log.warn(self._name, text, self._name, self._key, key)


class _TableSink:
    def __init__(self, wanted: Mapping[str, Table], lock: RWLock) -> None:
        log = SparseLog()
        self.table_names = tuple(wanted)
        self.is_closed = False
        self.caches: dict[str, RWCache[Any, Row]] = {}
        self._keys = {name: _Keys(name, table, log) for name, table in wanted.items()}
        for name, table in wanted.items():
            indexes = {n: _tolerant(name, n, f, log) for n, f in (table.indexes or {}).items()}
            self.caches[name] = RWCache(indexes=indexes, lock=lock)

    def read(
        self, tables: Tables, changed: Mapping[str, Collection[UUID]], reload: bool
    ) -> Update[Row, None]:
        changes: dict[_Place, Row | None] = {}
        new: set[_Place] = set()
        for name, keys in self._keys.items():
            for key, existed in keys.refresh(tables, None if reload else changed[name]).items():
                changes[place := (name, key)] = keys.row(key)
                if not existed:
                    new.add(place)
        for keys in self._keys.values():
            keys.unreported = {}
        return Update(changes, new, None)

    def write(self, changes: dict[_Place, Row | None], state: None) -> None:
        by_table: dict[str, dict[Hashable, Row | None]] = {}
        for (name, key), row in changes.items():
            if self.caches[name].get(key) != row:  # a reload brings mostly what we have
                by_table.setdefault(name, {})[key] = row
        with contextlib.ExitStack() as blocks:  # they nest, so the lock is held throughout
            for name, rows in by_table.items():
                txn = blocks.enter_context(self.caches[name].write())
                if self.is_closed and name == next(iter(by_table)):
                    return
                for key, row in rows.items():
                    if row is None:
                        txn.pop(key, None)
                    else:
                        txn[key] = row


class Mirror(Mapping[str, RWCache[Any, Row]]):
    """Made by `mirror`: a cache for each table. Close it, or use it in a `with` block."""

    def __init__(
        self,
        connection: _link.Connection,
        links: list[_link.Link],
        wanted: Mapping[str, Table],
        lock: RWLock,
        deadline: float,
    ) -> None:
        self._lock = lock
        self._sink = _TableSink(wanted, lock)
        self._follower = Follower(connection, self._sink, _monitored(wanted))
        self._lifetime = Lifetime(self._follower, links, lock)
        fork.register(self._after_fork)
        try:
            self._lifetime.start(deadline)
        except BaseException:
            self.close()
            raise

    @property
    def lock(self) -> RWLock:
        """All the caches share it. Under `lock.read()` they are at one state of the database."""
        return self._lock

    def status(self) -> Status:
        return self._follower.status()

    def close(self) -> None:
        """Stop the threads, the socket and the subscriptions. The rows stay readable."""
        self._sink.is_closed = True
        self._lifetime.end(self._close_subscriptions)

    def __getitem__(self, table: str) -> RWCache[Any, Row]:
        if self._follower.is_forked:
            raise ForkedError(FORKED)
        if table not in self._sink.caches:
            raise KeyError(f"{table!r} is not mirrored; these are: {', '.join(self)}")
        return self._sink.caches[table]

    def __iter__(self) -> Iterator[str]:
        return iter(self._sink.caches)

    def __len__(self) -> int:
        return len(self._sink.caches)

    # A mirror is a resource, and not equal to another that has the same rows for now.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        status = self.status()
        return f"<Mirror {status.remote!r}: {status.problem or 'connected'}>"

    def _close_subscriptions(self, deadline: float) -> None:
        for cache in self._sink.caches.values():
            close_subscriptions(cache, deadline)

    def _after_fork(self) -> None:
        if self._follower.is_forked:
            for cache in self._sink.caches.values():
                withdraw(cache, lambda: ForkedError(FORKED))


def mirror(
    source: str | Iterable[str] | object,
    tables: Mapping[str, Table],
    database: str | None = None,
    timeout: float = 30.0,
    *,
    private_key: _remotes.Path | None = None,
    certificate: _remotes.Path | None = None,
    ca_cert: _remotes.Path | None = None,
    probe_interval: float = 10.0,
    lock: RWLock | None = None,
) -> Mirror:
    """Keep a cache equal to each of these tables, and return once they are loaded.

    `source` is remotes, as for `connect`, or a started ovsdbapp Connection or API object.
    `database` defaults to that connection's, or with remotes to "OVN_Southbound".
    """
    check_seconds(timeout=timeout)
    _check_arguments(tables, database, lock)
    deadline = time.monotonic() + timeout
    lock = RWLock() if lock is None else lock
    columns = _monitored(tables)
    if not isinstance(source, Iterable):
        return Mirror(_link.borrow(source, columns, database), [], tables, lock, deadline)
    name = "OVN_Southbound" if database is None else database
    wanted = [(Database(name, _PORTS.get(name, _OVSDB_PORT), columns), source)]
    tls = _remotes.TlsFiles(private_key, certificate, ca_cert)
    with opening(wanted, tls, deadline, probe_interval) as links:
        return Mirror(links[0].connection, links, tables, lock, deadline)


def _check_arguments(tables: object, database: object, lock: object) -> None:
    if not isinstance(tables, Mapping):
        raise TypeError(f"tables must map names to ovn.Table objects, not {tables!r}")
    if not tables:
        raise ValueError("tables is empty: name at least one")
    for name, table in tables.items():
        if not isinstance(name, str) or not isinstance(table, Table):
            raise TypeError(f"tables must map names to ovn.Table objects, not {name!r}: {table!r}")
    if not isinstance(database, str | None):
        raise TypeError(f"database must be a name, such as 'OVN_Southbound', not {database!r}")
    if not isinstance(lock, RWLock | None):
        raise TypeError(f"lock must be an rwcache.RWLock, not {lock!r}")
