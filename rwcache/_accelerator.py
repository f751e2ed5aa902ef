"""Puts the C twins of `_speedups.c` in place of their Python originals, if they were built."""

import os
import sys
import threading

from rwcache._agents.registry import AgentRegistry
from rwcache._agents.views import AgentView
from rwcache._cache.blocks import CacheView
from rwcache._cache.cache import RWCache
from rwcache._cache.indexes import Index, Indexes
from rwcache._cache.store import Store
from rwcache._cache.table import PLACES, Table
from rwcache._locking import guards
from rwcache._locking.gil import Courtesy
from rwcache._locking.guards import ExitLookup, Guard, Guarded
from rwcache._locking.holds import Hold, Seat, current_task
from rwcache._locking.raw import RawLock
from rwcache._locking.statistics import Meter
from rwcache._locking.waiting import Waiters


def install() -> bool:
    if os.environ.get("RWCACHE_PURE_PYTHON", "") not in ("", "0"):
        return False
    try:
        from rwcache._speedups import install
    except ImportError:
        return False
    locking = (Courtesy, ExitLookup, Guard, Guarded, Hold, Meter, RawLock, Seat, Waiters)
    above = (CacheView, Index, Indexes, RWCache, Store, Table, AgentRegistry, AgentView)
    given: dict[str, object] = {kind.__name__: kind for kind in (*locking, *above)}
    given.update(PLACES=PLACES, current_task=current_task, guards=guards)
    given.update(modules=sys.modules, threading=threading)
    return install(given)
