"""Who hears of a table's commits. A commit does not visit those who follow other keys."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Final

from rwcache._cache.store.entries import Key
from rwcache._cache.store.log import EVERY_KEY, Committed, Edit
from rwcache._cache.store.table import Table
from rwcache._cache.wakeups import Bells, asleep, ring
from rwcache._locking import fork, primitives
from rwcache._locking.blocks import IS_COMPILED
from rwcache._mypyc import mypyc_attr

LOG = logging.getLogger("rwcache.subscription")

_FRAMES_TO_TELL: Final = 6 if IS_COMPILED else 14

Keys = dict[Key, None] | None  # None for all keys


@mypyc_attr(weakrefs=True)
class Watcher:
    """Rings its bells for each commit that touches its keys. Tables refer to it only weakly."""

    def __init__(self, tables: tuple[Table, ...], keys: Keys) -> None:
        self.tables: Final = tables
        self.keys: Final = keys
        self.bells: Bells = {}

    def start(self) -> None:
        for table in self.tables:
            watchers_of(table).add(self)

    def stop(self) -> None:
        for table in self.tables:
            watchers_of(table).remove(self)

    def ending(self) -> Exception | None:
        """Why one of its tables will have no more commits."""
        for table in self.tables:
            if (make_error := watchers_of(table).ended) is not None:
                return make_error()
        return None

    def hear(self, commit: Committed) -> None:
        """Is called under the lock, and may be called again for the same commit."""
        if self.bells:
            commit.bells.update(self.bells.copy())

    def end(self) -> None:
        """One of its tables will have no more commits."""
        ring(self.bells)

    def end_in_child(self) -> bool:
        """Return whether that is a loss to report."""
        self.bells = {}
        return False


Reference = weakref.ref[Watcher]
_NOBODY: Final[dict[Reference, None]] = {}


@mypyc_attr(weakrefs=True)
class Watchers:
    """A table's listener. Only its writer changes `_by_key`, so that needs no mutex or copy.

    Those who follow all keys are filed under EVERY_KEY.
    """

    def __init__(self) -> None:
        self.ended: Callable[[], Exception] | None = None
        self._lost_in_fork = 0
        self._forget_all()
        fork.register(self._after_fork)

    def _forget_all(self) -> None:
        self._by_key: dict[Key, dict[Reference, None]] = {}
        self._keys_of: dict[Reference, list[Key]] = {}  # those that are in `_by_key`
        self._arrived: set[Reference] = set()  # for the writer to put there
        self._gone: list[Reference] = []  # and to take out

    def add(self, watcher: Watcher) -> None:
        self._arrived.add(weakref.ref(watcher, self._arrived.discard))

    def remove(self, watcher: Watcher) -> None:
        reference = weakref.ref(watcher)  # equal to any other, while the watcher lives
        self._arrived.discard(reference)
        if reference in self._keys_of:
            self._gone.append(reference)

    def everyone(self) -> list[Watcher]:
        return _alive(self._arrived.copy().union(self._keys_of.copy()) - set(self._gone))

    def prepare(self, edit: Edit) -> None:
        """One who is asleep would not notice a commit whose writer had no stack left to tell it."""
        is_first = edit.table.revision.serial != edit.serial
        if is_first and (self._keys_of or self._arrived) and asleep:
            primitives.need_frames(_FRAMES_TO_TELL * (2 if primitives.is_patched() else 1))

    def committed(self, table: Table, commit: Committed, garbage: list[object]) -> None:
        if self._arrived or self._gone:
            self._update_keys(garbage)
        for reference in self._concerned(table, commit):
            if (watcher := reference()) is not None:
                garbage.append(watcher)  # its owner may be dropping it, with the values that it has
                watcher.hear(commit)
        if lost := self._lost_in_fork:
            self._lost_in_fork = 0
            LOG.warning("A cache is being written whose %d subscribers a fork has closed", lost)

    def _concerned(self, table: Table, commit: Committed) -> dict[Reference, Any]:
        of_all_keys = self._by_key.get(EVERY_KEY, _NOBODY)
        if len(self._by_key) == (1 if of_all_keys else 0):  # nobody follows single keys
            return of_all_keys
        found, edit = of_all_keys.copy(), commit.last
        while edit is not None:
            if edit.table is table and edit.contents is not None:
                if edit.key is EVERY_KEY:
                    return self._keys_of
                if (references := self._by_key.get(edit.key)) is not None:
                    found |= references
            edit = edit.back()
        return found

    def _update_keys(self, garbage: list[object]) -> None:
        """Safe to repeat."""
        while self._gone:
            gone = self._gone[0]
            for key in self._keys_of.get(gone, ()):
                references = self._by_key.get(key, {})
                references.pop(gone, None)
                if not references:
                    self._by_key.pop(key, None)
            garbage.append(self._keys_of.pop(gone, None))
            del self._gone[0]
        for watcher in _alive(self._arrived.copy()):
            garbage.append(watcher)
            reference = weakref.ref(watcher, self._gone.append)
            keys = [EVERY_KEY] if watcher.keys is None else list(watcher.keys)
            self._keys_of[reference] = keys
            for key in keys:
                self._by_key.setdefault(key, {})[reference] = None
            self._arrived.discard(reference)

    def _after_fork(self) -> None:
        # A loop takes no mutex, which a thread that is gone may have had.
        for watcher in _alive([*iter(self._arrived), *self._keys_of]):
            self._lost_in_fork += watcher.end_in_child()
        self._forget_all()


def watchers_of(table: Table) -> Watchers:
    return table.listener(Watchers)


def check_keys(keys: Iterable[Key] | None) -> Keys:
    if isinstance(keys, (str, bytes)):
        raise TypeError(f"keys must be a collection of keys: for one key, pass [{keys!r}]")
    return None if keys is None else dict.fromkeys(keys)


def _alive(references: Iterable[Reference]) -> list[Watcher]:
    return [watcher for reference in references if (watcher := reference()) is not None]
