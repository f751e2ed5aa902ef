"""A mirror's indexes leave a row out rather than stop the feed, and tell if they are no use."""

import weakref
from collections.abc import Mapping
from typing import Any

from rwcache._cache.indexes import IndexFunction, MultiIndex, SortedIndex, kind_of
from rwcache.ovn._client.log import SparseLog
from rwcache.ovn._client.values import Row
from rwcache.ovn.errors import SchemaError


class _Tolerant:
    """Takes the place of a user's function."""

    def __init__(self, table: str, name: str, index: IndexFunction[Row]) -> None:
        self._arguments = table, name, index
        self._label = f"the index {name!r} of {table}"
        self.kind = kind_of(index)
        self.left_out: weakref.WeakValueDictionary[int, Row] = weakref.WeakValueDictionary()
        self.misuse = ""  # what is wrong with the function, whatever the rows are
        self._has_worked = False
        self._failure = ""
        self._log = SparseLog()

    def __call__(self, row: Row) -> Any:
        if self.kind.sorted and id(row) in self.left_out:
            return None
        try:
            key = self.kind.function(row)
            hash(key)
        except Exception as error:
            self.note(row, error)
            return None
        self._has_worked = True
        return key

    def note(self, row: Row, error: Exception) -> None:
        self._failure = f"{self._label} has failed on every row: {error!r:.200}"
        if isinstance(error, AttributeError) and error.obj is row:
            self.misuse = f"{self._label} reads {error.name!r}, which is not a mirrored column"
        text = "Leaving the row %s, and others like it, out of %s"
        self._log.warn("row", text, row.uuid, self._label, trace=True)

    def problem(self) -> str:
        return self.misuse or ("" if self._has_worked else self._failure)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_index, self._arguments


def restore_index(table: str, name: str, index: IndexFunction[Row]) -> IndexFunction[Row]:
    """Pickles call this as `rwcache.ovn._restore_index`."""
    return _Tolerant(table, name, index)


restore_index.__module__, restore_index.__qualname__ = "rwcache.ovn", "_restore_index"


class Indexes:
    """Those of one table."""

    def __init__(self, table: str, given: Mapping[str, IndexFunction[Row]] | None) -> None:
        self._all = {name: _Tolerant(table, name, index) for name, index in (given or {}).items()}

    def for_cache(self) -> dict[str, IndexFunction[Row]]:
        """The database decides which rows there are, so none of these is unique."""
        indexes: dict[str, IndexFunction[Row]] = {}
        for name, each in self._all.items():
            index = MultiIndex(each) if each.kind.multi else each
            indexes[name] = SortedIndex(index) if each.kind.sorted else index
        return indexes

    def leave_unsorted(self, row: Row, error: Exception) -> None:
        for each in self._all.values():
            if each.kind.sorted:
                each.left_out[id(row)] = row
                each.note(row, error)

    def problems(self) -> list[str]:
        return list(filter(None, (each.problem() for each in self._all.values())))

    def check(self) -> None:
        """Raise SchemaError if an index has asked a row for a column that is not mirrored."""
        for each in self._all.values():
            if each.misuse:
                raise SchemaError(each.misuse)
