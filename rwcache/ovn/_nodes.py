"""Which agents the chassis rows amount to. Runs on the connection's thread, between updates."""

import math
import statistics
import time
from collections.abc import Collection, Iterable
from typing import TypeVar
from uuid import UUID

from rwcache._agents.liveness import is_jump
from rwcache.ovn._client.log import SparseLog
from rwcache.ovn._client.tables import Tables
from rwcache.ovn._members import Sighting
from rwcache.ovn._rows import Changes, Node, join_rows

K = TypeVar("K")
T = TypeVar("T")


class Nodes:
    """Rows are known by UUID: a name can be deleted and inserted within one update."""

    def __init__(self) -> None:
        self.nb_cfg: int | None = None
        self._arrived_at: float | None = None  # when we saw nb_cfg move, by the monotonic clock
        self._nodes: dict[UUID, Node] = {}
        self._claims: dict[str, tuple[Node, ...]] = {}  # several only in a damaged database
        self._links: dict[UUID, tuple[UUID, ...]] = {}  # a Chassis and who refers to it
        self._log = SparseLog()

    def claims(self, agent_id: str) -> tuple[Node, ...]:
        """Return the nodes that have this id, the one that is listed first."""
        return self._claims.get(agent_id, ())

    def local(self) -> list[Node]:
        """For any thread. It may lack the nodes that are being read again at this moment."""
        return [node for node in self._nodes.copy().values() if not node.remote]

    def ping_age(self) -> float:
        """Return how long ago the last ping arrived, or infinity if nothing tells.

        If we did not see it arrive, the controllers did: they answer at once.
        """
        if self._arrived_at is not None:
            return time.monotonic() - self._arrived_at
        controllers = (node.controller for node in self.local())
        answers = [c.heard_at for c in controllers if c.counter == self.nb_cfg and c.heard_at]
        return time.time() - statistics.median(answers) if answers else math.inf

    def everything(self, tables: Tables) -> Collection[UUID]:
        """In the table's order, in which its strings lie in memory: that makes a scan faster."""
        return dict.fromkeys((*tables.rows("Chassis_Private"), *self._nodes))

    def referring_to(self, chassis: Iterable[UUID]) -> list[UUID]:
        return [private for uuid in chassis for private in self._links.get(uuid, ())]

    def refresh(
        self, tables: Tables, stale: Collection[UUID], nb_cfg: int | None
    ) -> tuple[Changes, set[str]]:
        """Read the stale rows again. Return the changes, and which ids among them are new."""
        jumped_from, now = None, time.time()
        seen = Sighting(nb_cfg, watched=self.nb_cfg is not None)
        if nb_cfg is not None and self.nb_cfg is not None and nb_cfg != self.nb_cfg:
            stale = dict.fromkeys((*stale, *self._affected(self.nb_cfg, nb_cfg)))
            self._arrived_at = time.monotonic()
            jumped_from = self.nb_cfg if is_jump(self.nb_cfg, nb_cfg) else None
        existed: dict[str, bool] = {}
        before: dict[str, Node] = {}
        for uuid in stale:
            if old := self._nodes.pop(uuid, None):
                self._withdraw(old, existed)
                name = old.controller.id
                before[name] = old if jumped_from is None else old.asked(jumped_from, now)
        rows, chassis, read = tables.rows("Chassis_Private"), tables.rows("Chassis"), tables.read
        for uuid in stale:
            if (row := rows.get(uuid)) is None:
                continue
            try:
                former = before.get(read(row, "name", ""))
                node = join_rows(row, chassis.get(read(row, "chassis", None)), former, seen, read)
            except Exception:
                text = "Skipping the Chassis_Private row %s, which is unreadable"
                self._log.warn("row", text, uuid, trace=True)
            else:
                self._nodes[uuid] = node
                self._enter(node, existed)
        self.nb_cfg = nb_cfg
        changes: Changes = {key: next(iter(self.claims(key)), None) for key in existed}
        return changes, {key for key, was in existed.items() if not was}

    def _affected(self, old: int, new: int) -> Iterable[UUID]:
        """The nodes with an agent that a new nb_cfg leaves behind or ahead, or comes back to."""
        for uuid, node in self._nodes.items():
            for member in node.members:
                if member.keeps_up(old) != member.keeps_up(new) or member.is_ahead(new):
                    yield uuid

    def _withdraw(self, node: Node, existed: dict[str, bool]) -> None:
        for agent_id in _ids(node):
            existed[agent_id] = True
            _remove(self._claims, agent_id, node)
        if node.chassis_row is not None:
            _remove(self._links, node.chassis_row.uuid, node.private_row.uuid)

    def _enter(self, node: Node, existed: dict[str, bool]) -> None:
        alone = (node,)  # one tuple for all its agents, to save memory
        for agent_id in _ids(node):
            rivals = self.claims(agent_id)
            existed.setdefault(agent_id, bool(rivals))
            self._claims[agent_id] = _ranked(agent_id, [*rivals, node]) if rivals else alone
        if node.chassis_row is not None:
            chassis = node.chassis_row.uuid
            self._links[chassis] = (*self._links.get(chassis, ()), node.private_row.uuid)


def _ids(node: Node) -> list[str]:
    return list(dict.fromkeys(member.id for member in node.members if member.id))


def _remove(table: dict[K, tuple[T, ...]], key: K, item: T) -> None:
    if len(items := table.pop(key)) > 1:
        table[key] = tuple(other for other in items if other != item)


def _ranked(agent_id: str, nodes: list[Node]) -> tuple[Node, ...]:
    """An order that depends on the rows alone: a local controller, else the likeliest to live."""

    def rank(node: Node) -> tuple[bool, bool, bool, int, str]:
        name, counter = node.controller.id, node.member(agent_id).counter
        return node.remote, name != agent_id, node.chassis_row is None, -(counter or 0), name

    return tuple(sorted(nodes, key=rank))
