"""Measurements on a real database. Each runs in a fresh process, with the server's remotes."""

import gc
import multiprocessing
import sys
import threading
import time
import timeit
import types
from collections.abc import Callable, Iterable
from typing import Any
from uuid import UUID

from ovs.db import idl
from ovs.poller import Poller
from ovsdbapp.backend.ovs_idl import idlutils

import rwcache.neutron
from benchmarks.contention.events import Chassis
from benchmarks.contention.sources import PATIENCE, parse_remote
from rwcache import AgentType, ovn
from rwcache.ovn._client import jsonrpc
from rwcache.ovn._client import schema as _schema

_CONTROLLERS = (AgentType.CONTROLLER.value, AgentType.GATEWAY.value)
_POLL = 0.01


def _typical(call: Callable[[], object]) -> float:
    """The median time of a call, over about a second but at least three calls."""
    timer = timeit.Timer(call, setup=gc.enable)
    first = timer.timeit(1)
    count = max(int(0.02 / first), 1)
    times = timer.repeat(max(min(int(1 / (count * first)), 25), 3), count)
    return sorted(times)[len(times) // 2] / count


def _render_each(agents: Iterable[Any]) -> None:
    for agent in agents:
        agent.as_dict()


class Acks:
    """Every controller answers a ping, each in a transaction of its own, from another process."""

    def __init__(self, sb: str) -> None:
        """Make this before any thread."""
        query = {"op": "select", "table": "Chassis_Private", "where": []}
        with jsonrpc.Client(parse_remote(sb)[0], PATIENCE) as client:
            (found,) = client.call("transact", "OVN_Southbound", query)
        self.count = len(found["rows"])
        self.nb_cfg = max(row["nb_cfg"] for row in found["rows"]) + 1
        self.last: str = found["rows"][-1]["name"]
        context = multiprocessing.get_context("fork")
        self._go = context.Event()
        self._sender = context.Process(target=self._send, args=(sb, found["rows"]))
        self._sender.start()

    def _send(self, sb: str, rows: list[dict[str, Any]]) -> None:
        row = {"nb_cfg": self.nb_cfg, "nb_cfg_timestamp": int(time.time() * 1000)}
        updates = [
            {"op": "update", "table": "Chassis_Private", "row": row}
            | {"where": [["_uuid", "==", each["_uuid"]]]}
            for each in rows
        ]
        if self._go.wait(PATIENCE):
            with jsonrpc.Client(parse_remote(sb)[0], PATIENCE) as client:
                for update in updates:
                    client.call("transact", "OVN_Southbound", update)

    def time(self, wait: Callable[[], object]) -> float:
        start = time.perf_counter()
        self._go.set()
        wait()
        elapsed = time.perf_counter() - start
        self._sender.join()
        return elapsed


def _poll(done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError("the acks never arrived")
        time.sleep(_POLL)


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
            "by_host": _typical(lambda: agents.find(host=host)),
            "as_dict": _typical(lambda: _render_each(agents)),
            "kept": _typical(lambda: [agent.as_dict() for agent in agents]),
            # Updates come in order, so the last ack is the last to show.
            "acks": acks.time(lambda: _poll(lambda: agents[acks.last].nb_cfg == acks.nb_cfg)),
            "bytes": deep_size([agents, site._feed.mirror]) / len(agents),
        }


def neutron(sb: str, nb: str, drop_in: bool) -> dict[str, float]:
    from benchmarks.contention import neutron_site

    acks = Acks(sb)
    if drop_in:
        rwcache.neutron.install()
    with neutron_site.worker(sb, nb) as driver:
        cache, host = driver.cache, Chassis(acks.count // 2).host
        if len(cache.get_agents({"host": host})) != 2:
            raise RuntimeError("the cache is not loaded")

        def receive() -> None:
            _poll(lambda: cache.get(acks.last).nb_cfg == acks.nb_cfg)
            driver.wait_for_events()

        return {
            "by_host": _typical(
                lambda: cache.get_agents({"host": host, "agent_type": _CONTROLLERS})
            ),
            "as_dict": _typical(lambda: _render_each(cache)),
            "kept": _typical(lambda: [agent.as_dict() for agent in cache]),
            "list": _typical(lambda: [agent.as_dict() for agent in cache.get_agents({})]),
            "acks": acks.time(receive),
        }


def deep_size(root: object) -> int:
    """The bytes of all that `root` refers to, short of code, threads, IDL rows and their ids."""
    foreign = (type, types.ModuleType, types.FunctionType, threading.Thread, idl.Row, UUID)
    seen, size, todo = {id(root)}, 0, [root]
    while todo:
        item = todo.pop()
        size += sys.getsizeof(item)
        # The collector does not list a dict's keys if they are all text.
        for child in (*gc.get_referents(item), *(item if type(item) is dict else ())):
            if id(child) not in seen and not isinstance(child, foreign):
                seen.add(id(child))
                todo.append(child)
    return size
