"""When a ping may be sent, who has answered it, and whether ovn-northd passes pings on."""

import math
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from rwcache._agents.liveness import ANSWER_TIME, behind
from rwcache.ovn import _commands
from rwcache.ovn._census import Census, Roster
from rwcache.ovn._client.link import Connection, execute
from rwcache.ovn._client.log import SparseLog
from rwcache.ovn._feed import ANSWERS_OPTION, Feed, NorthboundCounter
from rwcache.ovn._rows import PYTHON_AGENTS
from rwcache.ovn.errors import OperationError, OvnError

NORTHD_TIME = 5.0  # for passing a ping on
ANSWERS_OFF = f"controllers answer no pings: SB_Global has options:{ANSWERS_OPTION}=false"
_POLL = 0.05


def ping_interval(down_after: float) -> float:
    """Neutron's limit, for the whole deployment."""
    return max(down_after // 2, 1)


class Attempt(NamedTuple):
    """A ping that we sent, or else the last one of anybody's."""

    sent: bool
    nb_cfg: int
    due_in: float  # seconds until the next may be sent: infinite if time alone will not help
    made_at: float


class _Debt(NamedTuple):
    """A ping that ovn-northd has yet to pass on."""

    nb_cfg: int
    noticed_at: float


class Pings:
    def __init__(
        self, feed: Feed, roster: Roster, nb: Connection | None, down_after: float, timeout: float
    ) -> None:
        self.interval = ping_interval(down_after)
        self.northbound = None if nb is None else NorthboundCounter(nb)
        self._feed = feed
        self._roster = roster
        self._nb = nb
        self._timeout = timeout
        self._debt: _Debt | None = None
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()
        if self.northbound is not None:
            self.northbound.close()

    # Sending

    def send(self) -> Attempt:
        """Ping, if it is time to."""
        if self._nb is None:
            raise OperationError("a ping needs the Northbound database: pass nb")
        ping, now = _commands.Ping(self.interval, self._pause_after), time.time()
        execute(self._nb, ping, self._timeout)
        return Attempt(ping.sent, ping.nb_cfg, ping.due_in, now)

    def send_after(self, old: Attempt, patience: float) -> Attempt:
        """Wait for our turn and ping, unless another client does first or pings cannot work."""
        new = old
        while not new.sent and new.nb_cfg == old.nb_cfg:
            if new.due_in < math.inf:
                self._closed.wait(min(new.due_in, 1.0))
            elif self._feed.answers_off or self.wait_for_northd(patience):
                break
            elif self.northd_behind is None:
                raise OperationError("lost a database while waiting for our turn to ping")
            new = self.send()
        return new

    def keep_sending(self, every: float) -> None:
        """Until we are closed. The pause counts from the last ping, whoever sent it."""
        log = SparseLog()
        pause = 0.0
        while not self._closed.wait(pause):
            pause = every
            try:
                attempt = self.send()
            except OvnError as error:
                if not self._closed.is_set():
                    log.warn("failed", "A periodic ping failed: %s", error)
                continue
            pause = min(every, attempt.due_in + max(every - self.interval, 0))
            if self._feed.answers_off:
                log.warn("off", "Not pinging, since %s", ANSWERS_OFF)
            elif self.northd_lag():
                log.warn("behind", "Not pinging, since ovn-northd is behind: is it running?")

    def _pause_after(self, nb_cfg: int) -> float:
        """Neutron takes a host for dead after two pings, even if it had no way to answer them.

        ovn-northd can deliver a ping late, so the agents' time counts from its arrival.
        """
        nodes = self._feed.nodes
        if self._feed.answers_off or behind(nodes.nb_cfg or 0, nb_cfg) > 0:
            return math.inf
        members = (member for node in nodes.local() for member in node.members)
        if nodes.nb_cfg == nb_cfg and any(member.missed(nb_cfg) == 1 for member in members):
            return min(self.interval, ANSWER_TIME) - nodes.ping_age()
        return 0

    # The answers

    def wait_for_answers(self, ping: Attempt, before: Census, timeout: float) -> tuple[str, ...]:
        """Return the agents that were alive `before`, and have not answered in time."""

        def is_silent(agent_id: str) -> bool:
            member = self._roster.member(agent_id)
            if member is None:
                return False
            if member.starting and member.type in PYTHON_AGENTS:
                # It answers only a ping that comes after it has registered.
                return ping.sent and (member.asked_at or 0) < ping.made_at
            missed = member.missed(ping.nb_cfg)
            # One that was past this ping all along has its counter from a rebuilt database.
            unmoved = member.counter == before.nodes[agent_id].member(agent_id).counter
            return missed is None or missed > 0 or (missed < 0 and unmoved)

        def all_answered() -> bool:
            while awaited and not is_silent(awaited[-1]):
                awaited.pop()
            return not awaited

        alive = set(filter(before.is_alive, before.nodes))
        awaited = [*alive, *filter(before.may_be_late, before.nodes)]
        self._feed.wait_until(all_answered, timeout)
        return tuple(sorted(filter(is_silent, alive.intersection(awaited))))

    def wait_for_the_late(self, agent_ids: Iterable[str], timeout: float) -> None:
        """Give those that only seem to be down the rest of their time to answer the last ping."""
        census = self._roster.census()
        late = [key for key in agent_ids if key in census.nodes and census.may_be_late(key)]
        if not any(census.nodes[key].controller.starting for key in late):  # which needs no ping
            timeout = min(timeout, ANSWER_TIME - self._feed.nodes.ping_age())

        def all_answered() -> bool:
            now = self._roster.census()
            return not any(key in now.nodes and now.may_be_late(key) for key in late)

        self._feed.wait_until(all_answered, timeout)

    # ovn-northd

    @property
    def northd_behind(self) -> int | None:
        """The pings that have not reached the Southbound database, or None if we cannot know."""
        sent = self.northbound.nb_cfg if self.northbound else None
        arrived = self._feed.nodes.nb_cfg
        if sent is None or arrived is None or not self._feed.status().connected:
            return None
        return max(behind(arrived, sent), 0)

    def northd_lag(self, patience: float = NORTHD_TIME) -> int:
        """Return `northd_behind` if one ping has been due for `patience` seconds, or else 0.

        Every ping puts ovn-northd behind for a moment, so the first look proves nothing.
        """
        arrived, pings = self._feed.nodes.nb_cfg or 0, self.northd_behind
        debt, now = self._debt, time.monotonic()
        if not pings:
            self._debt = None
            return 0
        if debt is None or behind(arrived, debt.nb_cfg) <= 0:
            debt = self._debt = _Debt(arrived + pings, now)
        return pings if now - debt.noticed_at >= patience else 0

    def wait_for_northd(self, patience: float) -> int:
        """Return `northd_lag` as soon as it is known for the pings that are due now."""
        lag, debt = self.northd_lag(patience), self._debt
        while not lag and debt is not None and debt is self._debt:
            time.sleep(_POLL)
            lag = self.northd_lag(patience)
        return lag
