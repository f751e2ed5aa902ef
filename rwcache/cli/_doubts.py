"""The reasons why `alive` may be wrong, in the same words for every command."""

import math
from typing import NamedTuple

from rwcache import ovn
from rwcache.cli import _output
from rwcache.cli._settings import Settings
from rwcache.ovn._admin import words
from rwcache.ovn._connect import parts_of
from rwcache.ovn._site.census import Census
from rwcache.ovn._site.pings import NORTHD_TIME, Attempt

ANSWERS_OFF = (
    "answers to pings are switched off (NB_Global options:enable_chassis_nb_cfg_update=false), "
    "so a live agent cannot be told from a dead one"
)


def northd_behind(pings: int) -> str:
    return (
        f"ovn-northd is behind by {words.counted(pings, 'ping')}, which the Southbound database "
        "has not seen: is ovn-northd running, and is that database writable?"
    )


def wait_for_northd(site: ovn.Site, settings: Settings) -> int:
    """Return the pings that ovn-northd is lastingly behind."""
    return parts_of(site).pings.wait_for_northd(_northd_patience(settings))


def _northd_patience(settings: Settings) -> float:
    return min(NORTHD_TIME, settings.timeout)


def no_recent_ping(census: Census) -> str:
    """Return the complaint, or "" if some agent has answered a ping lately, or there is none."""
    if not census.nodes or census.has_recent_answer():
        return ""
    return f"no recent ping: no agent has answered one in the last {census.down_after:g} s"


class Outcome(NamedTuple):
    attempt: Attempt
    held_up: bool  # by ovn-northd, or because answers are off
    silent: tuple[str, ...]


def examine(site: ovn.Site, settings: Settings) -> None:
    """Give every agent a ping to answer, and say on stderr who or what is to blame for silence."""
    found = parts_of(site).pings.examine(
        None, ping=True, timeout=settings.timeout, northd_patience=_northd_patience(settings)
    )
    _blame(site, found.lag, found.silent)


def ping(site: ovn.Site, settings: Settings, *, wait: bool) -> Outcome:
    """Answers to an earlier ping do not show who is alive now. So `wait` waits for a new one."""
    source, pings, _ = parts_of(site)
    before, attempt = source.census(), pings.send()
    if wait and not attempt.sent:
        if 1 < attempt.due_in < math.inf:
            _output.note(f"somebody has just pinged; waiting {attempt.due_in:.0f} s for our turn")
        attempt = pings.send_after(attempt, _northd_patience(settings))
    # A ping that was sent this moment has had no time to get through.
    lag = wait_for_northd(site, settings) if wait or not attempt.sent else 0
    held_up = bool(lag) or site.status().answers_off
    silent: tuple[str, ...] = ()
    if wait and not held_up:
        silent = pings.answers.wait(attempt.nb_cfg, before, settings.answer_time)
    _blame(site, lag, silent)
    return Outcome(attempt, held_up, silent)


def _blame(site: ovn.Site, lag: int, silent: tuple[str, ...]) -> None:
    if site.status().answers_off:
        _output.note(ANSWERS_OFF)
    if lag:
        _output.note(northd_behind(lag))
    if silent:
        _output.note(
            f"no answer from {words.some_of(silent)}; "
            "an agent counts as down once its heartbeat is old and it has missed two pings, "
            f"which are usually {parts_of(site).pings.interval:g} s apart"
        )


class Notices:
    """For a command that keeps running: says on stderr when a doubt begins, and when it ends."""

    def __init__(self, site: ovn.Site, *, connection: bool = False) -> None:
        self._site = site
        self._connection = connection
        self._told: set[str] = set()

    def update(self) -> None:
        status, pings = self._site.status(), parts_of(self._site).pings
        if self._connection:
            lost = f"lost {status.remote}: {status.problem}; serving the last state"
            self._tell(not status.connected, lost, "connected again")
        if self._connection and pings.northbound is not None:
            lost = f"lost the Northbound database: {pings.northbound.problem()}; cannot ping"
            self._tell(not status.nb_connected, lost, "the Northbound database is back")
        self._tell(status.answers_off, ANSWERS_OFF, "answers to pings are on again")
        if (lag := pings.northd_lag()) or status.northd_behind == 0:
            self._tell(bool(lag), northd_behind(lag), "ovn-northd has caught up")

    def _tell(self, holds: bool, beginning: str, end: str) -> None:
        if holds != (end in self._told):
            self._told ^= {end}
            _output.note(beginning if holds else end)
