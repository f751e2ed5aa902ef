"""Targets on a real database. Each side of a comparison runs in a fresh process."""

import statistics
from collections.abc import Iterable, Iterator

from ovs.db import idl
from ovs.poller import Poller
from ovsdbapp.backend.ovs_idl import idlutils

from benchmarks.contention import strategies
from benchmarks.contention.targets.trial import Trial
from benchmarks.shared import neutron_round
from benchmarks.shared.acks import Acks, poll
from benchmarks.shared.agents import Chassis
from benchmarks.shared.database import PATIENCE, filled_sandbox
from benchmarks.shared.memory import deep_size
from benchmarks.shared.processes import in_fresh_process
from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.text import duration
from benchmarks.shared.timing import typical
from rwcache import Agent, ovn
from rwcache.ovn._client import schema as _schema

_CHASSIS = 5000


def measure(trial: Trial) -> Iterator[Row]:
    ours, bare = [], []
    with filled_sandbox(_CHASSIS) as lab:
        for _ in range(trial.repeats):
            bare.append(in_fresh_process(_bare_idl, lab.sb))
            ours.append(in_fresh_process(_registry, lab.sb))
        # Neutron takes longer than all the rest together, so it runs a third as often.
        turns = (trial.repeats + 2) // 3 if strategies.is_installed("neutron") else 0
        stock = [
            in_fresh_process(neutron_round.measure, lab.sb, lab.nb, False) for _ in range(turns)
        ]

    for work, name, target in (
        ("find(host=...)", "by_host", 100_000),
        ("as_dict() of every agent", "as_dict", 100),
        ("the same, kept in a list", "kept", 100),
    ):
        if stock:
            yield compare(
                work, "Neutron", [(a[name], b[name]) for a in ours for b in stock], target
            )
        else:
            alone = duration(statistics.median(run[name] for run in ours))
            yield Row(work, "Neutron", f"{alone} / not installed", None, target)
    acks = [(a["acks"], b["acks"]) for a, b in zip(ours, bare, strict=True)]
    yield compare("time for 5,000 acks", "bare IDL", acks, 1.5, at_most=True)
    yield Row(
        "memory per agent, without rows", "", "", ours[0]["bytes"], 1000, at_most=True, unit=" B"
    )


def _render_each(agents: Iterable[Agent]) -> None:
    for agent in agents:
        agent.as_dict()


def _bare_idl(sb: str) -> dict[str, float]:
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


def _registry(sb: str) -> dict[str, float]:
    acks = Acks(sb)
    with ovn.connect(sb, timeout=PATIENCE) as site:
        agents, host = site.agents, Chassis(acks.count // 2).host
        return {
            "by_host": typical(lambda: agents.find(host=host)),
            "as_dict": typical(lambda: _render_each(agents)),
            "kept": typical(lambda: [agent.as_dict() for agent in agents]),
            # Updates come in order, so the last ack is the last to show.
            "acks": acks.time(lambda: poll(lambda: agents[acks.last].nb_cfg == acks.nb_cfg)),
            "bytes": deep_size([agents, site._feed.nodes]) / len(agents),
        }
