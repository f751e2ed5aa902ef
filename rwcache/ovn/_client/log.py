"""Warnings about things that can go wrong over and over."""

import logging
import time
from collections.abc import Hashable

LOG = logging.getLogger("rwcache.ovn")

_PERIOD = 60.0


class SparseLog:
    """Logs each topic at most once a minute. Topics must be few."""

    def __init__(self) -> None:
        self._silent_until: dict[Hashable, float] = {}

    def warn(self, topic: Hashable, text: str, *values: object, trace: bool = False) -> None:
        now = time.monotonic()
        if now >= self._silent_until.get(topic, now):
            self._silent_until[topic] = now + _PERIOD
            LOG.warning(text, *values, exc_info=trace)
