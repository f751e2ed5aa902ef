"""When a ping may be sent, and the pings that a site sends by itself."""

import dataclasses
import math
import threading
import time
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, TypeAlias

from rwcache._agents.liveness import ANSWER_TIME, behind
from rwcache.ovn._client.link import Connection, execute, join
from rwcache.ovn._client.log import SparseLog
from rwcache.ovn._follow.lifetime import check_seconds
from rwcache.ovn._follow.status import Status
from rwcache.ovn._site.answers import Answers
from rwcache.ovn._site.commands import Ping
from rwcache.ovn._site.health import Health
from rwcache.ovn._site.northd import NORTHD_TIME, Northd
from rwcache.ovn._site.source import ANSWERS_OPTION, AgentSource
from rwcache.ovn.errors import OperationError, OvnError, RefusedError

PingEvery: TypeAlias = float | Literal["auto"] | None

# We read the option in SB_Global, but ovn-northd overwrites that with NB_Global's.
ANSWERS_OFF = f"controllers answer no pings: NB_Global has options:{ANSWERS_OPTION}=false"
_URGENT_INTERVAL = 5.0  # at least, between any client's ping and one that is to clear a suspect
_LOAD_POLL = 0.2


def ping_interval(down_after: float) -> float:
    """Neutron's limit, for the whole deployment."""
    return max(down_after // 2, 1)


def check_ping_every(ping_every: PingEvery, nb: object) -> None:
    if ping_every is not None and ping_every != "auto":
        check_seconds(ping_every=ping_every)
        if nb is None:
            raise ValueError("ping_every needs the Northbound database: pass nb")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PingResult:
    """True if this call sent the ping.

    It is false if somebody had pinged too recently, or if agents could not answer: `status()`
    tells. `nb_cfg` is the number of this ping, or else of the last one. After a wait, `unanswered`
    has the ids of the live agents that did not answer it.
    """

    sent: bool
    nb_cfg: int
    unanswered: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.sent


class Examination(NamedTuple):
    northd_stalls: bool  # a ping has waited for all of our patience
    silent: tuple[str, ...]  # they were alive, and have not answered
    unsure: tuple[str, ...]  # they count as down, but have had no fresh ping and time to answer


class Pings:
    def __init__(
        self,
        source: AgentSource,
        nb: Connection | None,
        timeout: float,
        is_connected: Callable[[], bool],
    ) -> None:
        self.interval = ping_interval(source.down_after)
        self.northd: Northd | None = None
        if nb is not None:
            self.northd = Northd(nb, lambda: source.roster.nb_cfg if is_connected() else None)
        self._source = source
        self._nb = nb
        self._timeout = timeout
        self._closed = threading.Event()
        self.answers = Answers(source, self._closed)
        self._thread: threading.Thread | None = None

    def start(self, every: PingEvery) -> None:
        """Keep pinging until we are closed."""
        if every is not None and self._nb is not None:
            # By default we are only a stand-in, so the others get their turn first.
            pauses = (self.interval, self.interval) if every == "auto" else (0, every)
            thread = threading.Thread(
                target=self._keep_sending, args=pauses, name="rwcache-ping", daemon=True
            )
            thread.start()
            self._thread = thread

    def close(self, deadline: float) -> None:
        self._closed.set()
        if self.northd is not None:
            self.northd.close()
        if self._thread is not None:
            join(self._thread, deadline)

    def describe(self, status: Status, is_open: bool) -> Status:
        """Add what only a site has."""
        source, northd = self._source, self.northd
        return dataclasses.replace(
            status,
            problem=status.problem or (ANSWERS_OFF if source.answers_off else ""),
            nb_cfg=source.roster.nb_cfg,
            northd_behind=northd.behind() if northd else None,
            northd_wait=northd.waited() if northd else None,
            answers_off=source.answers_off,
            nb_connected=is_open and northd.is_connected if northd else None,
            unpinged_for=source.unpinged_for(),
        )

    def northd_stalls(self, patience: float) -> bool:
        """Wait for the pings that are on their way. Return True if one takes longer than this."""
        return self.northd is not None and self.northd.wait(patience)

    def ping(self, wait: bool, timeout: float) -> PingResult:
        before = self._source.roster.health() if wait else None
        attempt = self.send()
        silent = self.answers.wait(attempt.nb_cfg, before, timeout) if before else ()
        return PingResult(sent=attempt.sent, nb_cfg=attempt.nb_cfg, unanswered=silent)

    def send(self, interval: float = math.inf) -> Ping:
        """Ping, if it is time to. `interval` can shorten the usual one."""
        if self._nb is None or self.northd is None:
            raise OperationError("a ping needs the Northbound database: pass nb")
        ping = Ping(min(interval, self.interval), self._pause_after)
        try:
            execute(self._nb, ping, self._timeout)
        except RefusedError as error:
            self.northd.refusal = str(error)
            raise
        return ping

    def send_after(self, old: Ping, patience: float) -> Ping:
        """Wait for our turn and ping, unless another client does first or pings cannot work."""
        return self._send_after(old, patience, self.interval, self._closed.wait)

    def examine(
        self,
        agent_ids: Iterable[str] | None,
        *,
        ping: bool,
        timeout: float,
        northd_patience: float = NORTHD_TIME,
    ) -> Examination:
        """For a command, which has no memory: give the agents that seem down a chance to answer.

        Without `ping` it only waits for answers that may be on their way. None means all agents.
        """
        deadline = time.monotonic() + timeout
        before = self._source.roster.health()
        wanted = [*before.entries, *before.unlisted] if agent_ids is None else agent_ids
        down = list(filter(before.could_answer, wanted))
        late = list(filter(before.may_be_late, down))
        # A controller catches up by itself, so it is suspect only while the last ping is young.
        suspects = down if self._source.ping_age() < ANSWER_TIME else late
        attempt = self._send_for(late, before, deadline, northd_patience) if ping else None
        is_stalled = self.northd_stalls(northd_patience)
        left, silent = deadline - time.monotonic(), tuple[str, ...]()
        if is_stalled or self._source.answers_off:
            return Examination(is_stalled, silent, tuple(late))
        if attempt is None:
            self.answers.wait_for_the_late(before, down, left)
        else:
            silent = self.answers.wait(attempt.nb_cfg, before, min(ANSWER_TIME, left), suspects)
        after = self._source.roster.health()
        unsure = filter(after.may_be_late, late)
        if left >= min(ANSWER_TIME, before.down_after):
            is_fresh = after.nb_cfg != before.nb_cfg
            unsure = filter(lambda key: not is_fresh and after.needs_a_ping(key), unsure)
        return Examination(is_stalled, silent, tuple(unsure))

    def _send_for(self, late: list[str], health: Health, deadline: float, patience: float) -> Ping:
        """Ping, and sooner than is usual if that may clear a Python agent among these."""
        awaited = [key for key in late if health.entry(key).controller.id != key]
        if not awaited:
            return self.send()

        def pause(seconds: float) -> bool:
            left = deadline - time.monotonic()
            return self.answers.wait_until_alive(awaited, min(seconds, left)) or left <= seconds

        attempt = self.send(_URGENT_INTERVAL)
        # A ping that is still with ovn-northd, or that came after `health`, is as good as ours.
        if attempt.nb_cfg != health.nb_cfg:
            return attempt
        return self._send_after(attempt, patience, _URGENT_INTERVAL, pause)

    def _send_after(
        self, old: Ping, patience: float, interval: float, pause: Callable[[float], bool]
    ) -> Ping:
        """`pause(seconds)` returns True if we are to give up."""
        new = old
        while not new.sent and new.nb_cfg == old.nb_cfg:
            if new.due_in < math.inf:
                if pause(min(new.due_in, 1.0)):
                    break
            elif self._source.answers_off or self.northd_stalls(patience):
                break
            elif self.northd is None or self.northd.behind() is None:
                raise OperationError("lost a database while waiting for our turn to ping")
            new = self.send(interval)
        return new

    def _keep_sending(self, pause: float, every: float) -> None:
        """After the first pause, each counts from the last ping, whoever sent it."""
        log = SparseLog()
        first_at = time.monotonic() + pause
        while self._source.unpinged_for() is None:
            if self._closed.wait(_LOAD_POLL):
                return
        pause = first_at - time.monotonic()
        while not self._closed.wait(pause):
            if self._source.has_seen_a_ping and (pause := every - self._source.ping_age()) > 0:
                continue
            pause = every
            try:
                attempt = self.send()
            except OvnError as error:
                if not self._closed.is_set():
                    log.warn("failed", "A periodic ping failed: %s", error)
                continue
            pause = min(every, attempt.due_in + max(every - self.interval, 0))
            if self._source.answers_off:
                log.warn("off", "Not pinging, since %s", ANSWERS_OFF)
            elif self.northd and (self.northd.waited() or 0) >= NORTHD_TIME:
                log.warn("behind", "Not pinging, since ovn-northd is behind: is it running?")

    def _pause_after(self, nb_cfg: int) -> float:
        """Neutron takes a host for dead after two pings, even if it had no way to answer them.

        ovn-northd can deliver a ping late, so the agents' time counts from its arrival.
        """
        source, roster = self._source, self._source.roster
        if source.answers_off or roster.nb_cfg is None or behind(roster.nb_cfg, nb_cfg) > 0:
            return math.inf
        states = (state for entry in roster.local() for state in entry.states)
        if roster.nb_cfg == nb_cfg and any(state.missed(nb_cfg) == 1 for state in states):
            return min(self.interval, ANSWER_TIME) - source.ping_age()
        return 0
