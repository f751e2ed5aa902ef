"""Which chassis have surely been down for long, and removing one only while that still holds."""

import collections
import time
from collections.abc import Iterator
from typing import NamedTuple

from rwcache._agents.liveness import behind, following, keeps_up
from rwcache.ovn._admin.admin import Admin
from rwcache.ovn._admin.deleting import RemoveChassis
from rwcache.ovn._admin.impact import Impact
from rwcache.ovn._site.health import FEW_PINGS, Health
from rwcache.ovn._site.rows import PYTHON_AGENTS, ChassisEntry


class Kept(NamedTuple):
    """An agent that is silent or down, and why it stays."""

    agent_id: str
    reason: str
    forcible: bool = False


class Candidate(NamedTuple):
    entry: ChassisEntry
    impact: Impact


class Pruner:
    """With `force`, a chassis may be in use, and may have missed only the last two pings."""

    def __init__(self, admin: Admin, down_for: float, *, force: bool) -> None:
        self._admin = admin
        self._down_for = down_for
        self._force = force

    def choose(
        self, health: Health, *, after_next_ping: bool
    ) -> tuple[list[Candidate], list[Kept]]:
        """An agent that is only down for too short a time is in neither list."""
        nb_cfg = following(health.nb_cfg) if after_next_ping else health.nb_cfg
        tangled = self._tangled()
        doomed, kept = [], []
        for key, entry in sorted(health.entries.items(), key=lambda item: (item[1].host, item[0])):
            if key != entry.controller.id:
                if not health.is_alive(key) and health.is_alive(entry.controller.id):
                    reason = "it has no heartbeat of its own, and its controller is alive"
                    kept.append(Kept(key, reason))
            elif self._is_suspect(entry, health):
                if objection := self._objection(entry, health.nb_cfg, nb_cfg, key in tangled):
                    kept.append(objection)
                else:
                    doomed.append(entry)
        if not doomed:
            return [], kept
        candidates = []
        judgment = self._admin.look({entry.controller.id for entry in doomed}).judgment
        for entry in doomed:
            name = entry.controller.id
            if (reason := judgment.why_in_use(name)) and not self._force:
                kept.append(Kept(name, reason, forcible=True))
            else:
                candidates.append(Candidate(entry, judgment.impact_of(name)))
        return candidates, kept

    def removal(self, candidate: Candidate) -> RemoveChassis | None:
        """Look at it again, and return the command that removes it, or None if it must stay."""
        entry, health = candidate.entry, self._admin.health()
        # The rows can stay the same and the agent come up, if nb_cfg falls back to its counter.
        if health.is_alive(entry.controller.id):
            return None
        reason, guard = ("", []) if self._force else self._admin.use_of(entry.controller.id)
        return None if reason else RemoveChassis(entry, guard)

    def _is_suspect(self, entry: ChassisEntry, health: Health) -> bool:
        """Whether it is down or silent, and has been for long enough or for an unknown time."""
        controller = entry.controller
        is_alive = health.is_alive(controller.id)
        if controller.heard_at is None:
            return not is_alive
        if is_alive and controller.missed(health.nb_cfg) == 0:
            return False
        return time.time() - (controller.heard_at + health.down_after) >= self._down_for

    def _objection(self, entry: ChassisEntry, last: int, nb_cfg: int, tangled: bool) -> Kept | None:
        controller = entry.controller
        name, missed = controller.id, controller.missed(nb_cfg)
        if controller.heard_at is None:
            flaw = "it has no heartbeat" if controller.heartbeat is None else "its clock is ahead"
            return Kept(name, f"{flaw}, so its age is unknown")
        if tangled:
            return Kept(name, "its rows are mixed up with another chassis's, or are not linked")
        if controller.keeps_up(nb_cfg):
            return Kept(name, "it has not missed two pings, but another ping may change that")
        if reason := next(_signs_of_life(entry, nb_cfg), ""):
            return Kept(name, reason)
        if missed is not None and missed <= FEW_PINGS and not self._force:
            # If nobody had pinged for long, its heartbeat is old even if it has only just stopped.
            silent = controller.missed(last)
            pings = "ping" if silent == 1 else f"{silent} pings"
            reason = f"it has missed only the last {pings}, so it may just be rebooting"
            return Kept(name, reason, forcible=True)
        return None

    def _tangled(self) -> set[str]:
        """The names whose two rows are not simply linked, or that share an id with another."""
        values = self._admin.southbound.values
        privates = values("Chassis_Private", name="", chassis=None, external_ids={}).values()
        uuids = {name: uuid for uuid, (name,) in values("Chassis", name="").items()}
        keys = {
            name: {name, chassis, *(ids.get(k.id) for k in PYTHON_AGENTS.values())} - {None, ""}
            for name, chassis, ids in privates
        }
        uses = collections.Counter(key for each in keys.values() for key in each)
        return {
            name
            for name, chassis, _ in privates
            if chassis != uuids.get(name) or any(uses[key] > 1 for key in keys[name])
        }


def _signs_of_life(entry: ChassisEntry, nb_cfg: int) -> Iterator[str]:
    """A Python agent counts as down along with its controller, even while its host is running."""
    stopped_at = entry.controller.counter or 0
    for agent in (*entry.python_agents, *entry.unlisted):
        agent_id, counter = agent.id, agent.counter
        if counter is None:
            yield f"the counter of its agent {agent_id} is unreadable"
        elif keeps_up(counter, nb_cfg):
            yield f"its agent {agent_id} still answers pings"
        # A counter above nb_cfg dates from before the Northbound database was rebuilt.
        elif behind(stopped_at, counter) > 1 or counter <= nb_cfg < stopped_at:
            yield f"its agent {agent_id} outlived the controller, and its age is unknown"
