"""One agent's part of a Chassis_Private row, and the rule for whether it is alive.

An agent that falls two pings behind gets a deadline, which leaves it the time to answer. Only an
answer lifts that deadline. Whatever else happens to nb_cfg or to the agent's row, it stands.
"""

from typing import NamedTuple

from rwcache._agents import liveness
from rwcache._agents.agent import EXPIRED, NEVER, AgentType
from rwcache.ovn._client.log import LOG

_LAST_MILLISECOND = 253_402_300_799_000  # a datetime ends with the year 9999
_CLOCK_SLACK = 5.0  # by which a host's clock may be ahead of ours, and still be believed


class AgentState(NamedTuple):
    """What sets one agent of an entry apart from the others."""

    id: str
    type: AgentType
    description: str
    counter: int | None  # None: unreadable
    heartbeat: float | None  # by its host's clock
    heard_at: float | None  # the heartbeat, as far as we believe it
    starting: bool  # it has registered, and has not answered since
    reached: int  # the last ping that it counts as having answered
    deadline: float  # when it goes down, unless it answers

    def missed(self, nb_cfg: int) -> int | None:
        """Return how many pings it has not answered, or None if its counter does not tell."""
        pings = liveness.behind(self.reached, nb_cfg)
        # With a deadline and yet not behind, its counter is older than the Northbound database.
        return None if self.deadline != NEVER and pings < 2 else pings

    def keeps_up(self, nb_cfg: int) -> bool:
        return self.deadline == NEVER and liveness.keeps_up(self.reached, nb_cfg)


class Observer(NamedTuple):
    """Reads the agents of one update. `former` is always the same agent as we last knew it."""

    now: float
    nb_cfg: int | None = None  # without it, nobody is judged
    down_after: float = 0.0
    watched: bool = False  # we have seen an earlier state, so what is new has just happened
    pinged: bool = False  # nb_cfg has moved in this update

    def controller(
        self,
        name: str,
        kind: AgentType,
        description: str,
        counter: int,
        milliseconds: int,
        former: AgentState | None,
    ) -> AgentState:
        heartbeat = heard_at = parse_heartbeat(milliseconds)
        if former is not None and former.heartbeat == heartbeat:
            heard_at = former.heard_at
        elif heartbeat is not None and heartbeat > self.now + _CLOCK_SLACK:
            # A time in the future proves nothing. An answer that we saw arrive does.
            heard_at = self.now if former is not None and former.counter != counter else None
        starting = counter == 0 and heartbeat is None
        moved = former is None or former.counter != counter or former.heartbeat != heartbeat
        standing = self._judge(former, moved, starting, counter, heard_at)
        return AgentState(
            name, kind, description, counter, heartbeat, heard_at, starting, *standing
        )

    def python_agent(
        self,
        agent_id: str,
        kind: AgentType,
        description: str,
        counter_text: str | None,
        controller: AgentState,
        former: AgentState | None,
    ) -> AgentState:
        """A Python agent borrows the controller's heartbeat, as of when its counter last moved."""
        starting = counter_text is None
        counter = 0 if counter_text is None else _counter(counter_text, agent_id, former)
        if counter is None:
            return AgentState(agent_id, kind, description, None, *_beat(former), False, 0, EXPIRED)
        moved = former is None or former.counter != counter or former.starting != starting
        # After a burst of pings its answers land in any order, and the last may be an old one. So
        # whatever we see it write stands for the latest ping. A VPN agent registers with a 0.
        is_seen = former is not None or starting or (self.watched and counter == 0)
        reached = self.nb_cfg if is_seen and self.nb_cfg is not None else counter
        if former is None:
            is_recent = self.nb_cfg is None or liveness.keeps_up(reached, self.nb_cfg)
            lender = controller if is_recent else None
        else:
            lender = controller if moved or (starting and former.heartbeat is None) else former
        heartbeat, heard_at = _beat(lender)
        standing = self._judge(former, moved, starting, reached, heard_at)
        return AgentState(
            agent_id, kind, description, counter, heartbeat, heard_at, starting, *standing
        )

    def _judge(
        self,
        former: AgentState | None,
        moved: bool,
        starting: bool,
        reached: int,
        heard_at: float | None,
    ) -> tuple[int, float]:
        """Return the last ping that an agent has answered, and its deadline."""
        deadline = NEVER
        # To register is not to answer, and nor is a row that has been restored from a backup. These
        # earn a new start only for an agent that was alive.
        if former is not None and (
            not moved
            or (former.deadline <= self.now and (starting or self._is_restored(former, heard_at)))
        ):
            reached, deadline = former.reached, former.deadline
        is_behind = self.nb_cfg is not None and not liveness.keeps_up(reached, self.nb_cfg)
        if is_behind and deadline == NEVER:
            deadline = EXPIRED if heard_at is None else heard_at + self.down_after
            # On first sight, we do not know since when it has been behind.
            if former is not None or (starting and self.watched):
                to_answer = min(liveness.ANSWER_TIME, self.down_after)
                deadline = max(deadline, self.now + (self.down_after if starting else to_answer))
        return reached, deadline

    def _is_restored(self, former: AgentState, heard_at: float | None) -> bool:
        """Whether its heartbeat has gone back, to a time too long ago to be that of an answer."""
        limit = min(former.heard_at or 0, self.now - self.down_after)
        return heard_at is not None and heard_at < limit


def _beat(lender: AgentState | None) -> tuple[float | None, float | None]:
    return (None, None) if lender is None else (lender.heartbeat, lender.heard_at)


def parse_heartbeat(milliseconds: int) -> float | None:
    return milliseconds / 1000 if 0 < milliseconds <= _LAST_MILLISECOND else None


def _counter(text: str, agent_id: str, former: AgentState | None) -> int | None:
    try:
        return int(text)
    except ValueError:
        if former is None or former.counter is not None:
            LOG.warning("Agent %r counts as down: its counter is %.50r", agent_id, text)
        return None
