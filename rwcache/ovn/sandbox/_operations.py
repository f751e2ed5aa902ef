"""OVSDB operations (RFC 7047). Keyword arguments pick the rows, by the values of their columns."""

from collections.abc import Iterable, Mapping
from typing import Any

Operation = dict[str, Any]


def insert(table: str, row: Mapping[str, Any], label: str | None = None) -> Operation:
    """Other rows of the transaction can refer to this one as `["named-uuid", label]`."""
    return {"op": "insert", "table": table, "row": row, **({"uuid-name": label} if label else {})}


def select(table: str, columns: Iterable[str], /, **where: Any) -> Operation:
    return on("select", table, where, columns=sorted({*columns}))


def update(table: str, row: Mapping[str, Any], /, **where: Any) -> Operation:
    return on("update", table, where, row=row)


def change(table: str, mutations: list[Any], /, **where: Any) -> Operation:
    return on("mutate", table, where, mutations=mutations)


def ovsdb_map(items: Mapping[str, str | None]) -> list[Any]:
    return ["map", [[key, value] for key, value in items.items() if value is not None]]


def set_keys(column: str, keys: Mapping[str, str | None]) -> list[Any]:
    """The mutations that set these keys of a map. None removes one."""
    return [[column, "delete", ["set", list(keys)]], [column, "insert", ovsdb_map(keys)]]


def on(verb: str, table: str, where: Mapping[str, Any], **more: Any) -> Operation:
    conditions = [[column, "==", value] for column, value in where.items()]
    return {"op": verb, "table": table, "where": conditions, **more}
