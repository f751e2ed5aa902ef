"""Where events come from. Lag counts from when an event was due to when readers can see it."""

import bisect
import contextlib
import multiprocessing
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.contention import events
from benchmarks.contention.events import Changes, Event
from benchmarks.contention.settings import Cell
from benchmarks.contention.strategies import Strategy
from benchmarks.shared.agents import Chassis
from benchmarks.shared.database import PATIENCE, add_chassis, parse_remote
from rwcache import AgentType
from rwcache.ovn import _rows
from rwcache.ovn._client import jsonrpc
from rwcache.ovn._client import schema as _schema
from rwcache.ovn._client.link import Link
from rwcache.ovn._feed import Feed
from rwcache.ovn.sandbox import ChassisChanges, Sandbox
from rwcache.ovn.sandbox._chassis import addresses

_COUNTER = _rows.PYTHON_AGENTS[AgentType.METADATA].counter
_ADDRESSES = addresses("127.128.0.1")  # clear of the sandbox's own
_MARKER = "marker"  # a chassis whose description says how many events have been committed


class Source:
    def __init__(self, cell: Cell, strategy: Strategy) -> None:
        self.lags: list[tuple[float, float]] = []  # due time and lag
        self.batches = 0
        self._strategy = strategy
        self._events = events.schedule(cell)

    def start(self, origin: float) -> None:
        """`origin` is the `time.monotonic()` at which the first event is due."""
        raise NotImplementedError

    def finish(self) -> None:
        """Return once every event has been applied."""
        raise NotImplementedError

    def _applied(self, batch: list[Event], origin: float) -> None:
        now = time.monotonic() - origin
        self.lags += [(event.due, now - event.due) for event in batch]
        self.batches += 1


class Memory(Source):
    """Writer threads. Each applies all of its events that are due in one go."""

    def __init__(self, cell: Cell, strategy: Strategy) -> None:
        super().__init__(cell, strategy)
        self._shares: list[list[tuple[Event, Changes]]] = [[] for _ in range(cell.writers)]
        for event in self._events:  # by chassis, so that its events stay in order
            self._shares[event.chassis.number % cell.writers].append((event, event.changes()))
        self._threads: list[threading.Thread] = []

    def start(self, origin: float) -> None:
        for share in self._shares:
            self._threads.append(threading.Thread(target=self._write, args=(share, origin)))
            self._threads[-1].start()

    def _write(self, share: list[tuple[Event, Changes]], origin: float) -> None:
        dues = [event.due for event, _ in share]
        done = 0
        while done < len(share):
            now = time.monotonic() - origin
            if now < dues[done]:
                time.sleep(dues[done] - now)
                continue
            batch = share[done : bisect.bisect_right(dues, now)]
            self._strategy.apply({k: v for _, changes in batch for k, v in changes.items()})
            self._applied([event for event, _ in batch], origin)
            done += len(batch)

    def finish(self) -> None:
        for thread in self._threads:
            thread.join()
        if len(self.lags) != len(self._events):
            raise RuntimeError("a writer failed")


class Ovsdb(Source):
    """Another process commits the events, and they arrive through ovsdbapp and the feed."""

    def __init__(self, cell: Cell, strategy: Strategy, remote: str) -> None:
        super().__init__(cell, strategy)
        self._origin = 0.0
        self._complete = threading.Event()
        self._orders, orders = multiprocessing.Pipe()
        self._sender = multiprocessing.get_context("fork").Process(
            target=_send, args=(remote, self._events, orders, self._orders)
        )
        self._sender.start()  # while this process still has one thread
        deadline = time.monotonic() + PATIENCE
        self._link = Link(parse_remote(remote), _schema.SOUTHBOUND, deadline, probe_interval=0)
        self._feed = Feed(self._link.connection, self._apply)
        self._link.start(deadline)
        self._feed.wait_for_load(PATIENCE)

    def _apply(self, changes: _rows.Changes, nb_cfg: int | None) -> None:
        marker = changes.pop(_MARKER, None)
        self._strategy.apply(
            {
                key: node and node.agent(node.member(key), nb_cfg, 75)
                for key, node in changes.items()
            }
        )
        if marker and marker.controller.description:
            committed = int(marker.controller.description)
            self._applied(self._events[len(self.lags) : committed], self._origin)
            if committed == len(self._events):
                self._complete.set()

    def start(self, origin: float) -> None:
        self._origin = origin
        self._orders.send(origin)

    def finish(self) -> None:
        self._sender.join(PATIENCE)
        if self._sender.exitcode != 0 or not self._complete.wait(PATIENCE):
            raise RuntimeError("not every event arrived from the database")
        self._feed.close(PATIENCE)
        self._link.close()


def _operations(event: Event, serial: int) -> list[Any]:
    changes, chassis = ChassisChanges(lambda table: [], 0, _ADDRESSES), event.chassis
    if event.kind == "join":
        add_chassis(changes, chassis)
    elif event.kind == "leave":
        changes.remove_chassis(chassis.name)
    else:
        counter = {_COUNTER: str(chassis.counter)}
        changes.update_chassis(
            chassis.name, nb_cfg=chassis.counter, heartbeat=time.time(), external_ids=counter
        )
    changes.update_chassis(_MARKER, external_ids={_rows.CONTROLLER_DESCRIPTION: str(serial)})
    return changes.operations


def _send(remote: str, schedule: list[Event], orders: Connection, far_end: Connection) -> None:
    far_end.close()  # or we would not notice if the parent died
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        origin = orders.recv()
        with jsonrpc.Client(parse_remote(remote)[0], schedule[-1].due + PATIENCE) as client:
            for serial, event in enumerate(schedule, 1):
                operations = _operations(event, serial)
                time.sleep(max(origin + event.due - time.monotonic(), 0))
                results = client.call("transact", _schema.SOUTHBOUND.name, *operations)
                if any(result and "error" in result for result in results):
                    raise RuntimeError(f"the server refused an event: {results}")


def reset(lab: Sandbox, cell: Cell) -> None:
    """Undo the joins of the last run."""
    spares = [Chassis(number).name for number in events.spares(cell)]
    with lab.transaction() as changes:
        for name in (*spares, _MARKER):
            changes.remove_chassis(name)
    lab.add_chassis(_MARKER)
