"""From OVSDB's notation (RFC 7047, and "update2" in ovsdb-server(7)) to immutable values."""

import bisect
import types
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn
from uuid import UUID

Json = Any


class Row:
    """One row at one moment: `uuid`, and its columns as attributes.

    A reference is a UUID, an optional value is that value or None, a set is a sorted tuple, and
    a map is a read-only mapping.
    """

    uuid: UUID

    def __init__(self, fields: dict[str, Any]) -> None:
        object.__setattr__(self, "__dict__", fields)

    if TYPE_CHECKING:

        def __getattr__(self, column: str) -> Any: ...

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"cannot set {name!r}: a row is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"cannot delete {name!r}: a row is immutable")

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, Row) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.uuid)

    def __repr__(self) -> str:
        return f"Row({', '.join(f'{name}={value!r}' for name, value in _thaw(self).items())})"

    def __reduce__(self) -> tuple[Callable[..., "Row"], tuple[dict[str, Any]]]:
        return _freeze, (_thaw(self),)  # a read-only mapping cannot be pickled


def _thaw(row: Row) -> dict[str, Any]:
    return {k: dict(v) if isinstance(v, Mapping) else v for k, v in vars(row).items()}


def _freeze(fields: dict[str, Any]) -> Row:
    return Row({k: _read_only(v) if isinstance(v, dict) else v for k, v in fields.items()})


_NO_PAIRS: Mapping[Any, Any] = types.MappingProxyType({})


def _read_only(pairs: dict[Any, Any]) -> Mapping[Any, Any]:
    return types.MappingProxyType(pairs) if pairs else _NO_PAIRS


def _uuid(atom: Json) -> UUID:
    return UUID(atom[1])


# For each atomic type, how to read it, and its default.
_ATOMS: dict[str, tuple[Callable[[Json], Any], object]] = {
    "integer": (int, 0),
    "real": (float, 0.0),
    "boolean": (bool, False),
    "string": (str, ""),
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
        required = kind.get("min", 1) != 0
        self.default: object  # the server leaves it out of a new row
        if self.is_map:
            self.default = _read_only({key: value} if required else {})
        elif self._several:
            self.default = (key,) if required else ()
        else:
            self.default = key if required else None

    def decode(self, datum: Json) -> Any:
        if self.is_map:
            return _read_only({self._key(key): self._value(value) for key, value in datum[1]})
        if type(datum) is not list or datum[0] != "set":
            return (self._key(datum),) if self._several else self._key(datum)
        members = sorted(map(self._key, datum[1]))
        return tuple(members) if self._several else next(iter(members), None)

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


class RowType:
    """Makes the rows of one table. It ignores columns that it was not given."""

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self._columns = columns
        self._defaults = {"uuid": None} | {name: c.default for name, c in columns.items()}

    def create(self, uuid: UUID, data: Mapping[str, Json]) -> Row:
        fields = self._defaults.copy()
        for name, datum in data.items():
            if column := self._columns.get(name):
                fields[name] = column.decode(datum)
        fields["uuid"] = uuid
        return Row(fields)

    def apply(self, rows: dict[UUID, Row], uuid: UUID, change: Mapping[str, Json]) -> None:
        """Carry out the server's change to one row."""
        if "modify" in change:
            fields = vars(rows[uuid]).copy()
            for name, difference in change["modify"].items():
                if column := self._columns.get(name):
                    fields[name] = column.patch(fields[name], difference)
            rows[uuid] = Row(fields)
        elif "delete" in change:
            rows.pop(uuid, None)
        else:
            rows[uuid] = self.create(uuid, change["initial" if "initial" in change else "insert"])
