"""Waiting for agents to answer.

Answers are judged as they are received, so a reader of the registry delays nothing here. The waits
poll, so that the connection's thread has nobody to wake for each answer.
"""

import threading
import time
from collections.abc import Callable, Iterable

from rwcache._agents.liveness import ANSWER_TIME, behind
from rwcache.ovn._site.health import Health
from rwcache.ovn._site.source import AgentSource

_PROMPT_ANSWER = 2.0  # what a controller usually needs at most
_POLL = 0.02


class Answers:
    def __init__(self, source: AgentSource, closed: threading.Event) -> None:
        self._source = source
        self._closed = closed

    def wait(
        self, nb_cfg: int, before: Health, timeout: float, suspects: Iterable[str] | None = None
    ) -> tuple[str, ...]:
        """Return the agents that were alive `before`, and have not answered this ping in time.

        It waits for the `suspects` too, which are by default those that may only be late.
        """

        def is_silent(agent_id: str) -> bool:
            claims = self._source.roster.claims(agent_id)
            if not claims or agent_id not in before:
                return False
            state = claims[0].state(agent_id)
            pings = behind(state.reached, nb_cfg)
            # One that was past this ping all along has its counter from a rebuilt database.
            is_stale = pings < 0 or state.missed(nb_cfg) is None
            return pings > 0 or (is_stale and state.counter == before.state(agent_id).counter)

        alive = set(filter(before.is_alive, before.entries))
        late = filter(before.may_be_late, before.entries) if suspects is None else suspects
        left = self._wait_while(is_silent, [*alive, *late], timeout)
        return tuple(sorted(filter(is_silent, alive.intersection(left))))

    def wait_until_alive(self, agent_ids: Iterable[str], timeout: float) -> bool:
        return not self._wait_while(self._is_down, list(agent_ids), timeout)

    def wait_for_the_late(self, health: Health, down: list[str], timeout: float) -> None:
        """Give these the rest of their time for the last ping: little, if they are far behind."""
        deadline = time.monotonic() + timeout
        late = list(filter(health.may_be_late, down))
        # A controller that is starting answers without a ping.
        is_starting = any(health.entry(key).controller.starting for key in late)
        rest = ANSWER_TIME - (0 if is_starting else self._source.ping_age())
        until = min(deadline, time.monotonic() + rest)
        glance = _PROMPT_ANSWER - (self._source.unpinged_for() or 0)
        self.wait_until_alive(down, min(glance, timeout))
        self.wait_until_alive(late, until - time.monotonic())

    def _is_down(self, agent_id: str) -> bool:
        claims = self._source.roster.claims(agent_id)
        return bool(claims) and claims[0].expires_at(claims[0].state(agent_id)) <= time.time()

    def _wait_while(
        self, is_awaited: Callable[[str], bool], agent_ids: list[str], timeout: float
    ) -> list[str]:
        """Return the ids not yet cleared. Each look stops at the first that is still awaited."""
        deadline = time.monotonic() + timeout
        while True:
            while agent_ids and not is_awaited(agent_ids[-1]):
                agent_ids.pop()
            left = deadline - time.monotonic()
            if not agent_ids or left <= 0 or self._closed.wait(min(left, _POLL)):
                return agent_ids
