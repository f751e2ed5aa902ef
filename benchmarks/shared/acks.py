"""A heartbeat round on a real database."""

import multiprocessing
import time
from collections.abc import Callable

from benchmarks.shared.database import PATIENCE, parse_remote
from rwcache.ovn._client import jsonrpc

_POLL = 0.01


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

    def _send(self, sb: str, rows: list[dict[str, object]]) -> None:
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


def poll(done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError("the acks never arrived")
        time.sleep(_POLL)
