"""The keys of a sorted index, in a B-tree that never changes.

Adding or removing a key gives a new tree, which shares all but one path with the old. So a version
keeps the tree of its commit, and reads it without the lock. A library's sorted list cannot do that.
"""

from __future__ import annotations

import bisect
from typing import Any, Final

INCOMPARABLE: Final = (TypeError, ArithmeticError)  # the second is for a Decimal NaN
_WIDTH: Final = 32
_bisect: Final[Any] = bisect.bisect_left


class Order:
    """A leaf has index keys. Any other node has children, and the last key of each."""

    __slots__ = ("children", "keys")

    def __init__(self, keys: list[Any], children: list[Order] | None) -> None:
        self.keys: Final = keys
        self.children: Final = children

    def check(self, key: Any) -> None:
        """Raise TypeError unless a key that is not here yet has one place among the others."""
        at: int = _bisect(self.keys, key)
        if at < len(self.keys):
            _check_ascending(key, self.keys[at])
            if self.children is not None:
                self.children[at].check(key)
        elif not self.keys:
            tree_of([key])

    def changed(self, key: Any, present: bool) -> Order:
        """Return a tree that has the key, or lacks it. It may be so already."""
        parts = self._changed(key, present)
        root = parts[0] if len(parts) == 1 else _parent(parts)
        while root.children is not None and len(root.children) == 1:
            root = root.children[0]
        return root

    def _changed(self, key: Any, present: bool) -> list[Order]:
        """Return what takes this node's place: no node if it is empty, and two if it is full."""
        keys, children = self.keys, self.children
        at: int = _bisect(keys, key)
        if children is None:
            if present == (at < len(keys) and not key < keys[at]):
                return [self]
            keys = keys.copy()
            keys.insert(at, key) if present else keys.pop(at)
        else:
            at = min(at, len(children) - 1)
            parts, children = children[at]._changed(key, present), children.copy()
            if len(parts) == 1 and parts[0].keys[-1] is keys[at]:
                children[at] = parts[0]
            else:
                children[at : at + 1] = parts
                keys = [child.keys[-1] for child in children]
        if len(keys) > _WIDTH:
            return _split(keys, children, _WIDTH // 2 + 1)
        return [Order(keys, children)] if keys else []

    def collect(self, low: Any, high: Any, reverse: bool, limit: int, found: list[Any]) -> None:
        """Add the keys from `low` up to but not `high` to `found`, until it has `limit`."""
        keys, children = self.keys, self.children
        start: int = 0 if low is None else _bisect(keys, low)
        stop: int = len(keys) if high is None else _bisect(keys, high)
        if children is not None and stop < len(keys):
            stop += 1  # that child ends at or above `high`, but may begin below it
        for step in range(stop - start):
            if len(found) >= limit:
                return
            at = stop - 1 - step if reverse else start + step
            if children is None:
                found.append(keys[at])
            else:
                children[at].collect(low, high, reverse, limit, found)


def tree_of(keys: list[Any]) -> Order:
    """Build a tree of distinct keys. Raises TypeError if they have no one order."""
    keys = sorted(keys)
    if keys and (keys[0] < keys[0] or keys[0] != keys[0]):
        raise TypeError(f"{keys[0]!r} has no place in an order")
    for at in range(1, len(keys)):
        _check_ascending(keys[at - 1], keys[at])
    nodes = _split(keys, None, _WIDTH)
    while len(nodes) > 1:
        nodes = _split([node.keys[-1] for node in nodes], nodes, _WIDTH)
    return nodes[0] if nodes else _parent([])


def _check_ascending(first: Any, second: Any) -> None:
    """A NaN or a set compares without an error, and would hide other keys."""
    if not first < second:
        raise TypeError(f"{first!r} is neither below, above nor equal to {second!r}")


def _parent(children: list[Order]) -> Order:
    return Order([child.keys[-1] for child in children], children or None)


def _split(keys: list[Any], children: list[Order] | None, width: int) -> list[Order]:
    return [
        Order(keys[at : at + width], None if children is None else children[at : at + width])
        for at in range(0, len(keys), width)
    ]
