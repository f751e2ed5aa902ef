"""How a command pings, waits for ovn-northd and the answers, and explains any silence."""

import math
from typing import NamedTuple

from rwcache import ovn
from rwcache.cli import _control_plane, _output
from rwcache.cli._settings import Settings
from rwcache.ovn._admin import words
from rwcache.ovn._connect import parts_of
from rwcache.ovn._site.pings import NORTHD_TIME, Attempt


class PingOutcome(NamedTuple):
    attempt: Attempt
    held_up: bool  # by ovn-northd, or because answers are off
    silent: tuple[str, ...]


def refresh_liveness(site: ovn.Site, settings: Settings) -> None:
    """Give every agent a ping to answer, and say on stderr who or what is to blame for silence."""
    found = parts_of(site).pings.examine(
        None, ping=True, timeout=settings.timeout, northd_patience=_northd_patience(settings)
    )
    _explain_silence(site, found.lag, found.silent)


def send_ping(site: ovn.Site, settings: Settings, *, wait: bool) -> PingOutcome:
    """Answers to an earlier ping do not show who is alive now. So `wait` waits for a new one."""
    source, pings, _ = parts_of(site)
    before, attempt = source.health(), pings.send()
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
    _explain_silence(site, lag, silent)
    return PingOutcome(attempt, held_up, silent)


def _explain_silence(site: ovn.Site, lag: int, silent: tuple[str, ...]) -> None:
    if site.status().answers_off:
        _output.note(_control_plane.ANSWERS_OFF)
    if lag:
        _output.note(_control_plane.northd_behind(lag))
    if silent:
        _output.note(
            f"no answer from {words.some_of(silent)}; "
            "an agent counts as down once its heartbeat is old and it has missed two pings, "
            f"which are usually {parts_of(site).pings.interval:g} s apart"
        )


def wait_for_northd(site: ovn.Site, settings: Settings) -> int:
    """Return the pings that ovn-northd is lastingly behind."""
    return parts_of(site).pings.wait_for_northd(_northd_patience(settings))


def _northd_patience(settings: Settings) -> float:
    return min(NORTHD_TIME, settings.timeout)
