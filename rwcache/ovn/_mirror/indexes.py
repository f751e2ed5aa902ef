"""A mirror's indexes leave a row out rather than stop the feed, and tell if they are no use."""

import weakref
from collections.abc import Hashable, MutableMapping
from typing import Any

from rwcache._cache.indexes import (
    AnyIndex,
    ByKey,
    Indexes,
    MultiIndex,
    SortedIndex,
    Unsortable,
    kind_of,
)
from rwcache.ovn._client.log import SparseLog
from rwcache.ovn._client.values import Row
from rwcache.ovn.errors import SchemaError


class _Tolerant:
    """Takes the place of a user's function."""

    def __init__(self, table: str, name: str, index: AnyIndex[Row]) -> None:
        self._arguments = table, name, index
        self._label = f"the index {name!r} of {table}"
        self.kind = kind_of(index)
        # The rows that have no place in its order, by what `__call__` can know of them.
        self.left_out: weakref.WeakValueDictionary[Hashable, Row] = weakref.WeakValueDictionary()
        self.misuse = ""  # what is wrong with the function, whatever the rows are
        self._has_worked = False
        self._failure = ""
        self._log = SparseLog()

    def __call__(self, given: Any) -> Any:
        """`given` is a row, or the key of one."""
        if self.kind.sorted and (given if self.kind.by_key else id(given)) in self.left_out:
            return None
        try:
            key = self.kind.function(given)
            hash(key)
        except Exception as error:
            self.note(given, error)
            return None
        self._has_worked = True
        return key

    def leave_out(self, key: Hashable, row: Row, error: Exception) -> None:
        self.left_out[key if self.kind.by_key else id(row)] = row
        self.note(row, error)

    def note(self, given: Any, error: Exception) -> None:
        self._failure = f"{self._label} has failed on every row: {error!r:.200}"
        is_row = isinstance(given, Row)
        if is_row and isinstance(error, AttributeError) and error.obj is given:
            self.misuse = f"{self._label} reads {error.name!r}, which is not a mirrored column"
        text = "Leaving the row %.100s, and others like it, out of %s"
        self._log.warn("row", text, given.uuid if is_row else repr(given), self._label, trace=True)

    def problem(self) -> str:
        return self.misuse or ("" if self._has_worked else self._failure)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_index, self._arguments


def restore_index(table: str, name: str, index: AnyIndex[Row]) -> AnyIndex[Row]:
    """Pickles call this as `rwcache.ovn._restore_index`."""
    return _Tolerant(table, name, index)


restore_index.__module__, restore_index.__qualname__ = "rwcache.ovn", "_restore_index"


class TableIndexes:
    """Those of one table."""

    def __init__(self, table: str, given: Indexes[Row] | None) -> None:
        self._all = {name: _Tolerant(table, name, index) for name, index in (given or {}).items()}
        self._sorted_by_key = [it for it in self._all.values() if it.kind.by_key and it.kind.sorted]

    def for_cache(self) -> Indexes[Row]:
        """The database decides which rows there are, so none of these is unique."""
        indexes: dict[str, AnyIndex[Row]] = {}
        for name, each in self._all.items():
            index: Any = ByKey(each) if each.kind.by_key else each
            index = MultiIndex(index) if each.kind.multi else index
            indexes[name] = SortedIndex(index) if each.kind.sorted else index
        return indexes

    def store(self, txn: MutableMapping[Any, Row], key: Hashable, row: Row) -> None:
        for each in self._sorted_by_key:
            each.left_out.pop(key, None)  # that was for the key's last row
        for _ in self._all:
            try:
                txn[key] = row
                return
            except Unsortable as error:
                self._all[error.index].leave_out(key, row, error)
        txn[key] = row

    def problems(self) -> list[str]:
        return list(filter(None, (each.problem() for each in self._all.values())))

    def check(self) -> None:
        """Raise SchemaError if an index has asked a row for a column that is not mirrored."""
        for each in self._all.values():
            if each.misuse:
                raise SchemaError(each.misuse)
