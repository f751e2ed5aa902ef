"""Neutron's real IDLs, events and AgentCache on given databases, without the rest of Neutron."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from neutron.conf.agent.database import agents_db
from neutron.conf.plugins.ml2.drivers.ovn import ovn_conf
from neutron.plugins.ml2.drivers.ovn.agent import neutron_agent
from neutron.plugins.ml2.drivers.ovn.mech_driver.ovsdb import impl_idl_ovn, ovsdb_monitor
from oslo_config import cfg
from ovsdbapp.backend.ovs_idl import connection, idlutils

_TIMEOUT = 300


class Driver:
    """The part of the mechanism driver that the cache and its events use."""

    node_uuid = "this worker"
    hash_ring_group = "mechanism_driver"
    nb_ovn: Any
    sb_ovn: Any

    def __init__(self) -> None:
        self._post_fork_event = threading.Event()
        self.cache = neutron_agent.AgentCache(self)

    def wait_for_events(self) -> None:
        with self.sb_ovn.ovsdb_connection.lock:  # the update under way has queued its events
            pass
        self.sb_ovn.idl.notify_handler.notifications.join()


class _HashRing:
    """Gives every row to another worker. Agent events run in all workers regardless."""

    def get_node(self, key: str) -> tuple[str, None]:
        return "another worker", None


@contextlib.contextmanager
def worker(sb: str, nb: str, *, api: bool = True) -> Iterator[Driver]:
    """Start up in Neutron's order: the cache first, and then the connections.

    Without `api`, the Southbound IDL is that of the RPC and maintenance workers.
    """
    cfg.CONF([], default_config_files=[], default_config_dirs=[])
    ovn_conf.register_opts()
    agents_db.register_db_agents_opts()
    driver = Driver()
    north = ovsdb_monitor.BaseOvnIdl.from_server(
        nb, idlutils.get_schema_helper(nb, "OVN_Northbound")
    )
    helper = idlutils.get_schema_helper(sb, "OVN_Southbound")
    if api:
        south = ovsdb_monitor.OvnSbIdl.from_server(sb, helper, driver)
        south._hash_ring = _HashRing()
    else:
        south = ovsdb_monitor.BaseOvnSbIdl.from_server(sb, helper)
    links = [connection.Connection(idl, _TIMEOUT) for idl in (north, south)]
    try:
        driver.nb_ovn = impl_idl_ovn.OvsdbNbOvnIdl(links[0])
        driver.sb_ovn = impl_idl_ovn.OvsdbSbOvnIdl(links[1])
        driver._post_fork_event.set()
        if api:
            driver.wait_for_events()
        yield driver
    finally:
        for link in links:
            link.stop(_TIMEOUT)
            if hasattr(link.idl, "notify_handler"):  # in Neutron 26, not every IDL has one
                link.idl.notify_handler.shutdown()
