"""Simulated agents that take their time, as real ones do."""

import collections
import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

from rwcache._agents.agent import AgentType
from rwcache.ovn._site.rows import PYTHON_AGENTS
from rwcache.ovn.errors import SandboxError
from rwcache.ovn.sandbox._operations import Operation, change, select, set_keys, update

_POLL = 0.05

Transact = Callable[..., list[Any]]


class SimulatedAgent:
    """Answers each ping `delay` seconds after it sees it, until it is killed or the sandbox closes.

    When its chassis gets a new private row, a Python agent registers again without a counter, and
    writes one only for the next ping. A controller answers the latest ping again.
    """

    def __init__(
        self, transact: Transact, chassis: str, agent_id: str, kind: AgentType, delay: float
    ) -> None:
        self.delay = delay
        self._transact = transact
        self._chassis = chassis
        self._id = agent_id
        self._keys = PYTHON_AGENTS.get(kind)
        self._killed = threading.Event()
        self._thread: threading.Thread | None = None
        self._row: Any = None  # the UUID of the private row that it knows
        self._nb_cfg: int | None = None
        self._answers: collections.deque[tuple[float, int]] = collections.deque()

    def start(self) -> None:
        """Return once it has registered, if its chassis is there."""
        if self._thread is None:
            self._row = self._nb_cfg = None
            self._answers.clear()
            self._killed.clear()
            self._step()
            self._thread = threading.Thread(target=self._run, name="rwcache-agent", daemon=True)
            self._thread.start()

    def kill(self) -> None:
        """It answers no more, and what it has written stays."""
        if self._thread is not None:
            self._killed.set()
            self._thread.join()
            self._thread = None

    def _run(self) -> None:
        while not self._killed.wait(_POLL):
            with contextlib.suppress(SandboxError):  # it outlives an outage of the database
                self._step()

    def _step(self) -> None:
        globals_, rows = self._transact(
            select("SB_Global", ["nb_cfg"]),
            select("Chassis_Private", ["_uuid"], name=self._chassis),
        )
        nb_cfg = next((each["nb_cfg"] for each in globals_["rows"]), 0)
        row = next((each["_uuid"] for each in rows["rows"]), None)
        is_asked = self._nb_cfg not in (None, nb_cfg)
        if row is not None and row != self._row:
            if self._keys is None:
                is_asked = True
            else:
                self._transact(self._set_id(self._keys.id, self._id))
        self._row, self._nb_cfg = row, nb_cfg
        if is_asked:
            self._answers.append((time.monotonic() + self.delay, nb_cfg))
        while self._answers and self._answers[0][0] <= time.monotonic():
            self._transact(self._answer(self._answers[0][1]))
            self._answers.popleft()

    def _answer(self, nb_cfg: int) -> Operation:
        if self._keys is not None:
            return self._set_id(self._keys.counter, str(nb_cfg))
        row = {"nb_cfg": nb_cfg, "nb_cfg_timestamp": int(time.time() * 1000)}
        return update("Chassis_Private", row, name=self._chassis)

    def _set_id(self, key: str, value: str) -> Operation:
        return change("Chassis_Private", set_keys("external_ids", {key: value}), name=self._chassis)
