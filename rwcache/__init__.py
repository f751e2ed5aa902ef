"""A reader/writer-locked cache, and a registry of OVN agents on top of it."""

from rwcache._accelerator import install as _install
from rwcache._agents.agent import Agent, AgentType
from rwcache._agents.events import AgentEvent
from rwcache._agents.registry import AgentRegistry
from rwcache._agents.views import AgentTransaction, AgentVersion, AgentView
from rwcache._cache.blocks import CacheTransaction, CacheView
from rwcache._cache.cache import RWCache
from rwcache._cache.indexes import MultiIndex, UniqueIndex
from rwcache._cache.subscription import CacheEvent, EventKind, Subscription
from rwcache._cache.versions import CacheVersion
from rwcache._locking.lock import RWLock
from rwcache._locking.statistics import LockStatistics, LockUser
from rwcache.errors import DuplicateKeyError, LockTimeout, LockUpgradeError

__version__ = "0.2.0"

__all__ = [
    "Agent",
    "AgentEvent",
    "AgentRegistry",
    "AgentTransaction",
    "AgentType",
    "AgentVersion",
    "AgentView",
    "CacheEvent",
    "CacheTransaction",
    "CacheVersion",
    "CacheView",
    "DuplicateKeyError",
    "EventKind",
    "LockStatistics",
    "LockTimeout",
    "LockUpgradeError",
    "LockUser",
    "MultiIndex",
    "RWCache",
    "RWLock",
    "Subscription",
    "UniqueIndex",
    "accelerated",
]

accelerated: bool = _install()

# Pickles name a class by its module, and the private modules are free to move.
for _pickled in (
    Agent,
    AgentEvent,
    AgentType,
    CacheEvent,
    EventKind,
    MultiIndex,
    RWCache,
    UniqueIndex,
):
    _pickled.__module__ = __name__
