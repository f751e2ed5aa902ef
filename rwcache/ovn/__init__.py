"""Keeps an AgentRegistry equal to an OVN Southbound database."""

import warnings

with warnings.catch_warnings():
    # python-ovs imports eventlet if it is installed, and eventlet warns of its own retirement.
    warnings.simplefilter("ignore")
    import ovs.poller  # noqa: F401

from rwcache.ovn._feed import Status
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
    "OperationError",
    "OvnError",
    "PingResult",
    "SchemaError",
    "Site",
    "Status",
    "TlsError",
    "UnreachableError",
    "WrongDatabaseError",
    "attach",
    "connect",
]
