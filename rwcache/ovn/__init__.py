"""Keeps an AgentRegistry equal to an OVN Southbound database, or caches to any OVSDB tables."""

import warnings

with warnings.catch_warnings():
    # python-ovs imports eventlet if it is installed, and eventlet warns of its own retirement.
    warnings.simplefilter("ignore")
    import ovs.poller  # noqa: F401

from rwcache.ovn._client.values import Row
from rwcache.ovn._follower import Status
from rwcache.ovn._mirror import Mirror, Table, mirror
from rwcache.ovn._site import PingResult, Site, attach, connect
from rwcache.ovn.errors import (
    BadRemoteError,
    ForkedError,
    OperationError,
    OvnError,
    SchemaError,
    TlsError,
    UnreachableError,
    WrongDatabaseError,
)

__all__ = [
    "BadRemoteError",
    "ForkedError",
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
