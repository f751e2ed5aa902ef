"""Which rows of a table the server is to send: from a user's clauses to OVSDB's notation."""

from collections.abc import Collection, Iterable, Mapping, Set
from typing import Any
from uuid import UUID

from ovs.db import data, error, types

from rwcache.ovn._client.values import UUID_NAMES, Json, Row, is_storable
from rwcache.ovn.errors import SchemaError

Clause = tuple[str, str, Any]
Where = tuple[Clause, ...] | None  # a row is wanted if any clause holds; None: all rows

ALL_ROWS: Json = [True]
_NO_ROWS: Json = [False]
_ORDERINGS = ("<", "<=", ">", ">=")
_FUNCTIONS = ("==", "!=", *_ORDERINGS, "includes", "excludes")
_SHAPE = 'where must be None or a list of clauses, such as [("name", "==", "hv1")]'
_SETS = (tuple, list, Set)
_INTEGERS = range(-(2**63), 2**63)


def copied(where: Iterable[Clause] | None) -> Where:
    """Return clauses that the caller can no longer change. Raise TypeError on another shape."""
    if where is None:
        return None
    if isinstance(where, str | Mapping) or not isinstance(where, Iterable):
        raise TypeError(f"{_SHAPE}, not {where!r}")
    clauses = []
    for clause in where:
        if not isinstance(clause, tuple | list) or len(clause) != 3:
            raise TypeError(f"{_SHAPE}, but {clause!r} is no clause")
        column, function, value = clause
        if isinstance(value, Mapping):
            value = dict(value)
        clauses.append((column, function, tuple(value) if isinstance(value, _SETS) else value))
    return tuple(clauses)


def check_names(table: str, where: Where) -> None:
    """Raise SchemaError for what is wrong whatever the schema says."""
    for column, function, value in where or ():
        if not isinstance(column, str):
            raise SchemaError(f"a column of {table} is given by its name, not {column!r}")
        if function not in _FUNCTIONS:
            known = ", ".join(_FUNCTIONS)
            raise SchemaError(f"{function!r} cannot compare {table}.{column}: use one of {known}")
        if value is None and function in ("includes", "excludes"):
            raise SchemaError(
                f"cannot ask for {table}.{column} {function} None, since every row would match: "
                "compare with == or != instead"
            )


def encode(table: str, where: Where, kinds: Mapping[str, Json], optional: Collection[str]) -> Json:
    """`kinds` has the type of each column. Raise SchemaError for what a server would refuse.

    An `optional` column that the server lacks is empty in every row, so we judge its clauses here.
    """
    if where is None:
        return ALL_ROWS
    clauses, wants_all = [], False
    for column, function, value in where:
        if column in optional and column not in kinds:
            wants_all |= _holds_for_empty(function, value)
        else:
            clauses.append(_clause(table, kinds, column, function, value))
    return ALL_ROWS if wants_all else clauses or _NO_ROWS


def _holds_for_empty(function: str, value: object) -> bool:
    if function in _ORDERINGS:
        return False
    if function == "excludes":
        return True
    is_empty = value in (None, (), {})
    return not is_empty if function == "!=" else is_empty


def _clause(table: str, kinds: Mapping[str, Json], column: str, function: str, value: Any) -> Json:
    name, kind = ("_uuid", "uuid") if column in UUID_NAMES else (column, kinds.get(column))
    if kind is None:
        raise SchemaError(f"a condition names the column {table}.{column}, which is not there")
    try:
        return [name, function, _operand(types.Type.from_json(kind), function, value)]
    except (ValueError, error.Error) as cause:
        condition = f"{table}.{column} {function} {value!r:.100}"
        raise SchemaError(f"cannot ask for {condition}: {getattr(cause, 'msg', cause)}") from None


def _operand(kind: types.Type, function: str, value: object) -> Json:
    """The rules are those of RFC 7047, section 5.1, and ovsdb-server(7) for optional numbers."""
    if function in _ORDERINGS:
        is_number = kind.key.type in (types.IntegerType, types.RealType)
        if not is_number or kind.is_map() or kind.n_max != 1:
            raise ValueError("only a column of one number has an order")
        kind.n_min = 1
    elif function in ("includes", "excludes") and not kind.is_scalar():
        kind.n_min = 0
        if function == "excludes":
            kind.n_max = _INTEGERS[-1]
    if kind.is_map():
        if not isinstance(value, dict):
            raise ValueError("expected a mapping")
        tag, members = "map", [[_atom(kind.key, k), _atom(kind.value, v)] for k, v in value.items()]
    else:
        given = value if isinstance(value, tuple) else () if value is None else (value,)
        tag, members = "set", [_atom(kind.key, member) for member in given]
    if not kind.n_min <= len(members) <= kind.n_max:
        advice = ", so write a clause for each value" if len(members) > kind.n_max else ""
        raise ValueError(f"expected {kind.toEnglish()}{advice}")
    data.Datum.from_json(kind, [tag, members])  # which knows the schema's ranges and choices
    return [tag, members]


def _atom(base: types.BaseType, value: object) -> Json:
    kind = base.type
    if kind == types.UuidType and isinstance(value, UUID | str | Row):
        return ["uuid", str(value.uuid if isinstance(value, Row) else UUID(str(value)))]
    if kind == types.StringType and isinstance(value, str) and is_storable(value):
        return str.__str__(value)  # the value of an enum, and not its name
    if isinstance(value, bool):
        if kind == types.BooleanType:
            return value
    elif kind == types.IntegerType and isinstance(value, int) and int(value) in _INTEGERS:
        return int(value)
    elif kind == types.RealType and isinstance(value, int | float) and abs(value) < 1e308:
        return float(value)
    raise ValueError(f"{value!r:.50} is no {kind.to_string()} that OVSDB can hold")
