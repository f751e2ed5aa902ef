"""How a command pings, waits for ovn-northd and the answers, and explains any silence."""

import math
from typing import NamedTuple

from rwcache.cli import _output
from rwcache.cli._settings import Settings
from rwcache.ovn._admin import Admin, Faults, words
from rwcache.ovn._site.northd import NORTHD_TIME
from rwcache.ovn._site.pings import Attempt


class PingOutcome(NamedTuple):
    attempt: Attempt
    held_up: bool  # by ovn-northd, or because answers are off
    silent: tuple[str, ...]


def refresh_liveness(admin: Admin, settings: Settings) -> None:
    """Give every agent a ping to answer, and say on stderr who or what is to blame for silence."""
    patience = northd_patience(settings)
    found = admin.pings.examine(None, ping=True, timeout=settings.timeout, northd_patience=patience)
    _explain_silence(admin, admin.faults(patience), found.silent)


def send_ping(admin: Admin, settings: Settings, *, wait: bool) -> PingOutcome:
    """Answers to an earlier ping do not show who is alive now. So `wait` waits for a new one."""
    pings, patience = admin.pings, northd_patience(settings)
    before, attempt = admin.health(), pings.send()
    if wait and not attempt.sent:
        if 1 < attempt.due_in < math.inf:
            _output.note(f"somebody has just pinged; waiting {attempt.due_in:.0f} s for our turn")
        attempt = pings.send_after(attempt, patience)
    # A ping that was sent this moment has had no time to get through.
    faults = admin.faults(patience, wait=wait or not attempt.sent)
    held_up = bool(faults.northd or faults.answers_off)
    silent: tuple[str, ...] = ()
    if wait and not held_up:
        silent = pings.answers.wait(attempt.nb_cfg, before, settings.answer_time)
    _explain_silence(admin, faults, silent)
    return PingOutcome(attempt, held_up, silent)


def northd_patience(settings: Settings) -> float:
    return min(NORTHD_TIME, settings.timeout)


def _explain_silence(admin: Admin, faults: Faults, silent: tuple[str, ...]) -> None:
    for fault in filter(None, (faults.answers_off, faults.northd)):
        _output.note(fault)
    if silent:
        _output.note(
            f"no answer from {words.some_of(silent, 10)}; "
            "an agent counts as down once its heartbeat is old and it has missed two pings, "
            f"which are usually {admin.pings.interval:g} s apart"
        )
