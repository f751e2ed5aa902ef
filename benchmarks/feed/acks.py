"""What an acknowledgement costs, at several rates."""

import time
from collections.abc import Iterator

from ovs import json as ovs_json
from ovs.poller import Poller

from benchmarks.feed.storm import Storm
from benchmarks.shared.database import PATIENCE, bare_replica, filled_sandbox
from benchmarks.shared.processes import in_fresh_process
from benchmarks.shared.scoreboard import Row, compare
from rwcache import ovn

_RATES = (200, 1000, 3000)  # acks a second. At the first, each wakes the process anew.


def measure(chassis: int, seconds: float, repeats: int = 3) -> Iterator[Row]:
    bare = f"bare IDL, {ovs_json.PARSER} parser"
    with filled_sandbox(chassis) as lab:
        costs = [
            [in_fresh_process(side, lab.sb, seconds / repeats) for side in (_our_cpu, _bare_cpu)]
            for _ in range(repeats)
        ]
    for at, rate in enumerate(_RATES):
        pairs = [(ours[at], theirs[at]) for ours, theirs in costs]
        yield compare(f"CPU for an ack, at {rate:,}/s", bare, pairs)


def _storms(sb: str, seconds: float) -> list[Storm]:
    storms: list[Storm] = []
    for rate in _RATES:
        storms.append(Storm(sb, rate, seconds, after=storms[-1] if storms else None))
    return storms


def _wait_for(site: ovn.Site, storm: Storm) -> None:
    deadline = time.monotonic() + PATIENCE
    while site.agents[storm.last_name].nb_cfg != storm.last_nb_cfg:
        if time.monotonic() > deadline:
            raise TimeoutError("the acks never arrived")
        time.sleep(0.01)


def _our_cpu(sb: str, seconds: float) -> list[float]:
    """Of all our threads, up to and including the registry."""
    storms, costs = _storms(sb, seconds), []
    with ovn.connect(sb, timeout=PATIENCE) as site:
        for storm in storms:
            start = time.process_time()
            storm.start()
            storm.finish()
            _wait_for(site, storm)
            costs.append((time.process_time() - start) / storm.count)
    return costs


def _bare_cpu(sb: str, seconds: float) -> list[float]:
    storms, costs = _storms(sb, seconds), []
    replica = bare_replica(sb)
    rows = {row.name: row for row in replica.tables["Chassis_Private"].rows.values()}
    for storm in storms:
        start = time.process_time()
        storm.start()
        while rows[storm.last_name].nb_cfg != storm.last_nb_cfg:
            for _ in range(20):  # reading a column is dear, and not the IDL's own work
                poller = Poller()
                replica.wait(poller)
                poller.timer_wait(10)
                poller.block()
                replica.run()
        costs.append((time.process_time() - start) / storm.count)
        storm.finish()
    return costs
