"""All that we use of python-ovs's private API, because its public one lacks these things.

On our own connections python-ovs runs the protocol and reconnects, and we replace:
- its sockets, which share one set of TLS files and resolve no host names without libunbound;
- its select(), which fails on descriptors above 1,023;
- its JSON parser and its rows, which cost several times what our plain values do;
- its schema, which it keeps for good although the server's can change;
- its verdict on a cluster member, which gives no reason and never accepts a restored cluster;
- its conditions, with which it spins during an outage and can resume from the wrong transaction.

On an application's connection we only add hooks. There, `notify` marks no end of an update, and no
public member says whether the tables are current, gives a column without converting it, or sends
a request of ours.
"""

from ovs.db import idl
from ovs.stream import Stream

from rwcache.ovn._client.python_ovs.own import OwnIdl
from rwcache.ovn._client.python_ovs.session import monitored
from rwcache.ovn._client.python_ovs.tap import Tap
from rwcache.ovn._client.remotes import TlsFiles
from rwcache.ovn._client.tables import Tables

__all__ = ["OwnIdl", "monitored", "process_tls_files", "tables_of_idl"]


def tables_of_idl(any_idl: idl.Idl) -> Tables:
    if isinstance(any_idl, OwnIdl):
        return any_idl
    tap: Tap = vars(any_idl).get("rwcache_tap") or Tap(any_idl).install()
    return tap


def process_tls_files() -> TlsFiles:
    """Those of an application's connections. python-ovs has only setters for them."""
    return TlsFiles(
        Stream._SSL_private_key_file, Stream._SSL_certificate_file, Stream._SSL_ca_cert_file
    )
