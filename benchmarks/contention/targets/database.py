"""Targets on a real database. Each side of a comparison runs in a fresh process."""

from collections.abc import Iterator

from ovs.poller import Poller

from benchmarks.contention.targets.trial import Trial
from benchmarks.shared.database import PATIENCE, bare_replica, filled_sandbox
from benchmarks.shared.memory import deep_size
from benchmarks.shared.processes import in_fresh_process
from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.storm import Storm, poll
from rwcache import ovn

_CHASSIS = 5000


def measure(trial: Trial) -> Iterator[Row]:
    with filled_sandbox(_CHASSIS) as lab:
        pairs = [
            (in_fresh_process(_registry, lab.sb), in_fresh_process(_bare_idl, lab.sb))
            for _ in range(trial.repeats)
        ]
    times = [(ours, bare) for (ours, _), bare in pairs]
    yield compare("time for 5,000 acks", "bare IDL", times, 1.5, at_most=True)
    (_, size), _ = pairs[0]
    yield Row("memory per agent, without rows", "", "", size, 1000, at_most=True, unit=" B")


def _bare_idl(sb: str) -> float:
    acks, replica = Storm(sb), bare_replica(sb)
    target = replica.change_seqno + acks.count  # it counts changed rows

    def receive() -> None:
        while replica.change_seqno < target:
            poller = Poller()
            replica.wait(poller)
            poller.block()
            replica.run()

    return acks.time(receive)


def _registry(sb: str) -> tuple[float, float]:
    """Return the time of a heartbeat round, and the bytes for each agent."""
    acks = Storm(sb)
    with ovn.connect(sb, timeout=PATIENCE) as site:
        agents = site.agents
        seconds = acks.time(lambda: poll(lambda: agents[acks.last_name].nb_cfg == acks.last_nb_cfg))
        return seconds, deep_size([agents, site._roster]) / len(agents)
