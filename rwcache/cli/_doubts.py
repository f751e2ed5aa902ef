"""The reasons why `alive` may be wrong, in the same words for every command."""

import time
from collections.abc import Iterable

from rwcache import Agent, ovn
from rwcache.cli import _output
from rwcache.cli._settings import Settings
from rwcache.ovn._commands import ping_interval

ANSWERS_OFF = (
    "answers to pings are switched off (SB_Global options:enable_chassis_nb_cfg_update=false), "
    "so a live agent cannot be told from a dead one"
)
NORTHD_WAIT = 5.0
TICK = 0.1


def northd_behind(pings: int) -> str:
    return (
        f"ovn-northd is behind by {_output.counted(pings, 'ping')}, which the Southbound database "
        "has not seen: is ovn-northd running?"
    )


def lasting_northd_lag(site: ovn.Site, wait: float) -> int:
    """Return the pings that northd is behind, or 0 if within `wait` it passes on those due now.

    Every ping puts northd behind for a moment, so one look proves nothing.
    """
    deadline = time.monotonic() + wait
    status = site.status()
    due = (status.nb_cfg or 0) + (status.northd_behind or 0)
    while (status.northd_behind or 0) > 0 and (status.nb_cfg or 0) < due:
        if time.monotonic() >= deadline:
            return status.northd_behind or 0
        time.sleep(TICK)
        status = site.status()
    return 0


def no_recent_ping(everyone: Iterable[Agent], down_after: float) -> str:
    """Return the complaint, or "" if some agent has answered a ping lately."""
    now = time.time()
    # A heartbeat far in the future comes from a bad clock, and must not pass for a recent one.
    ages = (abs(now - agent.heartbeat_at.timestamp()) for agent in everyone if agent.heartbeat_at)
    if any(age <= down_after for age in ages):
        return ""
    return f"no recent ping: no agent has answered one in the last {down_after:g} s"


def ping(site: ovn.Site, settings: Settings, *, wait: bool) -> ovn.PingResult:
    """Ping, and say on stderr who or what is to blame for missing answers."""
    result = site.ping(wait=wait, timeout=settings.answer_time)
    status = site.status()
    if status.answers_off:
        _output.note(ANSWERS_OFF)
    # A ping that was sent this moment has had no time to get through.
    if (wait or not result.sent) and (lag := lasting_northd_lag(site, 1.0)):
        _output.note(northd_behind(lag))
    elif result.unanswered and not status.answers_off:
        _output.note(
            f"no answer from {_output.some_of(result.unanswered)}; "
            "an agent counts as down once its heartbeat is old and it has missed two pings, "
            f"which are at least {ping_interval(settings.down_after):g} s apart"
        )
    return result


class Notices:
    """For a command that keeps running: says on stderr when a doubt begins, and when it ends."""

    def __init__(self, site: ovn.Site, *, connection: bool = False) -> None:
        self._site = site
        self._connection = connection
        self._told: set[str] = set()
        self._northd_kept_up_at = time.monotonic()

    def update(self) -> None:
        status, now = self._site.status(), time.monotonic()
        if self._connection:
            lost = f"lost {status.remote}: {status.problem}; serving the last state"
            self._tell(not status.connected, lost, "connected again")
        self._tell(status.answers_off, ANSWERS_OFF, "answers to pings are on again")
        if not status.connected or status.northd_behind is None:
            self._northd_kept_up_at = now
            return
        if status.northd_behind <= 0:
            self._northd_kept_up_at = now
        lasting = now - self._northd_kept_up_at >= NORTHD_WAIT
        if lasting or status.northd_behind <= 0:
            self._tell(lasting, northd_behind(status.northd_behind), "ovn-northd has caught up")

    def _tell(self, holds: bool, beginning: str, end: str) -> None:
        if holds != (end in self._told):
            self._told ^= {end}
            _output.note(beginning if holds else end)
