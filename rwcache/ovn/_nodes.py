"""Which agents the IDL's rows amount to. Runs on the IDL's thread, between updates."""

import logging
from collections.abc import Collection, Iterable
from typing import Any
from uuid import UUID

from rwcache._agents.liveness import keeps_up
from rwcache.ovn._rows import Changes, Node, read_committed, read_node

LOG = logging.getLogger("rwcache.ovn")


class Mirror:
    """Rows are known by UUID: a name can be deleted and inserted within one update."""

    def __init__(self) -> None:
        self.nb_cfg: int | None = None
        self._nodes: dict[UUID, Node] = {}
        self._claims: dict[str, tuple[Node, ...]] = {}  # several only in a damaged database
        self._links: dict[UUID, tuple[UUID, ...]] = {}  # a Chassis and who refers to it

    def claims(self, agent_id: str) -> tuple[Node, ...]:
        """Return the nodes that have this id, the one that is listed first."""
        return self._claims.get(agent_id, ())

    def everything(self, rows: Any) -> Collection[UUID]:
        """In the IDL's order, in which its strings lie in memory: that makes a scan faster."""
        return dict.fromkeys((*rows, *self._nodes))

    def referring_to(self, chassis: Iterable[UUID]) -> set[UUID]:
        return {private for uuid in chassis for private in self._links.get(uuid, ())}

    def refresh(
        self, rows: Any, stale: Collection[UUID], nb_cfg: int | None
    ) -> tuple[Changes, set[str]]:
        """Read the stale rows again. Return the changes, and which ids among them are new."""
        existed: dict[str, bool] = {}
        before: dict[str, Node] = {}
        for uuid in stale:
            if old := self._nodes.pop(uuid, None):
                before[old.controller.id] = old
                self._withdraw(old, existed)
        for uuid in stale:
            if (row := rows.get(uuid)) is None:
                continue
            try:
                former = before.get(read_committed(row, "name", ""))
                node = read_node(row, former, nb_cfg, read_committed)
            except Exception:
                LOG.exception("Skipping the Chassis_Private row %s, which is unreadable", uuid)
            else:
                self._nodes[uuid] = node
                self._enter(node, existed)
        if nb_cfg is not None and self.nb_cfg not in (None, nb_cfg):
            existed = dict.fromkeys(self._crossing(nb_cfg), True) | existed
        self.nb_cfg = nb_cfg
        changes: Changes = {key: next(iter(self.claims(key)), None) for key in existed}
        return changes, {key for key, was in existed.items() if not was}

    def _crossing(self, nb_cfg: int) -> Iterable[str]:
        """The agents for which a new nb_cfg changes whether they, or their controller, keep up."""
        old = self.nb_cfg or 0
        for node in self._nodes.values():
            counters = [m.counter for m in node.members if m.counter is not None]
            if any(keeps_up(counter, old) != keeps_up(counter, nb_cfg) for counter in counters):
                yield from _ids(node)

    def _withdraw(self, node: Node, existed: dict[str, bool]) -> None:
        for agent_id in _ids(node):
            existed[agent_id] = True
            _remove(self._claims, agent_id, node)
        if node.chassis_row is not None:
            _remove(self._links, node.chassis_row.uuid, node.private_row.uuid)

    def _enter(self, node: Node, existed: dict[str, bool]) -> None:
        for agent_id in _ids(node):
            rivals = self.claims(agent_id)
            existed.setdefault(agent_id, bool(rivals))
            self._claims[agent_id] = _ranked(agent_id, [*rivals, node]) if rivals else (node,)
        if node.chassis_row is not None:
            chassis = node.chassis_row.uuid
            self._links[chassis] = (*self._links.get(chassis, ()), node.private_row.uuid)


def _ids(node: Node) -> list[str]:
    name, helper = node.controller.id, node.helper
    return [name] * bool(name) + ([helper.id] if helper and helper.id != name else [])


def _remove(table: dict[Any, tuple[Any, ...]], key: object, item: object) -> None:
    if len(items := table.pop(key)) > 1:
        table[key] = tuple(other for other in items if other is not item)


def _ranked(agent_id: str, nodes: list[Node]) -> tuple[Node, ...]:
    """An order that depends on the rows alone: a controller, else the likeliest to be alive."""

    def rank(node: Node) -> tuple[bool, bool, int, str]:
        name, counter = node.controller.id, node.member(agent_id).counter
        return name != agent_id, node.chassis_row is None, -(counter or 0), name

    return tuple(sorted(nodes, key=rank))
