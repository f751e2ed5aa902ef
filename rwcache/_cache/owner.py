"""For the layer that fills caches from elsewhere, and whose users may only read them."""

from __future__ import annotations

import functools
from collections.abc import Callable

from rwcache._cache.group import CacheGroup, GroupTransaction, GroupVersion, Members, members_of
from rwcache._cache.store.transaction import Transaction
from rwcache._cache.watching.subscription import close_subscriptions
from rwcache._cache.watching.watchers import watchers_of
from rwcache._locking.blocks import Entrance
from rwcache._locking.guards import Guard, check_at_each_call


class Owner:
    """From now on, anyone else who writes to the group gets a TypeError that says `read_only`.

    `check` runs before each use by anyone else, and raises in order to refuse it.
    """

    def __init__(
        self, group: CacheGroup, *, read_only: str, check: Callable[[], None] | None = None
    ) -> None:
        self._members = members_of(group)
        self._source = self._members.tables(by_owner=True)
        self._guards: dict[tuple[float | None, bool], Guard[GroupTransaction]] = {}
        for table in self._source.tables:
            table.read_only, table.check = read_only, check
        for guarded in (group, *self._members.all):
            check_at_each_call(guarded)

    @property
    def generation(self) -> int:
        return self._source.generation()

    def write(self, timeout: float | None = None, merged: bool = False) -> Guard[GroupTransaction]:
        """With `merged`, watchers are told that the commit sums up several transactions."""
        if (guard := self._guards.get((timeout, merged))) is None:
            begin = functools.partial(_begin, self._members, merged)
            guard = Guard(Entrance(self._source.lock, self._source, True, timeout, begin))
            if not timeout:  # the usual ones
                self._guards[timeout, merged] = guard
        return guard

    def version(self) -> GroupVersion:
        """The last committed state, at once."""
        return self._members.version(self._source.versions())

    def close(self, make_error: Callable[[], Exception], deadline: float) -> None:
        """There will be no more commits, so waits and new watches raise `make_error()`.

        Watches end when they have given out what they have. Subscriptions do so too, but only
        until that `time.monotonic()`.
        """
        for table in self._source.tables:
            watchers = watchers_of(table)
            watchers.ended = make_error
            for watcher in watchers.everyone():
                watcher.end()
        close_subscriptions(set(self._source.tables), deadline)


def _begin(members: Members, merged: bool, transaction: Transaction) -> object:
    transaction.merged = merged
    return members.in_block(transaction, by_owner=True)
