"""The entries of a sorted index, by index key and then by place, in a B-tree that never changes.

Adding or removing one gives a new tree, which shares all but one path with the old. So a version
keeps the tree of its commit, and reads it without the lock. A library's sorted list cannot do that.
"""

from __future__ import annotations

import bisect
from typing import Any, Final

from rwcache._cache.store.entries import Entry
from rwcache._locking.gil import pace

# A Decimal NaN raises the second, and a `__lt__` that expects its own class the third.
INCOMPARABLE: Final = (TypeError, ArithmeticError, AttributeError)
_WIDTH: Final = 64
_before: Final[Any] = bisect.bisect_left
_after: Final[Any] = bisect.bisect_right


class Span:
    """The index keys between two bounds. None leaves a bound open."""

    __slots__ = ("has_high", "has_low", "high", "low", "reverse")

    def __init__(self, low: Any, high: Any, has_low: bool, has_high: bool, reverse: bool) -> None:
        self.low: Final = low
        self.high: Final = high
        self.has_low: Final = has_low
        self.has_high: Final = has_high
        self.reverse: Final = reverse


class Order:
    """A leaf has entries and their index keys. Other nodes have children, and the last of each."""

    __slots__ = ("children", "entries", "keys", "size")

    def __init__(
        self, keys: list[Any], entries: list[Entry], children: list[Order] | None, size: int
    ) -> None:
        self.keys: Final = keys
        self.entries: Final = entries
        self.children: Final = children
        self.size: Final = size  # how many entries its leaves have

    # Reading

    def between(self, span: Span, limit: int) -> list[Entry]:
        found: list[Entry] = []
        self._collect(span, span.low is not None, span.high is not None, limit, found)
        return found

    def _collect(
        self, span: Span, meets_low: bool, meets_high: bool, limit: int, found: list[Entry]
    ) -> None:
        keys, children = self.keys, self.children
        start, stop = 0, len(keys)
        if meets_low:
            start = (_before if span.has_low else _after)(keys, span.low)
        if meets_high:
            stop = (_after if span.has_high else _before)(keys, span.high)
        last = stop  # that child ends beyond the span, but may begin inside it
        if children is not None and stop < len(keys):
            stop += 1
        for step in range(stop - start):
            if len(found) >= limit:
                return
            at = stop - 1 - step if span.reverse else start + step
            if children is None:
                found.append(self.entries[at])
            else:
                children[at]._collect(span, meets_low and at == start, at == last, limit, found)

    def under(self, key: Any, limit: int) -> list[Entry]:
        return self.between(Span(key, key, True, True, False), limit) if self._has(key) else []

    def count(self, key: Any) -> int:
        return self._rank(_after, key) - self._rank(_before, key) if self._has(key) else 0

    def _has(self, key: Any) -> bool:
        """As in a dict, a key must be hashable, and one that fits no other is just not there."""
        hash(key)
        node = self
        try:
            while key is not None and (at := _before(node.keys, key)) < len(node.keys):
                if node.children is None:
                    return bool(node.keys[at] == key)
                node = node.children[at]
        except INCOMPARABLE:
            pass
        return False

    def _rank(self, search: Any, key: Any) -> int:
        at: int = search(self.keys, key)
        if (children := self.children) is None:
            return at
        rank = children[at]._rank(search, key) if at < len(children) else 0
        for earlier in range(at):
            rank += children[earlier].size
        return rank

    def distinct_keys(self, found: list[Any]) -> list[Any]:
        """Add the keys above those in `found`, without visiting the nodes that have none."""
        for at, key in enumerate(self.keys):
            if not found or found[-1] < key:
                if self.children is None:
                    pace(len(found))
                    found.append(key)
                else:
                    self.children[at].distinct_keys(found)
        return found

    # Changing

    def changed(self, key: Any, entry: Entry, present: bool) -> Order:
        """Return a tree that has this entry at its key and place, or none. It may be so already.

        Raises one of INCOMPARABLE for a new key that has no one position among the others.
        """
        root = self._changed(key, entry, present)
        if len(root.keys) > _WIDTH:
            return _parent(_split(root, _WIDTH // 2 + 1))
        while root.children is not None and len(root.children) == 1:
            root = root.children[0]
        return root

    def _changed(self, key: Any, entry: Entry, present: bool) -> Order:
        """The result may be empty or too wide, which its parent puts right."""
        keys, entries, at = self.keys, self.entries, self._position(key, entry.place)
        if self.children is None:
            return self._changed_leaf(at, key, entry, present)
        at = min(at, len(keys) - 1)
        child, children = self.children[at]._changed(key, entry, present), self.children.copy()
        if not 0 < len(child.keys) <= _WIDTH:
            children[at : at + 1] = _split(child, _WIDTH // 2 + 1)
            return _parent(children)
        size, children[at] = self.size + child.size - children[at].size, child
        if child.entries[-1] is not entries[at] or child.keys[-1] is not keys[at]:
            keys, entries = keys.copy(), entries.copy()
            keys[at], entries[at] = child.keys[-1], child.entries[-1]
        return Order(keys, entries, children, size)

    def _changed_leaf(self, at: int, key: Any, entry: Entry, present: bool) -> Order:
        keys, entries = self.keys, self.entries.copy()
        if at < len(keys) and entries[at].place == entry.place and _is_equal(keys[at], key):
            if present and keys[at] is key:
                entries[at] = entry
                return Order(keys, entries, None, len(keys))
            keys = keys.copy()
            keys.pop(at), entries.pop(at)
        elif present:
            if at < len(keys):
                _check_ascending(key, keys[at])
            elif not keys:
                _check_alone(key)
            keys = keys.copy()
        if present:
            keys.insert(at, key)
            entries.insert(at, entry)
        return Order(keys, entries, None, len(keys))

    def _position(self, key: Any, place: int) -> int:
        """How many of this node's entries come before that key and place."""
        keys, entries = self.keys, self.entries
        low, high = 0, len(keys)
        while low < high:  # `bisect` would take longer to call than this takes to run
            middle = (low + high) >> 1
            if keys[middle] < key:
                low = middle + 1
            else:
                high = middle
        high = len(keys)
        if low == high or not _is_equal(keys[low], key) or entries[low].place >= place:
            return low
        while low < high:
            middle = (low + high) >> 1
            if _is_equal(keys[middle], key) and entries[middle].place < place:
                low = middle + 1
            else:
                high = middle
        return low


def tree_of(keys: list[Any], entries: list[Entry]) -> Order:
    """`entries` are in the order of their places. Raises as `Order.changed` does."""
    ranks = list(range(len(keys)))
    ranks.sort(key=keys.__getitem__)
    root = Order([], [], None, len(ranks))
    for step, at in enumerate(ranks):
        pace(step)
        _check_ascending(root.keys[-1], keys[at]) if step else _check_alone(keys[at])
        root.keys.append(keys[at])
        root.entries.append(entries[at])
    while len(root.keys) > _WIDTH:
        root = _parent(_split(root, _WIDTH))
    return root


def _is_equal(first: Any, second: Any) -> bool:
    return first is second or bool(first == second)


def _check_alone(key: Any) -> None:
    if key < key or key != key:
        raise TypeError(f"{key!r} has no place in an order")


def _check_ascending(first: Any, second: Any) -> None:
    """A NaN or a set compares without an error, and would hide other keys."""
    if not (first < second or first == second):
        raise TypeError(f"{first!r} is neither below, above nor equal to {second!r}")


def _node(keys: list[Any], entries: list[Entry], children: list[Order] | None) -> Order:
    size = len(keys) if children is None else sum(child.size for child in children)
    return Order(keys, entries, children, size)


def _parent(children: list[Order]) -> Order:
    keys, entries = [each.keys[-1] for each in children], [each.entries[-1] for each in children]
    return _node(keys, entries, children or None)


def _split(node: Order, width: int) -> list[Order]:
    parts = []
    for at in range(0, len(node.keys), width):
        children = None if node.children is None else node.children[at : at + width]
        parts.append(_node(node.keys[at : at + width], node.entries[at : at + width], children))
    return parts
