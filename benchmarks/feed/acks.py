"""What a controller's answer to a ping costs, at several rates. Each is a transaction."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from ovs import json as ovs_json
from ovs.db import idl
from ovs.poller import Poller
from ovsdbapp.backend.ovs_idl import idlutils

from benchmarks.shared import database
from benchmarks.shared.database import PATIENCE
from benchmarks.shared.processes import in_fresh_process
from benchmarks.shared.scoreboard import Row, compare
from benchmarks.shared.sender import Sender
from rwcache import ovn
from rwcache.ovn._client.schema import SOUTHBOUND
from rwcache.ovn.sandbox._operations import update

_RATES = (200, 1000, 3000)  # acks a second. At the first, each wakes the process anew.


class _Storm(NamedTuple):
    """Updates come in order, so all the acks have arrived when the last one has."""

    sender: Sender
    acks: int
    last_name: str
    last_nb_cfg: int


def measure(chassis: int, seconds: float, repeats: int = 3) -> Iterator[Row]:
    bare = f"bare IDL, {ovs_json.PARSER} parser"
    with database.filled_sandbox(chassis) as lab:
        costs = [
            [in_fresh_process(side, lab.sb, seconds / repeats) for side in (_our_cpu, _bare_cpu)]
            for _ in range(repeats)
        ]
    for at, rate in enumerate(_RATES):
        pairs = [(ours[at], theirs[at]) for ours, theirs in costs]
        yield compare(f"CPU for an ack, at {rate:,}/s", bare, pairs)


def _storms(sb: str, seconds: float) -> Iterator[_Storm]:
    """One for each rate. The chassis answer in turn, and each round has a new counter."""
    rows = database.rows_of(sb, "Chassis_Private", "name", "nb_cfg")
    nb_cfg = max(row["nb_cfg"] for row in rows)
    for rate in _RATES:
        plan = []
        for number in range(max(int(rate * seconds), 1)):
            row, due = rows[number % len(rows)], number / rate
            if row is rows[0]:
                nb_cfg += 1
            ack = {"nb_cfg": nb_cfg, "nb_cfg_timestamp": int((time.time() + due) * 1000)}
            plan.append((due, [update("Chassis_Private", ack, _uuid=row["_uuid"])]))
        yield _Storm(Sender(sb, plan.copy), len(plan), row["name"], nb_cfg)
    database.transact(sb, update("SB_Global", {"nb_cfg": nb_cfg}))


def _our_cpu(sb: str, seconds: float) -> list[float]:
    """Of all our threads, up to and including the registry."""

    def cost(storm: _Storm) -> float:
        start = time.process_time()
        storm.sender.start(time.monotonic())
        storm.sender.finish()
        name, nb_cfg = storm.last_name, storm.last_nb_cfg
        database.wait_until(lambda: site.agents[name].nb_cfg == nb_cfg, "the acks", 0.01)
        return (time.process_time() - start) / storm.acks

    storms = list(_storms(sb, seconds))
    with ovn.connect(sb, timeout=PATIENCE) as site:
        return [cost(storm) for storm in storms]


def _bare_cpu(sb: str, seconds: float) -> list[float]:
    storms, costs = list(_storms(sb, seconds)), []
    replica = idl.Idl(sb, database.schema_of(sb, SOUTHBOUND.columns))
    idlutils.wait_for_change(replica, PATIENCE)
    rows = {row.name: row for row in replica.tables["Chassis_Private"].rows.values()}
    for storm in storms:
        start = time.process_time()
        storm.sender.start(time.monotonic())
        while rows[storm.last_name].nb_cfg != storm.last_nb_cfg:
            for _ in range(20):  # reading a column is dear, and not the IDL's own work
                poller = Poller()
                replica.wait(poller)
                poller.timer_wait(10)
                poller.block()
                replica.run()
        costs.append((time.process_time() - start) / storm.acks)
        storm.sender.finish()
    return costs
