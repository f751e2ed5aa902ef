"""Keeps the judgment up to date, for a process that runs on."""

import math
import threading
import time

from rwcache.ovn._admin import inventory
from rwcache.ovn._admin.admin import FAILOVER_PAUSE, Admin, Look
from rwcache.ovn.errors import OvnError

_AGAIN = 30.0  # seconds until the ports are read again, although no agent has changed
_REST = 10  # times as long as a look took, before the next: the server has other work


class Lookout:
    """`latest` is None until the first look, and stays as it was while looks fail."""

    def __init__(self, admin: Admin) -> None:
        self.latest: Look | None = None
        self.problem = ""  # why the last look failed
        self._admin = admin
        self._unconfirmed: Look | None = None  # the latest look, as it came
        self._busy = threading.Lock()
        self._asked_at = self._rested_at = self._due_at = -math.inf
        self._seen: object = None  # who was there and who was down, at the latest look

    def renew(self, timeout: float | None = None, *, unless_within: float = 0.0) -> None:
        """Look again if that is due, unless another thread is at it or has just been."""
        if time.monotonic() - self._asked_at < unless_within:
            return
        if not self._busy.acquire(blocking=False):
            return
        try:
            self._renew(timeout)
        except OvnError as error:
            self.problem = str(error)
        finally:
            self._asked_at = time.monotonic()
            self._busy.release()

    def _renew(self, timeout: float | None) -> None:
        status, start = self._admin.status(), time.monotonic()
        if not status.connected or start < self._rested_at:
            return
        health = self._admin.health()
        mappings = {key: entry.bridge_mappings for key, entry in health.entries.items()}
        down = inventory.down_ids(health, answers_off=status.answers_off)
        seen = (mappings, set(health.departed), set(down))
        if seen == self._seen and start < self._due_at:
            return
        try:
            look = self._admin.look(timeout=timeout)
        finally:
            self._rested_at = start + min(_REST * (time.monotonic() - start), _AGAIN)
        self.latest = look.confirming(self._unconfirmed or look)
        self._unconfirmed, self._seen, self.problem = look, seen, ""
        is_urgent = look.judgment.unserved or any(
            t.kind.is_critical for t in look.judgment.troubles
        )
        self._due_at = start + (FAILOVER_PAUSE if is_urgent else _AGAIN)
