"""Table: what a user wants of one table, and the source that makes its cache's rows."""

import dataclasses
import operator
import types
from collections.abc import Collection, Hashable, Iterable, Mapping
from uuid import UUID

from rwcache._cache.cache import RWCache
from rwcache._cache.indexes import Indexes
from rwcache.ovn._client import conditions
from rwcache.ovn._client.log import SparseLog
from rwcache.ovn._client.schema import Columns, DatabaseSpec
from rwcache.ovn._client.tables import Tables
from rwcache.ovn._client.values import ABSENT, UUID_NAMES, Column, Row, RowType
from rwcache.ovn._follow.claims import Claims
from rwcache.ovn._follow.updates import Update
from rwcache.ovn.errors import SchemaError


@dataclasses.dataclass(frozen=True)
class Table:
    """What to mirror of one table.

    A clause of `where` is `(column, operator, value)`. The column need not be mirrored, and "uuid"
    stands for the row's own. Write the value as a `Row` has it. A reference can also be the `Row`
    that it leads to, or a UUID as text. The operators are `==` and `!=`; `<`, `<=`, `>` and `>=`
    for numbers; and `includes` and `excludes` for sets and maps, as in
    `("options", "includes", {"key": "value"})`. To ask for any of several values, write a clause
    for each.

    A row that an index function fails on is left out of that index. Of several rows with one key,
    the cache has the one with the lowest UUID. Both are logged. A `UniqueIndex` is not enforced.

    Args:
        columns: The names of the columns to mirror.
        optional: More columns, which are mirrored while the server has them. Otherwise they read as
            None, and `where` sees them as empty. An application's connection must monitor them too,
            or they read as None.
        key: The column that the cache is keyed by, which is mirrored too. It cannot be a map, or
            one of `optional`. The default is the row's UUID.
        indexes: Functions of a row, as for `RWCache`. They usually run on the connection's thread,
            so keep them quick, and do not wait for a transaction in one. One that reads a column
            which is not mirrored is a SchemaError, or shows in `status().problem` if the rows come
            later.
        where: A list of clauses. A row is mirrored if any of them holds, so [] means no rows, while
            None means all. This needs the server of Open vSwitch 2.12 or later. On an application's
            connection it is a ValueError.
    """

    columns: Collection[str]
    _: dataclasses.KW_ONLY
    optional: Collection[str] = ()
    key: str | None = None
    indexes: Indexes[Row] | None = None
    where: Iterable[conditions.Clause] | None = None

    def __post_init__(self) -> None:
        columns, optional = _names("columns", self.columns), _names("optional", self.optional)
        keys = _names("key", [] if self.key is None else [self.key])
        for name in optional:
            if name in (*keys, *UUID_NAMES):
                raise ValueError(f"{name!r} cannot be optional, since every row needs it as a key")
            if name in columns:
                raise ValueError(f"{name!r} is in both columns and optional: choose one")
        RWCache[Hashable, Row](indexes=self.indexes)  # which checks them
        object.__setattr__(self, "columns", columns)
        object.__setattr__(self, "optional", optional)
        object.__setattr__(self, "indexes", types.MappingProxyType(dict(self.indexes or {})))
        object.__setattr__(self, "where", conditions.copied(self.where))


def _names(argument: str, given: object) -> tuple[str, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f"{argument} must be a list of names, not {given!r}")
    names = tuple(given)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"a column is given by its name, not {name!r}")
    return names


def _key_of(table: Table) -> str:
    return "uuid" if table.key is None or table.key in UUID_NAMES else table.key


def _columns_of(table: Table) -> list[str]:
    names = dict.fromkeys((*table.columns, _key_of(table)))
    return [name for name in names if name not in UUID_NAMES]


def check_tables(tables: object) -> None:
    if not isinstance(tables, Mapping):
        raise TypeError(f"tables must map names to ovn.Table objects, not {tables!r}")
    for name, table in tables.items():
        if not isinstance(name, str) or not isinstance(table, Table):
            raise TypeError(f"tables must map names to ovn.Table objects, not {name!r}: {table!r}")
        conditions.check_names(name, conditions.copied(table.where))


def monitored(
    tables: Mapping[str, Table], besides: Columns = types.MappingProxyType({})
) -> Columns:
    """Return the columns that these tables need, together with some others."""
    columns = dict(besides)
    for name, table in tables.items():
        columns[name] = list(dict.fromkeys((*besides.get(name, ()), *_columns_of(table))))
    return columns


def optional_columns(tables: Mapping[str, Table]) -> Columns:
    return {name: table.optional for name, table in tables.items()}


def extended(database: DatabaseSpec, tables: Mapping[str, Table]) -> DatabaseSpec:
    """Return what to ask a server for, so as to have these tables too."""
    where = {name: conditions.copied(table.where) for name, table in tables.items()}
    columns, optional = monitored(tables, database.columns), optional_columns(tables)
    return dataclasses.replace(database, columns=columns, optional=optional, where=where)


class TableSource:
    """The rows of one table by their keys. Of several with one key, the lowest UUID has it."""

    def __init__(self, name: str, table: Table) -> None:
        self.table_names = (name,)
        self._name = name
        self._key = _key_of(table)
        self._key_of = operator.attrgetter(self._key)
        self._columns = (*_columns_of(table), *table.optional)
        self._present: list[str] = []  # those that the connection has, as of the last load
        self._type = RowType({})
        self._rows: dict[UUID, Row] = {}
        self._claims = Claims[Hashable, Row](lambda _, row: row.uuid)
        self._reported: dict[Hashable, Row | None] = {}  # for the keys that have changed since
        self._log = SparseLog()

    def read(
        self, tables: Tables, changed: Mapping[str, Collection[UUID]], reload: bool
    ) -> Update[Row]:
        rows, stale = tables.rows(self._name), changed[self._name]
        if reload:
            self._use_columns(tables.columns(self._name))
            stale = [*(uuid for uuid in self._rows if uuid not in rows), *rows]
        for uuid in stale:
            found = rows.get(uuid)
            row = None if found is None else tables.freeze(found, self._type, self._present)
            if row is not (old := self._rows.get(uuid)) and row != old:
                self._replace(old, row)
            elif row is not None and tables.is_merging:  # it may have changed and changed back
                self._touch(row)
        update = Update[Row]({}, set())
        for key, old in self._reported.items():
            if self._claims.is_contested(key):  # only now, since a key can pass between rows
                text = "Several rows of %s have the %s %.100r; the mirror shows one"
                self._log.warn("key", text, self._name, self._key, key)
            row = self._claims.first(key)
            if row is not old or (row is not None and tables.is_merging):
                update.changes[key] = row
                if old is None:
                    update.new.add(key)
        self._reported.clear()  # only now, so that a read that fails half-way loses nothing
        return update

    def _use_columns(self, known: Mapping[str, Column]) -> None:
        if self._key != "uuid" and known[self._key].is_map:
            raise SchemaError(f"the column {self._name}.{self._key} is a map, and cannot be a key")
        self._present = [name for name in self._columns if name in known]
        self._type = RowType({name: known.get(name, ABSENT) for name in self._columns})

    def _replace(self, old: Row | None, row: Row | None) -> None:
        if old is not None:
            self._claims.remove(self._touch(old), old)
            if row is None:
                del self._rows[old.uuid]
        if row is not None:
            self._rows[row.uuid] = row
            self._claims.add(self._touch(row), row)

    def _touch(self, row: Row) -> Hashable:
        key: Hashable = self._key_of(row)
        self._reported.setdefault(key, self._claims.first(key))
        return key
