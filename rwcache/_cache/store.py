"""A table, its indexes and its undo log. The caller holds the lock."""

from __future__ import annotations

import itertools
import sys
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from rwcache._cache.indexes import Filing, Indexes, IndexFunction
from rwcache._locking import fork
from rwcache._locking.lock import RWLock

MISSING: Any = object()

# A key's place in insertion order, which a rollback restores, and its filing. The filing is
# kept because a mutable value may give other index keys by the time it is removed.
Card = tuple[int, Filing]
_places = itertools.count()


def _references(holder: Any) -> int:
    return sys.getrefcount(holder.table)


_UNBORROWED = _references(types.SimpleNamespace(table={}))


class Contents(NamedTuple):
    table: dict[Any, Any]
    cards: dict[Any, Card]
    indexes: Indexes

    @classmethod
    def build(cls, table: dict[Any, Any], functions: Mapping[str, IndexFunction[Any]]) -> Contents:
        """Takes over `table`. Needs no lock."""
        indexes = Indexes(functions)
        cards = {key: (next(_places), indexes.filing(value)) for key, value in table.items()}
        if functions:
            for key, (_, filing) in cards.items():
                indexes.refile(key, None, filing)
        return cls(table, cards, indexes)


# The whole of the former contents, or: key, old value, old card, new value, new card.
Undo = Contents | tuple[Any, Any, Card | None, Any, Card | None]


class Store:
    """Changes are made in place, each after its undo entry is logged.

    Undoing an entry is safe however much of its change, or of an earlier undo, took place.
    """

    def __init__(self, lock: RWLock, contents: Contents) -> None:
        self.lock = lock
        self.table, self.cards, self.indexes = contents
        self.generation = 0
        self.log: list[Undo] = []
        self.transactions: list[object] = []  # a token for each open one
        self.on_commit: Callable[[list[Undo]], None] | None = None
        self._committed: list[Undo] | None = None
        self._lent = False  # an iterator has been made since the last change
        self._changing = False
        self._out_of_order = False
        fork.register(self._after_fork)

    def lend(self, part: Callable[[dict[Any, Any]], Iterator[Any]]) -> Iterator[Any]:
        """Return an iterator that later changes do not reach."""
        self._refuse_if_changing()
        iterator = part(self.table)
        self._lent = True
        return iterator

    def lookup(self, name: str, index_key: Hashable) -> list[Any]:
        self._refuse_if_changing()
        return [self.table[key] for key in self.indexes.bucket(name, index_key)]

    def put(self, key: Any, value: Any) -> None:
        self._change(key, value, self.indexes.filing(value))

    def pop(self, key: Any) -> Any:
        """Return the value that was there, or MISSING."""
        return self._change(key, MISSING, None)

    def pop_newest(self) -> tuple[Any, Any]:
        key = next(reversed(self.table), MISSING)
        if key is MISSING:
            raise KeyError("popitem(): the cache is empty")
        return key, self._change(key, MISSING, None, newest=True)

    def replace(self, contents: Contents) -> None:
        self._refuse_if_changing()
        if self.table or contents.table:
            self.log.append(Contents(self.table, self.cards, self.indexes))
            self.table, self.cards, self.indexes = contents

    def commit(self) -> None:
        if self.log:  # no call between here and the end, so no signal handler either
            self._committed = self.log
            self.log = []
            self.generation += 1

    def announce(self) -> None:
        """Follows a commit, and is safe to call again after an interruption."""
        if self._committed:
            if self.on_commit is not None:
                self.on_commit(self._committed)
            self._discard(self._committed)
            self._committed = None

    def rollback(self, mark: int) -> None:
        """Undo all but the first `mark` entries of the log."""
        log = self.log
        if len(log) <= mark and not self._out_of_order:
            return
        self._discard(log[mark:])
        try:
            self._changing = True
            self._undo_until(mark)
        finally:
            self._changing = False

    def _change(self, key: Any, value: Any, filing: Filing | None, newest: bool = False) -> Any:
        self._refuse_if_changing()
        mark = len(self.log)
        try:
            self._changing = True
            old_value = self.table.get(key, MISSING)
            old_card = card = self.cards.get(key)
            if filing is None:
                card = None
            elif old_card is None or old_card[1] != filing:
                self.indexes.probe(filing)
                card = (next(_places) if old_card is None else old_card[0], filing)
            if card or old_card:
                self.log.append((key, old_value, old_card, value, card))
                self._place(key, value, card, old_card, newest)
            self._changing = False
        except BaseException:
            self._changing = False
            self.rollback(mark)
            raise
        return old_value

    def _undo_until(self, mark: int) -> None:
        while len(self.log) > mark:
            self._undo(self.log[-1])
            del self.log[-1]
        if self._out_of_order:
            in_order = sorted(self.cards.items(), key=lambda item: item[1][0])
            self.table = {key: self.table[key] for key, _ in in_order}
            self._out_of_order = False

    def _undo(self, entry: Undo) -> None:
        if isinstance(entry, Contents):
            self._lent = True
            self.table, self.cards, self.indexes = entry
            return
        key, old_value, old_card, _, card = entry
        if card is None:
            self._out_of_order = True  # a deleted key comes back at the end of the table
        self._place(key, old_value, old_card, card)

    def _place(
        self, key: Any, value: Any, card: Card | None, previous: Card | None, newest: bool = False
    ) -> None:
        if self._lent:
            # A dict iterator refers to its dict until it is finished or dropped.
            if _references(self) != _UNBORROWED:
                self.table = self.table.copy()
            self._lent = False
        if card is None:
            # pop() leaves a gap at the end, which the next search for the newest has to cross.
            self.table.popitem() if newest else self.table.pop(key, None)
            self.cards.pop(key, None)
        else:
            self.table[key] = value
            self.cards[key] = card
        if card is not previous:
            self.indexes.refile(key, previous and previous[1], card and card[1])

    def _discard(self, entries: list[Undo]) -> None:
        """Keep dropped values alive until the lock is released: they may have finalisers."""
        self.lock._seats.seat.litter.append(entries)

    def _refuse_if_changing(self) -> None:
        if self._changing:
            raise RuntimeError(
                "a finaliser, signal handler or key method used the cache in the middle of a change"
            )

    def _after_fork(self) -> None:
        if self.lock._owner is None and self.transactions:
            self._changing, self._committed = False, None
            self.transactions.clear()
            self.rollback(0)
