"""Where the drop-in's answers come from: the mechanism driver's two connections."""

import os
import time
import weakref
from collections.abc import Callable
from typing import Any

from neutron.plugins.ml2.drivers.ovn.agent import neutron_agent

from rwcache.neutron import _internals
from rwcache.neutron._check import CONTROLLERS, LOG
from rwcache.neutron._feed import Feed
from rwcache.neutron._records import Record, Records, agent_down_time
from rwcache.ovn._client.link import connection_of

_FEED_PATIENCE = 10.0


class RecordSource:
    """Follows the driver's Southbound IDL as soon as the driver has one.

    Until then, and in tools that never get that far, the records are made from the rows that
    Neutron hands to `update`. After that, its events only wait for the records to catch up.
    """

    def __init__(self, driver: Any) -> None:
        self.driver = driver
        self.records = Records()
        self._connection: object = None
        self._feed: Feed | None = None
        self._load_deadline = 0.0
        self._stop_feed: Callable[[], object] = lambda: None
        # The Northbound API, its IDL's change number, and nb_cfg and agent_down_time as of then.
        self._last_read: tuple[object, int | None, int, float] = (None, None, 0, 0.0)

    def loaded(self) -> Records:
        """Return the records, once they hold the whole database."""
        if _internals.has_connected(self.driver):
            connection = connection_of(getattr(self.driver, "sb_ovn", None))
            if connection is not self._connection and connection and connection.is_running:
                self._follow(connection)
        if self.records.loading and self._feed is not None:
            self._feed.wait_for_load(self._load_deadline - time.monotonic())
        return self.records

    def caught_up(self) -> Records:
        """Return the records, once they show all that the IDL has received."""
        records = self.loaded()
        if self._feed is not None:
            self._feed.wait_for_backlog(_FEED_PATIENCE)
        return records

    def update(self, agent_type: str, row: Any, clear_down: bool) -> Record:
        kind = neutron_agent.NeutronAgent.types[agent_type]
        records = self.caught_up()
        if self._feed is not None:
            agent_id = kind.id_from_chassis_private(row)
            if known := records.get(agent_id):
                return known
            if (claims := self._feed.roster.claims(agent_id)) and claims[0].lists(agent_id):
                return records.restore(agent_id, claims[0])
        python_agent = agent_type not in CONTROLLERS
        return records.take_row(row, python_agent=python_agent, clear_down=clear_down)

    def is_alive(self, record: Record) -> bool:
        if time.time() < record.heard_until:
            return True
        if record.down:
            return False
        # Neutron runs a command for each read of nb_cfg, so read it only after an update.
        api = self.driver.nb_ovn
        change = getattr(getattr(api, "idl", None), "change_seqno", None)
        last_api, last_change, nb_cfg, down_after = self._last_read
        if not isinstance(change, int) or api is not last_api or change != last_change:
            nb_cfg, down_after = api.nb_global.nb_cfg, agent_down_time()
            self._last_read = (api, change, nb_cfg, down_after)
        return record.is_alive(nb_cfg, down_after)

    def _follow(self, connection: Any) -> None:
        with connection.lock:
            if connection is self._connection:
                return
            self._stop_feed()
            # Deletes are announced in SB_Global, which RPC and maintenance workers don't monitor.
            # They would list a removed agent for ever, so there it goes with its rows.
            self.records.expect_feed(keep_removed="SB_Global" in connection.idl.tables)
            self._load_deadline = time.monotonic() + 2 * _FEED_PATIENCE
            try:
                self._feed = Feed(connection, self.records.apply)
                self._stop_feed = weakref.finalize(self, _stop, self._feed, os.getpid())
            except Exception:
                LOG.exception("rwcache cannot follow the IDL, and relies on Neutron's events")
                self._feed = None
                self.records.expect_no_feed()
            self._connection = connection


def _stop(feed: Feed, pid: int) -> None:
    if os.getpid() == pid:  # a forked child has none of the feed's threads
        feed.close()
