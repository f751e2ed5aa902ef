"""From OVSDB's notation (RFC 7047, and "update2" in ovsdb-server(7)) to immutable values."""

import bisect
import types
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, TypeGuard
from uuid import UUID

Json = Any


UUID_NAMES = ("uuid", "_uuid")  # by which a row's own UUID can stand where a column does


class _Fields:
    """Has the dict that makes reading a column as quick as reading any attribute."""


_fields_of: Callable[[_Fields], dict[str, Any]] = vars(_Fields)["__dict__"].__get__
_set_fields: Callable[[_Fields, dict[str, Any]], None] = vars(_Fields)["__dict__"].__set__


class Row(_Fields):
    """One row at one moment: `uuid`, and its columns as attributes.

    A reference is a UUID, an optional value is that value or None, a set is a sorted tuple, and
    a map is a read-only mapping.
    """

    uuid: UUID

    def __new__(cls, fields: Mapping[str, Any]) -> "Row":
        return _row({k: _read_only(dict(v)) if _is_map(v) else v for k, v in fields.items()})

    def as_dict(self) -> dict[str, Any]:
        """Return `uuid` and the columns in a new dict, in which each map is a new dict too."""
        return {k: dict(v) if _is_map(v) else v for k, v in _fields_of(self).items()}

    if TYPE_CHECKING:

        def __getattr__(self, column: str) -> Any: ...

    else:

        @property
        def __dict__(self):
            """What `vars` gives. All readers share a row, so it must not be the real dict."""
            return types.MappingProxyType(_fields_of(self))

    def __dir__(self) -> list[str]:
        return [*dir(Row), *_fields_of(self)]

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"cannot set {name!r}: a row is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"cannot delete {name!r}: a row is immutable")

    def __eq__(self, other: object) -> bool:
        return _fields_of(self) == _fields_of(other) if isinstance(other, Row) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.uuid)

    def __repr__(self) -> str:
        return f"Row({', '.join(f'{k}={v!r}' for k, v in Row.as_dict(self).items())})"

    def __reduce__(self) -> tuple[type["Row"], tuple[dict[str, Any]]]:
        return Row, (Row.as_dict(self),)  # a read-only mapping cannot be pickled


_freeze = Row  # which the pickles of releases 0.2 and 1.0 name


def _row(fields: dict[str, Any]) -> Row:
    """The row takes the dict over."""
    row = object.__new__(Row)
    _set_fields(row, fields)
    return row


def _is_map(value: object) -> TypeGuard[Mapping[Any, Any]]:
    return isinstance(value, Mapping)


def is_storable(text: str) -> bool:
    """ovsdb-server hangs up on a client that sends a NUL or half a surrogate pair."""
    return not any(c == "\0" or "\ud800" <= c <= "\udfff" for c in text)


_NO_PAIRS: Mapping[Any, Any] = types.MappingProxyType({})


def _read_only(pairs: dict[Any, Any]) -> Mapping[Any, Any]:
    return types.MappingProxyType(pairs) if pairs else _NO_PAIRS


def _exactly(kind: type, name: str) -> Callable[[Json], Any]:
    """Python's own conversions accept too much: `str` makes "None" of a null."""

    def read(atom: Json) -> Any:
        if type(atom) is not kind:
            raise ValueError(f"expected {name}")
        return atom

    return read


def _real(atom: Json) -> float:
    if type(atom) not in (int, float):
        raise ValueError("expected a number")
    return float(atom)


def _uuid(atom: Json) -> UUID:
    return UUID(_tagged("uuid", str, atom))


def _pair(pair: Json) -> Json:
    if not isinstance(pair, (list, tuple)) or len(pair) != 2:
        raise ValueError("expected pairs")
    return pair


def _tagged(tag: str, kind: type, datum: Json) -> Any:
    if type(datum) is not list or len(datum) != 2 or datum[0] != tag or type(datum[1]) is not kind:
        raise ValueError(f"expected a {tag}")
    return datum[1]


# For each atomic type, how to read it, and its default.
_ATOMS: dict[str, tuple[Callable[[Json], Any], object]] = {
    "integer": (_exactly(int, "an integer"), 0),
    "real": (_real, 0.0),
    "boolean": (_exactly(bool, "a boolean"), False),
    "string": (_exactly(str, "a string"), ""),
    "uuid": (_uuid, UUID(int=0)),
}


def _atom(base: Json) -> tuple[Callable[[Json], Any], object]:
    return _ATOMS[base if isinstance(base, str) else base["type"]]


class Column:
    """How to read one column, given its type as a schema writes it."""

    def __init__(self, kind: Json) -> None:
        kind = {"key": kind} if isinstance(kind, str) else kind
        self.is_map = "value" in kind
        self._several = kind.get("max", 1) != 1
        self._key, key = _atom(kind["key"])
        self._value, value = _atom(kind.get("value", "string"))
        required = self._required = kind.get("min", 1) != 0
        self.default: object  # the server leaves it out of a new row
        if self.is_map:
            self.default = _read_only({key: value} if required else {})
        elif self._several:
            self.default = (key,) if required else ()
        else:
            self.default = key if required else None

    def decode(self, datum: Json) -> Any:
        """Raise ValueError if it is not of this column's type."""
        if self.is_map:
            pairs = map(_pair, _tagged("map", list, datum))
            return _read_only({self._key(key): self._value(value) for key, value in pairs})
        if type(datum) is not list or datum[:1] != ["set"]:
            return (self._key(datum),) if self._several else self._key(datum)
        members = sorted(map(self._key, _tagged("set", list, datum)))
        if self._several:
            return tuple(members)
        if not self._required <= len(members) <= 1:
            raise ValueError("expected one value")
        return next(iter(members), None)

    def patch(self, old: Any, difference: Json) -> Any:
        """What is in both a collection and the difference goes. The rest of the latter comes."""
        given = self.decode(difference)
        if not self._several:
            return given
        if self.is_map:
            pairs = old.copy()
            for key, value in given.items():
                if pairs.get(key) == value:
                    del pairs[key]
                else:
                    pairs[key] = value
            return _read_only(pairs)
        members = list(old)  # of thousands, perhaps, so they are not hashed or sorted again
        for member in given:
            at = bisect.bisect_left(members, member)
            if members[at : at + 1] == [member]:
                del members[at]
            else:
                members.insert(at, member)
        return tuple(members)


ABSENT = Column({"key": "string", "min": 0})  # stands in for a missing column, and is always None


class RowType:
    """Makes the rows of one table. It ignores columns that it was not given."""

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self._columns = columns
        self._defaults = {"uuid": None} | {name: c.default for name, c in columns.items()}

    def create(self, uuid: UUID, data: Mapping[str, Json]) -> Row:
        fields = self._defaults.copy()
        fields["uuid"] = uuid
        return self._fill(fields, data, patch=False)

    def narrow(self, row: Row) -> Row:
        """Return a row without the columns that are not ours."""
        fields = _fields_of(row)
        if len(fields) == len(self._defaults):
            return row
        return _row({name: fields[name] for name in self._defaults})

    def apply(self, rows: dict[UUID, Row], uuid: UUID, change: Mapping[str, Json]) -> None:
        """Carry out the server's change to one row. An old server sends "old" and "new"."""
        if "modify" in change:
            rows[uuid] = self._fill(_fields_of(rows[uuid]).copy(), change["modify"], patch=True)
            return
        for whole in ("initial", "insert", "new"):
            if whole in change:
                rows[uuid] = self.create(uuid, change[whole])
                return
        if "delete" not in change and "old" not in change:
            raise ValueError(f"the change to the row {uuid} is of no known kind")
        rows.pop(uuid, None)

    def _fill(self, fields: dict[str, Any], data: Mapping[str, Json], *, patch: bool) -> Row:
        for name, datum in data.items():
            if column := self._columns.get(name):
                try:
                    value = column.patch(fields[name], datum) if patch else column.decode(datum)
                except ValueError as error:
                    raise ValueError(f"the column {name} has {datum!r:.50}: {error}") from None
                fields[name] = value
        return _row(fields)
