"""Lends the dict of values to loops, and tells a writer whether one of them still has it.

With the GIL, a loop gets the dict's own iterator, which is the fastest, and the dict's reference
count shows that it lives. Without the GIL that count can read too low. There the loop keeps its
Loan alive instead, and a weak reference shows that. That slows each step of the loop, so the first
loop of a read block is spared it, and is checked at the end of the block.
"""

from __future__ import annotations

import bisect
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from sys import getrefcount
from typing import Any, Final

from rwcache._cache.store.entries import PLACE, Entry, Key, Value
from rwcache._locking import primitives
from rwcache._mypyc import mypyc_attr

COUNTS_ARE_EXACT: Final = not primitives.is_free_threaded_build()

# What a loop gives.
KEYS: Final = 0
VALUES: Final = 1
ITEMS: Final = 2


@mypyc_attr(weakrefs=True)
class Loan:
    """No change reaches these items for as long as the loan lives, or a loop that it gave."""

    __slots__ = ("__weakref__", "_items")

    def __init__(self, items: dict[Key, Value]) -> None:
        self._items: Final = items

    def as_dict(self) -> dict[Key, Value]:
        return self._items

    def loop(self, part: int, reverse: bool) -> Iterator[Any]:
        items: Any = self._items
        view = items if part == KEYS else items.values() if part == VALUES else items.items()
        loop: Iterator[Any] = reversed(view) if reverse else iter(view)
        return loop


class _WatchedLoan(Loan):
    __slots__ = ()

    def loop(self, part: int, reverse: bool) -> Iterator[Any]:
        # The chain lets go of the loan when it is finished or dropped.
        return itertools.chain(super().loop(part, reverse), self)

    def __iter__(self) -> Iterator[Any]:
        return iter(())


class SplicedLoan(Loan):
    """A dict that is in order, and entries that it lacks.

    A dict takes new keys only at its end, and building one costs several copies. So a loop gives
    each of those entries when it comes to its place.
    """

    __slots__ = ("_gaps",)

    def __init__(
        self, items: dict[Key, Value], missing: Iterable[Entry], place_of: Callable[[Key], int]
    ) -> None:
        super().__init__(items)
        self._gaps: Final[list[tuple[int, Entry]]] = []  # each with how many keys lead up to it
        keys, at, place = list(items), 0, 0
        for entry in sorted(missing, key=PLACE):
            before, most = at, min(len(keys), at + entry.place - place)  # a place has one key
            at, place = bisect.bisect(keys, entry.place, at, most, key=place_of), entry.place
            self._gaps.append((at - before, entry))

    def as_dict(self) -> dict[Key, Value]:
        return dict(self.loop(ITEMS, False))

    def loop(self, part: int, reverse: bool) -> Iterator[Any]:
        rest = super().loop(part, False)
        pieces: list[Iterable[Any]] = []
        for count, entry in self._gaps:
            item = (entry.key, entry.value)
            pieces += [itertools.islice(rest, count), [item if part == ITEMS else item[part]]]
        loop = itertools.chain(*pieces, rest)
        return reversed(list(loop)) if reverse else loop


class BlockLoop:
    """A loop that counts as running until `give_back` has shown that it is not."""

    __slots__ = ("_loans", "_receipt", "iterator")

    def __init__(self, iterator: Iterator[Any], loans: dict[object, None]) -> None:
        self.iterator: Final = iterator
        self._loans: Final = loans
        self._receipt: Final = object()
        loans[self._receipt] = None

    def give_back(self) -> None:
        """Only for the thread that made the loop, which alone reads an exact count."""
        if _iterator_references(self) == _ONLY_THE_BLOCKS:
            self._loans.pop(self._receipt, None)


class Lender:
    __slots__ = ("_loans", "items", "lent")

    def __init__(self, items: dict[Key, Value]) -> None:
        self.items = items
        self.lent = not COUNTS_ARE_EXACT  # false only if there is surely no loan
        # Not a list: its remove() can miss a weak reference while other loans are ending.
        self._loans: dict[object, None] | None = None if COUNTS_ARE_EXACT else {}

    def lend_items(self) -> Loan:
        if (loans := self._loans) is None:
            loan = Loan(self.items)
            self.lent = True
        else:
            loan = _WatchedLoan(self.items)
            loans[weakref.ref(loan, loans.pop)] = None
        return loan

    def lend_to_block(self, part: int, reverse: bool) -> BlockLoop:
        return BlockLoop(
            Loan(self.items).loop(part, reverse), {} if self._loans is None else self._loans
        )

    def reclaim(self) -> None:
        """Make a lent `items` safe to change."""
        if self._loans is None:
            if _references(self) != _ONLY_ITS_OWN:
                self.items = self.items.copy()
            self.lent = False
            return
        # This takes the dict's mutex, so that a reader sees our earlier stores or we see its loan.
        self._loans.setdefault(None, None)
        if len(self._loans) > 1:
            self.items, self._loans = self.items.copy(), {}


def _references(lender: Lender) -> int:
    return getrefcount(lender.items)


def _iterator_references(loop: BlockLoop) -> int:
    return getrefcount(loop.iterator)


def _calibrate() -> tuple[int, int]:
    lender: Lender = Lender({})
    count = _references(lender)
    loop: BlockLoop = lender.lend_to_block(KEYS, False)
    return count, _iterator_references(loop)


_COUNTS: Final = _calibrate()
_ONLY_ITS_OWN: Final = _COUNTS[0]
_ONLY_THE_BLOCKS: Final = _COUNTS[1]
