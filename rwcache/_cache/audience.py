"""Who hears of a cache's commits: the backlogs of its watches, and the bells of its waiters."""

from __future__ import annotations

import functools
import logging
import weakref

from rwcache._cache.backlog import Backlog
from rwcache._cache.journal import Journal, Revision
from rwcache._cache.wakeups import Bells, ring
from rwcache._locking import fork
from rwcache._mypyc import mypyc_attr

LOG = logging.getLogger("rwcache.subscription")


@mypyc_attr(weakrefs=True)
class Audience:
    __slots__ = ("__weakref__", "_lost_in_fork", "backlogs", "bells", "is_used")

    def __init__(self) -> None:
        # Each with its watch or subscription. Once that is dropped, it costs the writer nothing.
        self.backlogs: dict[Backlog, weakref.ref[object]] = {}
        self.bells: Bells = {}
        self.is_used = False
        self._lost_in_fork = 0

    def add(self, backlog: Backlog, owner: object) -> None:
        self._use()
        self.backlogs[backlog] = weakref.ref(owner, functools.partial(self.backlogs.pop, backlog))

    def commit_bells(self) -> Bells:
        self._use()
        return self.bells

    def _use(self) -> None:
        if not self.is_used:
            fork.register(self._after_fork)
            self.is_used = True

    def tell(self, journal: Journal, previous: Revision) -> None:
        """Follows a commit, under the lock. It is safe to repeat."""
        if self.backlogs:
            changes = journal.changes_since(previous)
            for backlog in list(self.backlogs):
                backlog.put(journal.revision.generation, changes)
        if self.bells:
            ring(self.bells)
        if lost := self._lost_in_fork:
            self._lost_in_fork = 0
            LOG.warning("A cache is being written whose %d subscribers a fork has closed", lost)

    def _after_fork(self) -> None:
        backlogs, self.backlogs, self.bells = self.backlogs, {}, {}
        for backlog in iter(backlogs):
            backlog.after_fork()
            self._lost_in_fork += 1
