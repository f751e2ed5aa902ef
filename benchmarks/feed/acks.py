"""What an acknowledgement costs, and whether the feed keeps up with them beside busy readers."""

import statistics
import threading
import time
from collections.abc import Iterator

from ovs import json as ovs_json
from ovs.poller import Poller

from benchmarks.shared.agents import Chassis
from benchmarks.shared.database import PATIENCE, bare_replica, filled_sandbox
from benchmarks.shared.processes import in_fresh_process
from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.storm import Storm, poll
from benchmarks.shared.text import number
from rwcache import ovn

_PAIRS = 3
_STORMY = 3000
_RATES = (200, 1000, _STORMY)  # acks a second; at the first, each wakes the process anew
_READERS = 4


def measure(chassis: int, seconds: float) -> Iterator[Row]:
    bare = f"bare IDL, {ovs_json.PARSER} parser"
    with filled_sandbox(chassis) as lab:
        costs = [
            [in_fresh_process(side, lab.sb, seconds / 3) for side in (_our_cpu, _bare_cpu)]
            for _ in range(_PAIRS)
        ]
        for at, rate in enumerate(_RATES):
            pairs = [(ours[at], theirs[at]) for ours, theirs in costs]
            yield compare(f"CPU for an ack, at {rate:,}/s", bare, pairs, 0.8, at_most=True)
        runs = [in_fresh_process(_keep_up, lab.sb, chassis, seconds) for _ in range(_PAIRS)]
    lags, rates, finds = zip(*runs, strict=True)
    beside = f"{_READERS} threads in find"
    done = f"{number(statistics.median(finds))} finds/s"
    work = f"worst lag after {seconds:g} s at {_STORMY:,}/s"
    yield Row(work, beside, done, max(lags), 0.25, at_most=True, unit=" s")
    yield Row("the slowest of those storms", "", "", min(rates), 0.95 * _STORMY, unit="/s")


def _storms(sb: str, seconds: float) -> list[Storm]:
    storms: list[Storm] = []
    for rate in _RATES:
        storms.append(Storm(sb, rate, seconds, after=storms[-1] if storms else None))
    return storms


def _has_arrived(site: ovn.Site, storm: Storm) -> None:
    poll(lambda: site.agents[storm.last_name].nb_cfg == storm.last_nb_cfg)


def _our_cpu(sb: str, seconds: float) -> list[float]:
    """Of all our threads, up to and including the registry."""
    storms, costs = _storms(sb, seconds), []
    with ovn.connect(sb, timeout=PATIENCE) as site:
        for storm in storms:
            start = time.process_time()
            storm.start()
            storm.finish()
            _has_arrived(site, storm)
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


def _keep_up(sb: str, chassis: int, seconds: float) -> tuple[float, float, float]:
    """Return how long after the server the registry had the last ack, and both rates."""

    def read() -> None:
        count = 0
        while not stop.is_set():
            site.agents.find(host=hosts[count % chassis])
            count += 1
        finds.append(count)

    storm, stop = Storm(sb, _STORMY, seconds), threading.Event()
    hosts = [Chassis(each).host for each in range(chassis)]
    finds: list[int] = []
    readers = [threading.Thread(target=read) for _ in range(_READERS)]
    with ovn.connect(sb, timeout=PATIENCE) as site:
        start = time.monotonic()
        for reader in readers:
            reader.start()
        storm.start()
        outcome = storm.finish()
        _has_arrived(site, storm)
        end = time.monotonic()
        stop.set()
        for reader in readers:
            reader.join()
    return end - outcome.ended_at, outcome.rate, sum(finds) / (end - start)
