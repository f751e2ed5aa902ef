"""Measurements on a real database. Each runs in a fresh process."""

from collections.abc import Iterable

from ovs.db import idl
from ovs.poller import Poller
from ovsdbapp.backend.ovs_idl import idlutils

from benchmarks.shared.acks import Acks, poll
from benchmarks.shared.agents import Chassis
from benchmarks.shared.database import PATIENCE
from benchmarks.shared.memory import deep_size
from benchmarks.shared.timing import typical
from rwcache import Agent, ovn
from rwcache.ovn._client import schema as _schema


def _render_each(agents: Iterable[Agent]) -> None:
    for agent in agents:
        agent.as_dict()


def bare_idl(sb: str) -> dict[str, float]:
    """python-ovs alone, monitoring the same columns as we do."""
    acks = Acks(sb)
    helper = idlutils.get_schema_helper(sb, _schema.SOUTHBOUND.name)
    for table, columns in _schema.SOUTHBOUND.columns.items():
        helper.register_columns(table, list(columns))
    replica = idl.Idl(sb, helper)
    idlutils.wait_for_change(replica, PATIENCE)
    target = replica.change_seqno + acks.count  # it counts changed rows

    def receive() -> None:
        while replica.change_seqno < target:
            poller = Poller()
            replica.wait(poller)
            poller.block()
            replica.run()

    return {"acks": acks.time(receive)}


def registry(sb: str) -> dict[str, float]:
    acks = Acks(sb)
    with ovn.connect(sb, timeout=PATIENCE) as site:
        agents, host = site.agents, Chassis(acks.count // 2).host
        return {
            "by_host": typical(lambda: agents.find(host=host)),
            "as_dict": typical(lambda: _render_each(agents)),
            "kept": typical(lambda: [agent.as_dict() for agent in agents]),
            # Updates come in order, so the last ack is the last to show.
            "acks": acks.time(lambda: poll(lambda: agents[acks.last].nb_cfg == acks.nb_cfg)),
            "bytes": deep_size([agents, site._feed.mirror]) / len(agents),
        }
