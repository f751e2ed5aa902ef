"""Which agents the chassis rows amount to, as the connection has received them."""

import threading
import time
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple
from uuid import UUID

from rwcache._agents.agent import NEVER
from rwcache._locking import fork
from rwcache.ovn._client.log import SparseLog
from rwcache.ovn._client.tables import SourceRow, Tables
from rwcache.ovn._follow.claims import Claims
from rwcache.ovn._site.agent_state import Observer
from rwcache.ovn._site.health import Health
from rwcache.ovn._site.rows import Changes, ChassisEntry, join_rows

TABLES = ("Chassis_Private", "Chassis")
_MEMORY = 7 * 86400  # for how long a chassis that has left is expected back
_MOST_DEPARTED = 10_000


class _Departure(NamedTuple):
    entry: ChassisEntry
    at: float


class Roster:
    """Only the connection's thread changes them. Any thread may use `claims` and `health`.

    Rows are known by UUID: a name can be deleted and inserted within one update.
    """

    def __init__(self, down_after: float = 0.0) -> None:
        self.nb_cfg: int | None = None
        self._down_after = down_after
        self._entries: dict[UUID, ChassisEntry] = {}
        # An id has several claims only in a damaged database.
        self._claims: Claims[str, ChassisEntry] = Claims(_rank)
        self._links: dict[UUID, tuple[UUID, ...]] = {}  # a Chassis and who refers to it
        self._departed: dict[str, _Departure] = {}  # by name, the oldest first
        self._before: Changes = {}  # kept if an update fails midway, so that the next has it all
        self._mutex = threading.Lock()
        self._log = SparseLog()
        fork.register(self._after_fork)

    def claims(self, agent_id: str) -> tuple[ChassisEntry, ...]:
        """Return the entries that have this id, the one that counts first."""
        with self._mutex:
            return self._claims.all(agent_id)

    def health(self) -> Health:
        listed: dict[str, ChassisEntry] = {}
        unlisted: dict[str, ChassisEntry] = {}
        departed: dict[str, ChassisEntry] = {}
        with self._mutex:
            for key in self._claims:
                if (entry := self._claims.first(key)) and not entry.remote:
                    (listed if entry.lists(key) else unlisted)[key] = entry
            for name, (entry, left_at) in self._departed.items():
                if not entry.remote and left_at < entry.expires_at(entry.controller):
                    departed[name] = entry
            return Health(listed, unlisted, departed, self.nb_cfg or 0, self._down_after)

    def local(self) -> list[ChassisEntry]:
        with self._mutex:
            return [entry for entry in self._entries.values() if not entry.remote]

    def refresh(
        self,
        tables: Tables,
        changed: Mapping[str, Collection[UUID]],
        reload: bool,
        nb_cfg: int | None = None,
    ) -> tuple[Changes, Changes]:
        """Read the changed rows again. Return the listed agents' entries, before and after."""
        rows, stale = tables.rows("Chassis_Private"), changed["Chassis_Private"]
        pinged = nb_cfg != self.nb_cfg
        if reload:  # in the table's order, in which its strings lie in memory, for faster scans
            stale = dict.fromkeys((*rows, *self._entries))
        elif changed["Chassis"] or pinged:
            stale = {*stale, *self._referring_to(changed["Chassis"]), *self._left_behind(nb_cfg)}
        observer = Observer(time.time(), nb_cfg, self._down_after, self.nb_cfg is not None, pinged)
        chassis, read = tables.rows("Chassis"), tables.read
        with self._mutex:
            present = []
            for uuid in stale:  # first, since a new row may take over from one that has gone
                if (row := rows.get(uuid)) is not None:
                    present.append((uuid, row))
                elif old := self._entries.get(uuid):
                    self._replace(uuid, old, None)
                    self._departed[old.controller.id] = _Departure(old, observer.now)
            for uuid, row in present:
                old = self._entries.get(uuid)
                try:
                    former = old or self._returning(read(row, "name", ""), observer.now)
                    linked = chassis.get(read(row, "chassis", None))
                    entry = join_rows(row, linked, former, observer, read)
                except Exception:
                    text = "Skipping the Chassis_Private row %s, which is unreadable"
                    self._log.warn("row", text, uuid, trace=True)
                    entry = None
                self._replace(uuid, old, entry)
            self.nb_cfg = nb_cfg
            if self._departed:
                self._forget_departures(NEVER if nb_cfg is None else observer.now - _MEMORY)
            before, self._before = self._before, {}
            return before, {key: self._listed(key) for key in before}

    def forget(self, name: str) -> None:
        """Stop expecting a chassis back, since somebody has deleted it, or its host by name."""
        with self._mutex:
            for key, (entry, _) in list(self._departed.items()):
                if name in (key, entry.host):
                    del self._departed[key]

    def _referring_to(self, chassis: Iterable[UUID]) -> list[UUID]:
        return [private for uuid in chassis for private in self._links.get(uuid, ())]

    def _left_behind(self, nb_cfg: int | None) -> Iterable[UUID]:
        """The entries with an agent for which a new nb_cfg sets a deadline."""
        if nb_cfg is not None and nb_cfg != self.nb_cfg:
            for uuid, entry in self._entries.items():
                for state in (entry.controller, *entry.python_agents, *entry.unlisted):
                    if state.deadline == NEVER and not state.keeps_up(nb_cfg):
                        yield uuid

    def _returning(self, name: str, now: float) -> ChassisEntry | None:
        """While its row was away, an agent could not answer. So that time does not count."""
        departure = self._departed.pop(name, None)
        return departure.entry.postponed(now - departure.at) if departure else None

    def _forget_departures(self, until: float) -> None:
        while self._departed:
            oldest = next(iter(self._departed))
            if self._departed[oldest].at >= until and len(self._departed) <= _MOST_DEPARTED:
                break
            del self._departed[oldest]

    def _replace(self, uuid: UUID, old: ChassisEntry | None, new: ChassisEntry | None) -> None:
        before, claims = self._before, self._claims
        if old:
            for key in old.ids:
                if key not in before:
                    before[key] = self._listed(key)
                claims.remove(key, old)
        if new:
            for key in new.ids:
                if key not in before:
                    before[key] = self._listed(key)
                claims.add(key, new)
            self._entries[uuid] = new
        elif old:
            del self._entries[uuid]
        if (old and old.chassis_row) is not (new and new.chassis_row):
            self._relink(uuid, old and old.chassis_row, new and new.chassis_row)

    def _relink(self, uuid: UUID, old: SourceRow, new: SourceRow) -> None:
        if old is not None and len(uuids := self._links.pop(old.uuid)) > 1:
            self._links[old.uuid] = tuple(other for other in uuids if other != uuid)
        if new is not None:
            self._links[new.uuid] = (*self._links.get(new.uuid, ()), uuid)

    def _listed(self, agent_id: str) -> ChassisEntry | None:
        entry = self._claims.first(agent_id)
        return None if entry and entry.unlisted and not entry.lists(agent_id) else entry

    def _after_fork(self) -> None:
        self._mutex = threading.Lock()  # the thread that may have held it is gone


def _rank(agent_id: str, entry: ChassisEntry) -> tuple[bool, bool, bool, bool, int, str]:
    """A local controller comes first, and then the agent that is likeliest to live."""
    name, counter = entry.controller.id, entry.state(agent_id).counter or 0
    is_unlisted, is_orphan = not entry.lists(agent_id), entry.chassis_row is None
    return is_unlisted, entry.remote, name != agent_id, is_orphan, -counter, name
