"""A reader/writer-locked cache, and a registry of OVN agents on top of it."""

from rwcache import _pickling
from rwcache._agents.agent import Agent, AgentType
from rwcache._agents.events import AgentEvent
from rwcache._agents.registry import AgentRegistry
from rwcache._agents.views import AgentTransaction, AgentVersion, AgentView
from rwcache._cache.cache import RWCache
from rwcache._cache.group import (
    CacheGroup,
    GroupCommit,
    GroupTransaction,
    GroupVersion,
    GroupView,
    GroupWatch,
)
from rwcache._cache.indexes import ByKey, Indexes, MultiIndex, SortedIndex, UniqueIndex
from rwcache._cache.views import CacheTransaction, CacheVersion, CacheView
from rwcache._cache.watching.events import CacheEvent, Commit, EventKind
from rwcache._cache.watching.subscription import Subscription
from rwcache._cache.watching.watch import Watch
from rwcache._locking.blocks import IS_COMPILED as _IS_COMPILED
from rwcache._locking.lock import RWLock
from rwcache._locking.statistics import LockStatistics, LockUser
from rwcache.errors import DuplicateKeyError, LockTimeout, LockUpgradeError

__version__ = "3.0.0"

__all__ = [
    "Agent",
    "AgentEvent",
    "AgentRegistry",
    "AgentTransaction",
    "AgentType",
    "AgentVersion",
    "AgentView",
    "ByKey",
    "CacheEvent",
    "CacheGroup",
    "CacheTransaction",
    "CacheVersion",
    "CacheView",
    "Commit",
    "DuplicateKeyError",
    "EventKind",
    "GroupCommit",
    "GroupTransaction",
    "GroupVersion",
    "GroupView",
    "GroupWatch",
    "Indexes",
    "LockStatistics",
    "LockTimeout",
    "LockUpgradeError",
    "LockUser",
    "MultiIndex",
    "RWCache",
    "RWLock",
    "SortedIndex",
    "Subscription",
    "UniqueIndex",
    "Watch",
    "accelerated",
]

accelerated: bool = _IS_COMPILED

_restore = _pickling.restore
_pickling.name_publicly(Agent, AgentEvent, AgentType, CacheEvent, Commit, EventKind)
_pickling.name_publicly(ByKey, MultiIndex, RWCache, SortedIndex, UniqueIndex)
