"""An AgentRegistry kept by Neutron's rules: a vanished agent stays, as down, until deleted."""

import dataclasses
from collections.abc import Iterable
from typing import Any, cast

from oslo_config import cfg

from rwcache._agents.agent import EXPIRED, Agent
from rwcache._agents.registry import AgentRegistry, AgentTransaction
from rwcache.ovn._rows import Changes, Member, Node, read_node


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Record(Agent):
    """`expires_at` counts heartbeats alone: the Northbound nb_cfg is looked at when asked."""

    node: Node = dataclasses.field(compare=False)
    member: Member = dataclasses.field(compare=False)
    down: bool


class Records:
    def __init__(self) -> None:
        self.registry = AgentRegistry()
        self.fed = False  # once a feed has taken over, Neutron's events write nothing
        self.loading = False  # the feed's first batch is still to come

    @property
    def down_after(self) -> float:
        return float(cfg.CONF.agent_down_time)

    def get(self, agent_id: str) -> Record | None:
        return cast(Record | None, self.registry.get(agent_id))

    def expect_feed(self) -> None:
        self.fed = self.loading = True

    def apply(self, changes: Changes, _nb_cfg: int | None) -> None:
        down_after = self.down_after
        records = {
            key: node and _record(node, node.member(key), down_after, down=False)
            for key, node in changes.items()
        }
        with self.registry.write() as txn:
            if self.loading:  # it is the whole database: whatever else we list has gone
                records = dict.fromkeys(agent.id for agent in txn) | records
            for key, record in records.items():
                _store(txn, key, record)
        self.loading = False

    def restore(self, agent_id: str, node: Node) -> Record:
        """List an agent again that was deleted although its rows are there."""
        with self.registry.write() as txn:
            if agent_id not in txn:
                txn.put(_record(node, node.member(agent_id), self.down_after, down=False))
            return cast(Record, txn[agent_id])

    def take_row(self, row: Any, *, python_agent: bool, clear_down: bool) -> Record:
        """Record one agent of a row that an event has brought. Raise KeyError if it has none."""
        before = self.get(row.name)
        node = read_node(row, before.node if before else None, None)
        member = node.helper if python_agent else node.controller
        if member is None:
            raise KeyError(f"Chassis_Private {row.name!r} has no id for a Python agent")
        record = _record(node, member, self.down_after, down=False)
        with self.registry.write() as txn:
            if self.fed:
                return self.get(member.id) or record
            # The sibling too, since a Python agent's record has its controller's heartbeat.
            for each in node.members:
                old = self.get(each.id)
                if each is member or (old is not None and each.id != member.id):
                    down = old is not None and old.down and not (clear_down and each is member)
                    _store(txn, each.id, _record(node, each, self.down_after, down=down))
            return cast(Record, txn[member.id])

    def set_down(self, record: Record, down: bool) -> Record:
        """Only the record that the caller saw is changed: a newer one knows better."""
        changed = _record(record.node, record.member, self.down_after, down=down)
        with self.registry.write() as txn:
            if txn.get(record.id) is record:
                txn.put(changed)
                helper = self.get(record.node.helper.id) if record.node.helper else None
                if down and helper and helper.node.private_row.uuid == record.node.private_row.uuid:
                    _store(txn, helper.id, None)
        return changed

    def find(self, **filters: Any) -> list[Record]:
        return cast(list[Record], self.registry.find(**filters))

    def pick(self, agent_ids: Iterable[str]) -> list[Record]:
        with self.registry.read() as agents:
            return [cast(Record, agents[key]) for key in dict.fromkeys(agent_ids) if key in agents]


def _record(node: Node, member: Member, down_after: float, *, down: bool) -> Record:
    *fields, expires_at = node.fields(member, None, down_after)
    down = down or node.chassis_row is None
    values: list[Any] = [*fields, EXPIRED if down else expires_at]
    return Record(*values, node=node, member=member, down=down)


def _store(txn: AgentTransaction, agent_id: str, record: Record | None) -> None:
    old = cast(Record | None, txn.get(agent_id))
    if old is not None and (record is None or record.node.chassis_row is None):
        # Neutron still needs the host and the chassis name, to clean up after them.
        record = dataclasses.replace(old, down=True, expires_at=EXPIRED)
    if record is not None:
        txn.put(record)
