"""Keeps an AgentRegistry equal to an OVN Southbound database, or caches to any OVSDB tables."""

import sys
import warnings

with warnings.catch_warnings():
    # python-ovs imports eventlet if it is installed, and eventlet warns of its own retirement.
    warnings.simplefilter("ignore")
    import ovs.poller  # noqa: F401

from rwcache.ovn import _site
from rwcache.ovn._client.values import Row
from rwcache.ovn._connect import PingResult, Site, attach, connect
from rwcache.ovn._follow.status import Status
from rwcache.ovn._mirror.indexes import restore_index as _restore_index  # noqa: F401
from rwcache.ovn._mirror.mirror import Mirror, mirror
from rwcache.ovn._mirror.table import Table
from rwcache.ovn.errors import (
    BadRemoteError,
    ClosedError,
    ForkedError,
    InUseError,
    OperationError,
    OvnError,
    SchemaError,
    TlsError,
    UnreachableError,
    WrongDatabaseError,
)

__all__ = [
    "BadRemoteError",
    "ClosedError",
    "ForkedError",
    "InUseError",
    "Mirror",
    "OperationError",
    "OvnError",
    "PingResult",
    "Row",
    "SchemaError",
    "Site",
    "Status",
    "Table",
    "TlsError",
    "UnreachableError",
    "WrongDatabaseError",
    "attach",
    "connect",
    "mirror",
]

# A pickle names a class by its module. With this one, the private modules are free to move.
PingResult.__module__ = Row.__module__ = Status.__module__ = __name__
# These are the names in the pickles of releases up to 1.0.
sys.modules[f"{__name__}._feed"] = sys.modules[f"{__name__}._follower"] = sys.modules[__name__]
vars(_site)["PingResult"] = PingResult
