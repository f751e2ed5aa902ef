"""Lends the dict of values to loops, and tells a writer whether one of them still has it.

With the GIL, a loop gets the dict's own iterator, which is the fastest, and the dict's reference
count shows that it lives. Without the GIL that count can read too low. There the loop keeps its
Loan alive instead, and a weak reference shows that.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator
from sys import getrefcount
from typing import Final, TypeVar

from rwcache._cache.values import Key, Value
from rwcache._locking import primitives
from rwcache._mypyc import mypyc_attr

T = TypeVar("T")

_COUNTS_ARE_EXACT: Final = not primitives.is_free_threaded_build()


@mypyc_attr(weakrefs=True)
class Loan:
    """No change reaches `items` for as long as the loan lives, or a loop that it gave."""

    __slots__ = ("__weakref__", "items")

    def __init__(self, items: dict[Key, Value]) -> None:
        self.items: Final = items

    def loop(self, over_items: Iterator[T]) -> Iterator[T]:
        # The chain lets go of the loan when it is finished or dropped.
        return over_items if _COUNTS_ARE_EXACT else itertools.chain(over_items, self)

    def __iter__(self) -> Iterator[T]:
        return iter(())


class Lender:
    __slots__ = ("_loans", "items", "lent")

    def __init__(self, items: dict[Key, Value]) -> None:
        self.items = items
        self.lent = False  # since the last change
        # Not a list: its remove() can miss a weak reference while other loans are ending.
        self._loans: dict[weakref.ref[Loan], None] | None = None if _COUNTS_ARE_EXACT else {}

    def lend(self) -> Loan:
        loan = Loan(self.items)
        if (loans := self._loans) is not None:
            loans[weakref.ref(loan, loans.pop)] = None
        self.lent = True
        return loan

    def reclaim(self) -> None:
        """Make a lent `items` safe to change."""
        if self._loans is None:
            if _references(self) != _ONLY_ITS_OWN:
                self.items = self.items.copy()
        elif self._loans:
            self.items, self._loans = self.items.copy(), {}
        self.lent = False


def _references(lender: Lender) -> int:
    return getrefcount(lender.items)


def _calibrate() -> int:
    lender: Lender = Lender({})
    return _references(lender)


_ONLY_ITS_OWN: Final = _calibrate()
