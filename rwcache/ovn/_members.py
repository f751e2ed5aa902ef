"""One agent's part of a Chassis_Private row, and what we remember of it from earlier states."""

import time
from typing import NamedTuple

from rwcache._agents import liveness
from rwcache._agents.agent import AgentType
from rwcache.ovn._client.log import LOG

_LAST_MILLISECOND = 253_402_300_799_000  # a datetime ends with the year 9999
_CLOCK_SLACK = 5.0  # by which a host's clock may be ahead of ours, and still be believed


class Member(NamedTuple):
    """What sets one agent of a node apart from the others."""

    id: str
    type: AgentType
    description: str
    counter: int | None  # None: unreadable
    heartbeat: float | None  # by its host's clock
    heard_at: float | None  # the heartbeat, as far as we believe it
    starting: bool  # it has registered, and has not answered since
    asked_at: float | None = None  # when it registered, or nb_cfg jumped: it gets time to answer
    outdated: bool = False  # the counter has been ahead of nb_cfg, and has not moved since

    def missed(self, nb_cfg: int) -> int | None:
        """Return how many pings it has not answered, or None if its counter does not tell."""
        if self.counter is None or self.outdated:
            return None
        return liveness.behind(self.counter, nb_cfg)

    def keeps_up(self, nb_cfg: int) -> bool:
        counter = self.counter
        return counter is not None and not self.outdated and liveness.keeps_up(counter, nb_cfg)

    def is_ahead(self, nb_cfg: int | None) -> bool:
        return nb_cfg is not None and liveness.behind(self.counter or 0, nb_cfg) < 0

    def expiry(self, nb_cfg: int | None, down_after: float) -> float:
        start = self.heard_at if self.asked_at is None else max(self.asked_at, self.heard_at or 0)
        return liveness.expiry(self.counter, start, None if self.outdated else nb_cfg, down_after)


class Sighting(NamedTuple):
    """The circumstances in which a row is read."""

    nb_cfg: int | None
    watched: bool  # we have seen an earlier state, so what is new in this one has just happened

    def controller(
        self,
        name: str,
        kind: AgentType,
        description: str,
        counter: int,
        milliseconds: int,
        former: Member | None,
    ) -> Member:
        heartbeat = heard_at = (
            milliseconds / 1000 if 0 < milliseconds <= _LAST_MILLISECOND else None
        )
        if former is not None and former.heartbeat == heartbeat:
            heard_at = former.heard_at
        elif heartbeat is not None and heartbeat > (now := time.time()) + _CLOCK_SLACK:
            # A time in the future proves nothing. An answer that we saw arrive does.
            heard_at = now if former is not None and former.counter != counter else None
        starting = counter == 0 and heartbeat is None
        member = Member(name, kind, description, counter, heartbeat, heard_at, starting)
        return self._remembering(member, former)

    def helper(
        self,
        agent_id: str,
        kind: AgentType,
        description: str,
        counter_text: str | None,
        controller: Member,
        former: Member | None,
    ) -> Member:
        """A Python agent borrows the controller's heartbeat, as of when its counter last moved."""
        counter = 0 if counter_text is None else _counter(counter_text, agent_id, former)
        # A VPN agent registers with a copy of the controller's counter, which is 0 after a restart.
        starting = counter_text is None or (counter == 0 and controller.asked_at is not None)
        if counter is None:
            lender = former
        elif former is None:
            recent = starting or self.nb_cfg is None or liveness.keeps_up(counter, self.nb_cfg)
            lender = controller if recent else None
        elif counter != former.counter or (starting and former.heartbeat is None):
            lender = controller
        else:
            lender = former
        beat = (None, None) if lender is None else (lender.heartbeat, lender.heard_at)
        member = Member(agent_id, kind, description, counter, *beat, starting)
        return self._remembering(member, former)

    def _remembering(self, member: Member, former: Member | None) -> Member:
        """Add what the row does not tell, since it takes earlier states to know it."""
        asked_at, outdated = None, member.is_ahead(self.nb_cfg)
        if former is not None:
            silent = (former.counter, former.heartbeat) == (member.counter, member.heartbeat)
            asked_at, outdated = former.asked_at, outdated or (former.outdated and silent)
        if member.starting and self.watched and (former is None or former.counter != 0):
            asked_at = time.time()
        if asked_at is None and not outdated:
            return member
        return member._replace(asked_at=asked_at, outdated=outdated)


def parse_counter(text: str) -> int | None:
    try:
        return int(text)
    except ValueError:
        return None


def _counter(text: str, agent_id: str, former: Member | None) -> int | None:
    counter = parse_counter(text)
    if counter is None and (former is None or former.counter is not None):
        LOG.warning("Agent %r counts as down: its counter is %.50r", agent_id, text)
    return counter
