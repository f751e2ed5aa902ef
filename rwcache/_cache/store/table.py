"""One table: its contents, what its last commit left, and who listens to it."""

from __future__ import annotations

import _thread
import functools
import weakref
from collections.abc import Callable
from typing import Any, Final, TypeVar

from rwcache._cache.store.contents import Contents
from rwcache._cache.store.entries import Key, Value
from rwcache._locking import primitives
from rwcache._locking.atomic import exclusively

L = TypeVar("L")


class Revision:
    """What one commit left of a table."""

    __slots__ = (
        "change_count",
        "contents",
        "generation",
        "orders",
        "previous",
        "serial",
        "size",
        "told_with",
        "version",
    )

    def __init__(self, contents: Contents, serial: int, previous: Revision | None) -> None:
        self.contents: Final = contents
        self.serial: Final = serial  # counts the commits of the lock
        self.generation: int = 0 if previous is None else previous.generation + 1  # of the table
        self.size: Final = len(contents.items)
        self.change_count: Final = contents.change_count
        self.orders: Final = contents.orders
        self.previous = previous  # until the commit has been made and told
        self.told_with: object = None  # the `Committed` that its listeners have, until then
        self.version: weakref.ref[Any] | None = None  # shared by all who ask for one


class Table:
    __slots__ = ("_by_class", "check", "contents", "listeners", "read_only", "revision")

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.revision = Revision(contents, 0, None)  # during a commit, it may not stand yet
        self.listeners: Final[list[Any]] = []  # see `log.Listener`
        self._by_class: Final[dict[object, Any]] = {}
        self.check: Callable[[], None] | None = None  # raises while the table must not be used
        self.read_only: str | None = None  # why only its owner may write

    def check_usable(self) -> None:
        if (check := self.check) is not None:
            check()

    def fill_on_first_use(self, items: dict[Key, Value]) -> None:
        """For a new table that is empty."""
        self.check = functools.partial(self._fill, items, primitives.new_mutex())

    def _fill(self, items: dict[Key, Value], mutex: _thread.RLock) -> None:
        contents = Contents(items.copy(), self.contents.functions)
        contents.check_all_unique()
        exclusively(mutex, self._adopt, contents)

    def _adopt(self, contents: Contents) -> None:
        if self.check is not None:  # or else another thread was quicker
            self.contents, self.revision = contents, Revision(contents, 0, None)
            self.check = None

    def listener(self, kind: Callable[[], L]) -> L:
        """Return the listener of that class, which is made when it is first needed."""
        if kind not in self._by_class:
            new = kind()
            self.listeners.append(new)  # first; if another thread wins, this one stays idle
            self._by_class.setdefault(kind, new)
        listener: L = self._by_class[kind]
        return listener
