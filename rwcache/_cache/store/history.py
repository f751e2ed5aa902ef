"""The entries that writers have replaced or deleted, for as long as a version can see them.

An old entry is seen by the versions from its birth until now, which may be thousands. So versions
are the leaves of binary trees, and the entry is noted in the few nodes that cover just those
leaves. A version finds it among its ancestors:

          [0-3]              An entry born in generation 1 is noted in 1, [2-3] and 4.
      [0-1]   [2-3]          Version 2 looks in 2, [2-3] and [0-3].
      0   1   2   3   4

A node refers to its parent, and all other links are weak. So dropping a version frees all that it
alone could see, at once and with no code of ours.
"""

from __future__ import annotations

import weakref
from typing import Final

from rwcache._cache.store.entries import Entry, Key
from rwcache._cache.store.index import Index
from rwcache._locking.gil import pace
from rwcache._mypyc import mypyc_attr

_LOOSE: Final = 2  # so many versions may stay outside the trees, since most are soon dropped
_NO_CHILDREN: Final[list[weakref.ref[Notes]]] = []


@mypyc_attr(weakrefs=True)
class Notes:
    """Old entries that all versions below this node have. Readers take no lock."""

    __slots__ = (
        "__weakref__",
        "_indexes",
        "as_added",
        "by_key",
        "children",
        "height",
        "newest",
        "oldest",
        "parent",
    )

    def __init__(self, oldest: int, newest: int) -> None:
        self.oldest: Final = oldest  # the generations of the versions below
        self.newest: Final = newest
        self.height = 0
        self.parent: Notes | None = None
        self.children: list[weakref.ref[Notes]] = _NO_CHILDREN
        self.by_key: Final[dict[Key, Entry]] = {}
        self.as_added: Final[list[Entry]] = []  # lets a reader see which ones are new
        self._indexes: dict[Index, _NotedIndex] | None = None

    def add(self, entry: Entry) -> None:
        if entry.key not in self.by_key:
            self.as_added.append(entry)
            self.by_key[entry.key] = entry

    def find(self, key: Key) -> Entry | None:
        entry = self.by_key.get(key)
        return self.parent.find(key) if entry is None and self.parent is not None else entry

    def with_ancestors(self) -> list[Notes]:
        nodes = [self]
        while (parent := nodes[-1].parent) is not None:
            nodes.append(parent)
        return nodes

    def buckets(self, index: Index) -> dict[object, dict[Entry, None]]:
        """An index of this node's entries. It is kept up only by those who ask for it."""
        indexes = self._indexes = self._indexes or {}
        noted = indexes.setdefault(index, _NotedIndex())
        start = noted.filed
        fresh = self.as_added[start:]
        for step, entry in enumerate(fresh):  # another thread may be doing the same, harmlessly
            pace(step)
            for index_key in index.keys_of(entry):
                noted.buckets.setdefault(index_key, {})[entry] = None
        noted.filed = start + len(fresh)
        return noted.buckets


class _NotedIndex:
    def __init__(self) -> None:
        self.buckets: Final[dict[object, dict[Entry, None]]] = {}
        self.filed = 0


class History:
    """Any thread may `enlist` a version. All else is the writer's, and is safe to repeat.

    The writer puts each node that it touches in `garbage`. If it were the last to hold one, the
    finalisers of that node's values would run in the middle of its change.
    """

    __slots__ = ("_newest", "_roots", "_waiting")

    def __init__(self) -> None:
        self._waiting: Final[set[weakref.ref[Notes]]] = set()  # leaves that are in no tree yet
        self._roots: list[weakref.ref[Notes]] = []  # ever lower, as the bits of a counter
        self._newest = -1  # no version in the trees is of a later generation

    def enlist(self, version: Notes) -> weakref.ref[Notes]:
        """Return a reference that is cleared no later than any by which the writer finds it."""
        reference = weakref.ref(version, self._waiting.discard)
        self._waiting.add(reference)
        return reference

    def note(self, entry: Entry, garbage: list[object]) -> None:
        """Call this before the entry is replaced or deleted."""
        if len(self._waiting) > _LOOSE:
            self._plant(garbage)
        elif self._waiting:
            _note_below(list(self._waiting), entry, garbage)
        if entry.born <= self._newest:
            self._newest = _note_below(self._roots, entry, garbage)

    def oldest(self, garbage: list[object]) -> int | None:
        """A generation that no live version is older than, or None if there is no version."""
        self._plant(garbage)
        return min([root.oldest for root in _alive(self._roots, garbage)], default=None)

    def _plant(self, garbage: list[object]) -> None:
        roots = _alive(self._roots, garbage)
        waiting = list(self._waiting)
        for node in _alive(waiting, garbage):
            if any(ancestor in roots for ancestor in node.with_ancestors()):
                continue  # an earlier call was cut short
            self._newest = max(self._newest, node.newest)
            while roots and roots[-1].height <= node.height:
                node = _join(roots.pop(), node)
            roots.append(node)
        self._roots = [weakref.ref(root) for root in roots]
        for reference in waiting:
            self._waiting.discard(reference)


def _alive(references: list[weakref.ref[Notes]], garbage: list[object]) -> list[Notes]:
    nodes = [node for reference in references if (node := reference()) is not None]
    garbage.append(nodes.copy())
    return nodes


def _join(left: Notes, right: Notes) -> Notes:
    parent = Notes(min(left.oldest, right.oldest), max(left.newest, right.newest))
    parent.height = right.height + 1
    parent.children = [weakref.ref(left), weakref.ref(right)]
    left.parent = right.parent = parent
    return parent


def _note_below(nodes: list[weakref.ref[Notes]], entry: Entry, garbage: list[object]) -> int:
    """Return the newest generation among the nodes that are alive."""
    newest = -1
    for reference in nodes:
        if (node := reference()) is not None:
            garbage.append(node)
            newest = max(newest, node.newest)
            if entry.born <= node.oldest:
                node.add(entry)
            elif entry.born <= node.newest:
                _note_below(node.children, entry, garbage)
    return newest
