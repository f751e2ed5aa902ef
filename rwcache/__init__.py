"""A reader/writer-locked cache, and a registry of OVN agents on top of it."""

from rwcache._agents.agent import Agent, AgentType
from rwcache._agents.registry import AgentRegistry, AgentTransaction, AgentView
from rwcache._agents.subscription import AgentEvent, EventKind, Subscription
from rwcache._cache.blocks import CacheTransaction, CacheView
from rwcache._cache.cache import RWCache
from rwcache._cache.indexes import MultiIndex
from rwcache._locking.lock import RWLock
from rwcache._locking.statistics import LockStatistics, LockUser
from rwcache.errors import LockTimeout, LockUpgradeError

__version__ = "0.1.0"

__all__ = [
    "Agent",
    "AgentEvent",
    "AgentRegistry",
    "AgentTransaction",
    "AgentType",
    "AgentView",
    "CacheTransaction",
    "CacheView",
    "EventKind",
    "LockStatistics",
    "LockTimeout",
    "LockUpgradeError",
    "LockUser",
    "MultiIndex",
    "RWCache",
    "RWLock",
    "Subscription",
]

# Pickles name a class by its module, and the private modules are free to move.
for _pickled in (Agent, AgentEvent, AgentType, EventKind, MultiIndex, RWCache):
    _pickled.__module__ = __name__
