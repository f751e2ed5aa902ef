"""`rwcache ping`, and how any command pings, waits for the answers and explains silence."""

import math
from argparse import Namespace

from rwcache.cli import _output, _settings
from rwcache.cli._settings import Settings
from rwcache.ovn._admin import words
from rwcache.ovn._admin.admin import Admin, Faults
from rwcache.ovn._connect import admin_of
from rwcache.ovn._site.northd import NORTHD_TIME


def refresh_liveness(admin: Admin, settings: Settings) -> None:
    """Give every agent a ping to answer, and say on stderr who or what is to blame for silence."""
    patience = northd_patience(settings)
    found = admin.pings.examine(None, ping=True, timeout=settings.timeout, northd_patience=patience)
    _explain_silence(admin, admin.faults(patience), found.silent)


def ping(arguments: Namespace) -> int:
    """Answers to an earlier ping do not show who is alive now. So --wait waits for a new one."""
    settings, wait = _settings.resolve(arguments, pings=True), arguments.wait
    with settings.connect() as site:
        admin, patience = admin_of(site), northd_patience(settings)
        before, attempt = admin.health(), admin.pings.send()
        if wait and not attempt.sent:
            if 1 < (seconds := attempt.due_in) < math.inf:
                _output.note(f"somebody has just pinged; waiting {seconds:.0f} s for our turn")
            attempt = admin.pings.send_after(attempt, patience)
        # A ping that was sent this moment has had no time to get through.
        faults = admin.faults(patience, wait=wait or not attempt.sent)
        held_up = bool(faults.northd or faults.answers_off)
        silent: tuple[str, ...] = ()
        if wait and not held_up:
            silent = admin.pings.answers.wait(attempt.nb_cfg, before, settings.answer_time)
        _explain_silence(admin, faults, silent)
    what = "pinged" if attempt.sent else "not pinged" if held_up else "somebody has just pinged"
    print(f"{what}: nb_cfg is {attempt.nb_cfg}")
    return int(wait and (held_up or bool(silent)))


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
