"""A site's agents as records, with what SB_Global tells about them."""

import math
import statistics
import time
from collections.abc import Collection, Mapping
from uuid import UUID

from rwcache._agents.agent import Agent
from rwcache.ovn._client.tables import Tables
from rwcache.ovn._follow.updates import Update
from rwcache.ovn._site.roster import TABLES, Roster

ANSWERS_OPTION = "enable_chassis_nb_cfg_update"
DELETE_AGENT = "delete_agent"  # the key of SB_Global that announces a deletion


class AgentSource:
    """`read` runs on the connection's thread. The rest is for any thread.

    It tells what has been received, which can be ahead of what the registry shows.
    """

    table_names = (*TABLES, "SB_Global")

    def __init__(self, down_after: float) -> None:
        self.down_after = down_after
        self.roster = Roster(down_after)
        self.answers_off = False
        self._pinged_at: float | None = None  # by the monotonic clock
        self.has_seen_a_ping = False  # or else that time is an estimate

    def read(
        self, tables: Tables, changed: Mapping[str, Collection[UUID]], reload: bool
    ) -> Update[Agent]:
        """Return the agents that have changed, or after a reload all of them."""
        nb_cfg = last = self.roster.nb_cfg
        deleted = None
        if reload or changed["SB_Global"]:
            nb_cfg, deleted = self._read_global(tables)
            if last not in (None, nb_cfg):
                self._pinged_at, self.has_seen_a_ping = time.monotonic(), True
        before, after = self.roster.refresh(tables, changed, reload, nb_cfg)
        if deleted:
            self.roster.forget(deleted)
        if self._pinged_at is None:
            age = self.ping_age()
            self._pinged_at = time.monotonic() - (0 if age == math.inf else age)

        # A remote chassis is not ours to judge: ovn-northd does not wait for it either.
        changes: dict[str, Agent | None] = {}
        new = set()
        for key, entry in after.items():
            old = before[key]
            if entry is None or entry.remote:
                if old is not None and not old.remote:
                    changes[key] = None
            elif old is None or old.remote:
                changes[key] = entry.agent(entry.state(key))
                new.add(key)
            elif reload or entry.differs(old, key):
                changes[key] = entry.agent(entry.state(key))
        return Update(changes, new)

    def unpinged_for(self) -> float | None:
        """Return the seconds since the last ping, or if nothing tells, since the first load."""
        return None if self._pinged_at is None else time.monotonic() - self._pinged_at

    def ping_age(self) -> float:
        """Return how long ago the last ping arrived, or infinity if nothing tells.

        If we did not see it arrive, the controllers did: they answer at once.
        """
        if self.has_seen_a_ping:
            return self.unpinged_for() or 0.0
        controllers = (entry.controller for entry in self.roster.local())
        answers = [
            c.heard_at for c in controllers if c.counter == self.roster.nb_cfg and c.heard_at
        ]
        return max(time.time() - statistics.median(answers), 0) if answers else math.inf

    def _read_global(self, tables: Tables) -> tuple[int, str | None]:
        """Return nb_cfg, and the id of the agent whose deletion is being announced."""
        row = next(iter(tables.rows("SB_Global").values()), None)
        options = {} if row is None else tables.read(row, "options", {})
        self.answers_off = options.get(ANSWERS_OPTION, "").lower() == "false"
        if row is None:
            return 0, None
        return tables.read(row, "nb_cfg", 0), tables.read(row, "external_ids", {}).get(DELETE_AGENT)
