"""Keeps the list of hosts in trouble up to date, for a process that runs on."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from rwcache.ovn._admin import inventory, trouble
from rwcache.ovn._admin.impact import FAILOVER_TIME, UNCLAIMED, UNKNOWN_HOST, Impact
from rwcache.ovn._admin.southbound import Southbound
from rwcache.ovn._admin.trouble import Trouble
from rwcache.ovn._follow.status import Status
from rwcache.ovn._site.health import Health
from rwcache.ovn.errors import OvnError

_AGAIN = 30.0  # seconds until the ports are read again, although nothing is known to have changed
_REST = 10  # times as long as a reading took, before the next: the server has other work


class Report(NamedTuple):
    troubles: list[Trouble]
    health: Health  # by which they were found
    datapaths: int  # how many logical switches and routers there are
    made_at: float  # by the monotonic clock

    @property
    def age(self) -> float:
        return time.monotonic() - self.made_at

    def stranded_rows(self) -> Iterator[str]:
        """Give the logical_port of each port binding that is stranded, or may be."""
        for each in self.troubles:
            yield from (gateway.port for gateway in each.impact.stranded_routers)
            yield from each.impact.stranded_ports
            yield from each.dropped


class Lookout:
    """`report` is None until the first look, and stays as it was while looks fail."""

    def __init__(
        self, status: Callable[[], Status], health: Callable[[], Health], southbound: Southbound
    ) -> None:
        self.report: Report | None = None
        self.problem = ""  # why the last look failed
        self._status = status
        self._health = health
        self._southbound = southbound
        self._busy = threading.Lock()
        self._looked_at = self._rested_at = -math.inf
        self._seen: object = None  # who was there and who was down, for the report
        self._hosts: dict[str, str] = {}  # by chassis. The database forgets this along with it.
        self._homeless_since: dict[object, float] = {}

    def outdate(self) -> None:
        """Have the next look read the ports again."""
        self._seen = None

    def look(self, timeout: float | None = None, *, unless_within: float = 0.0) -> None:
        """Renew the report if it is due, unless another thread is at it or has just been."""
        if time.monotonic() - self._looked_at < unless_within:
            return
        if not self._busy.acquire(blocking=False):
            return
        try:
            self._look(timeout)
        except OvnError as error:
            self.problem = str(error)
        finally:
            self._looked_at = time.monotonic()
            self._busy.release()

    def _look(self, timeout: float | None) -> None:
        status, start = self._status(), time.monotonic()
        if not status.connected or start < self._rested_at:
            return
        health = self._health()
        known = {key for each in self.report.troubles for key in each.agents} if self.report else ()
        down = trouble.down_agents(health, answers_off=status.answers_off, known=known)
        seen = (set(health.nodes), set(health.departed), set(down))
        if self.report is not None and seen == self._seen and self.report.age < _AGAIN:
            return
        self._remember((name, node.host) for name, node in health.departed.items())
        with self._southbound.reader(timeout) as reader:
            everyone = inventory.read_chassis(reader)
            troubles = trouble.find(reader, everyone, health, down, self._hosts)
            datapaths = inventory.count_datapaths(reader)
        self._remember((chassis.name, chassis.host) for chassis in everyone)
        self.report = Report(self._without_restarts(troubles), health, datapaths, start)
        self._seen, self.problem = seen, ""
        self._rested_at = start + min(_REST * (time.monotonic() - start), _AGAIN / 2)

    def _remember(self, hosts: Iterable[tuple[str, str]]) -> None:
        """A port can ask for a host by either name."""
        for name, host in hosts:
            self._hosts[name] = host
            self._hosts.setdefault(host, host)

    def _without_restarts(self, troubles: list[Trouble]) -> list[Trouble]:
        """Leave out the ports and routers of no known host that have only just lost their chassis.

        Otherwise restarts or failovers, one after the other, would look like one long outage.
        """
        now, before, self._homeless_since = time.monotonic(), self._homeless_since, {}

        def has_lasted(item: object) -> bool:
            self._homeless_since[item] = before.get(item, now if self.report else -math.inf)
            return now - self._homeless_since[item] >= FAILOVER_TIME

        kept = []
        for each in troubles:
            if each.host in (UNKNOWN_HOST, UNCLAIMED):
                ports, gateways, external_ports = each.impact
                each.impact = Impact(
                    tuple(filter(has_lasted, ports)),
                    tuple(filter(has_lasted, gateways)),
                    tuple(filter(has_lasted, external_ports)),
                )
                if not each.impact.strands:
                    continue
            kept.append(each)
        return kept
