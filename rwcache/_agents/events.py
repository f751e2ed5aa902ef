"""What a registry adds to a cache's events: agents going down and coming up."""

import dataclasses
import heapq
import math
import operator
import time
from collections.abc import Iterable, Iterator

from rwcache._agents.agent import Agent
from rwcache._cache.store.entries import Entry
from rwcache._cache.store.log import Changes
from rwcache._cache.watching.events import EventKind, Narrator

_CLOCK_CHECK = 1.0  # expiry follows the wall clock, which can step while we sleep

_content = operator.attrgetter(
    *(f.name for f in dataclasses.fields(Agent) if f.name != "expires_at")
)


@dataclasses.dataclass(frozen=True, slots=True)
class AgentEvent:
    """What happened to one agent.

    An answer to a ping is a `changed`. One write can give `changed` and then `came-up`. A write
    that only moves `expires_at` gives no event, unless the agent goes down or comes up by it.

    Attributes:
        agent: The record after the event, or the last one of a removed agent.
        previous: The record that a write replaced, or None.
        merged: Whether this event sums up several writes.
    """

    kind: EventKind
    agent: Agent
    previous: Agent | None = None
    merged: bool = False


class AgentNarrator(Narrator[AgentEvent]):
    """Liveness is judged as of each commit, so a late delivery tells the same story."""

    needs_start = True
    ask_every = 0.1

    def __init__(self) -> None:
        self._down: set[str] = set()  # as far as the subscriber has been told
        self._timed: dict[str, Agent] = {}  # those whose liveness depends on the clock
        self._expiries: list[tuple[float, str]] = []  # a heap, with entries that are out of date
        self._moment = -math.inf

    def start(self, known: Iterable[Entry], moment: float) -> Iterator[None]:
        self._moment = moment
        for entry in known:
            self._note(entry.key, entry.value)
            yield None

    def patience(self) -> float:
        if not self._timed:
            return math.inf
        due = self._expiries[0][0] if self._expiries else math.inf
        return min(due - time.time(), _CLOCK_CHECK)

    def events(self, changes: Changes, merged: bool) -> Iterator[AgentEvent | None]:
        for key, entries in changes.items():
            yield None
            old, new = (entry.value if entry else None for entry in entries)
            was_down = key in self._down
            self._down.discard(key)
            self._timed.pop(key, None)
            if new is None:
                if old is not None:
                    yield AgentEvent(EventKind.REMOVED, old, old, merged)
                continue
            self._note(key, new)
            if old is None:
                yield AgentEvent(EventKind.ADDED, new, None, merged)
                continue
            if _content(old) != _content(new):
                yield AgentEvent(EventKind.CHANGED, new, old, merged)
            if was_down != (key in self._down):
                kind = EventKind.CAME_UP if was_down else EventKind.WENT_DOWN
                yield AgentEvent(kind, new, old, merged)
        if len(self._expiries) > 2 * len(self._timed) + 100:
            self._expiries = []
            for key, agent in self._timed.items():
                yield None
                if key not in self._down:
                    heapq.heappush(self._expiries, (agent.expires_at, key))

    def pass_time(self, moment: float, merged: Changes) -> Iterator[AgentEvent | None]:
        # A merged change may have renewed an agent in time, so there its record is the verdict.
        stepped_back, self._moment = moment < self._moment, moment
        for key, agent in self._timed.items() if stepped_back else ():
            yield None
            if key in self._down and moment < agent.expires_at and key not in merged:
                self._down.remove(key)
                heapq.heappush(self._expiries, (agent.expires_at, key))
                yield AgentEvent(EventKind.CAME_UP, agent)
        while self._expiries and self._expiries[0][0] <= moment:
            yield None
            _, key = heapq.heappop(self._expiries)
            if key in self._down or key in merged or key not in self._timed:
                continue
            if self._timed[key].expires_at <= moment:
                self._down.add(key)
                yield AgentEvent(EventKind.WENT_DOWN, self._timed[key])

    def _note(self, key: str, agent: Agent) -> None:
        alive = self._moment < agent.expires_at
        if not alive:
            self._down.add(key)
        if math.isfinite(agent.expires_at):
            self._timed[key] = agent
            if alive:
                heapq.heappush(self._expiries, (agent.expires_at, key))
