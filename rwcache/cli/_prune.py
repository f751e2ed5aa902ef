"""`rwcache prune`: lists the chassis that have long been down, and removes them if it is safe."""

import datetime
import time
from argparse import Namespace

from rwcache import ovn
from rwcache._agents.liveness import behind
from rwcache._terminal import printable
from rwcache.cli import _output, _pinging, _settings
from rwcache.cli._settings import Settings
from rwcache.ovn._admin import words
from rwcache.ovn._admin.admin import Admin
from rwcache.ovn._admin.deleting import OutdatedError, RemoveChassis
from rwcache.ovn._admin.pruning import Candidate, Pruner
from rwcache.ovn._connect import admin_of
from rwcache.ovn.errors import RefusedError

_HEADINGS = ("CHASSIS", "HOST", "LAST HEARTBEAT (UTC)", "PINGS BEHIND", "AGENTS")


def prune(arguments: Namespace) -> int:
    settings = _settings.resolve(arguments, pings=arguments.ping, watches_northd=True)
    with settings.connect() as site:
        admin = admin_of(site)
        if arguments.ping:
            site.ping(wait=True, timeout=settings.answer_time)
        # If nobody answers, the fault is likely to lie with the pings or the network.
        if reason := _reason_to_refuse(admin, settings) or admin.faults().no_answers:
            _output.note(f"nothing is pruned: {reason}")
            return 1
        health = admin.health()
        pruner = Pruner(admin, arguments.down_for, force=arguments.force)
        # The same command with --yes pings once more, and must not take what we did not list.
        is_rehearsal = arguments.ping and not arguments.yes
        candidates, kept = pruner.choose(health, after_next_ping=is_rehearsal)
        for each in kept:
            advice = "; --force removes it anyway" if each.forcible else ""
            agent = _output.summary(health.agent(each.agent_id))
            _output.note(f"keeping {agent}: {each.reason}{advice}")
        if not candidates:
            _output.note("nothing can be pruned now" if kept else "nothing to prune")
            return 0
        _list(candidates, health.nb_cfg)
        if settings.nb is None:
            _output.note("without --nb, only the agents' recent answers show that ovn-northd works")
        if not arguments.yes:
            _output.note("nothing was removed: add --yes to remove these")
            return 0
        # After a long time without pings every heartbeat is old. If the pings that these agents
        # have missed were sent just now, their answers are still on the way.
        _output.note(f"waiting {settings.answer_time:g} s in case one answers; Ctrl-C cancels")
        time.sleep(settings.answer_time)
        return _remove(admin, settings, pruner, candidates)


def _reason_to_refuse(admin: Admin, settings: Settings) -> str:
    """Why an agent's silence proves nothing at present, or ""."""
    faults = admin.faults(_pinging.northd_patience(settings), wait=True)
    return faults.southbound or faults.answers_off or faults.northbound or faults.northd


def _list(candidates: list[Candidate], nb_cfg: int) -> None:
    def line(candidate: Candidate) -> tuple[str, ...]:
        controller = candidate.entry.controller
        beat = datetime.datetime.fromtimestamp(controller.heartbeat or 0, datetime.UTC)
        pings = str(behind(controller.counter or 0, nb_cfg))
        ids = " ".join(candidate.entry.ids)
        return controller.id, candidate.entry.host, f"{beat:%Y-%m-%d %H:%M:%S}", pings, ids

    _output.write_table(_HEADINGS, map(line, candidates))
    for entry, impact in candidates:
        if carried := words.carried(impact):
            _output.note(f"{entry.controller.id} carries {carried}")


def _remove(admin: Admin, settings: Settings, pruner: Pruner, candidates: list[Candidate]) -> int:
    for candidate in candidates:
        name = candidate.entry.controller.id
        if reason := _reason_to_refuse(admin, settings):
            _output.note(f"stopping before {name}: {reason}")
            return 1
        removal = pruner.removal(candidate)
        if removal and _carry_out(removal, candidate, admin):
            print(printable(f"removed {name}"), flush=True)
        else:
            _output.note(f"keeping {name}: the database has changed since it was listed")
    return 0


def _carry_out(removal: RemoveChassis, candidate: Candidate, admin: Admin) -> bool:
    name = candidate.entry.controller.id
    remedy = f"run `rwcache delete` for {', '.join(candidate.entry.ids)}"
    try:
        admin.southbound.execute(removal)
    except OutdatedError:
        return False
    except RefusedError as error:
        raise RefusedError(f"{name} was not removed: {error}") from error
    except (ovn.OvnError, KeyboardInterrupt):
        _output.note(f"{name} may be gone without Neutron knowing; if it is gone, {remedy}")
        raise
    try:
        admin.southbound.announce_deletions(candidate.entry.ids)
    except (ovn.OvnError, KeyboardInterrupt):
        _output.note(f"{name} is gone, but Neutron may not know: {remedy}")
        raise
    return True
