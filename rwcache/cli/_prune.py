"""`rwcache prune`: which chassis have been down for long, and when it is safe to say so."""

import datetime
import time
from argparse import Namespace
from typing import NamedTuple

from rwcache import Agent, AgentType, ovn
from rwcache._terminal import printable
from rwcache.cli import _doubts, _output, _settings
from rwcache.cli._removal import ChassisRows, Snapshot
from rwcache.cli._settings import Settings
from rwcache.ovn._site import announce_deletions

_HEADINGS = ("CHASSIS", "HOST", "LAST HEARTBEAT (UTC)", "PINGS BEHIND", "AGENTS")
_CONTROLLERS = (AgentType.CONTROLLER, AgentType.GATEWAY)


class _Candidate(NamedTuple):
    rows: ChassisRows
    controller: Agent

    @property
    def ids(self) -> list[str]:
        return list(dict.fromkeys([self.controller.id, *self.rows.python_agents]))


def prune(arguments: Namespace) -> int:
    settings = _settings.resolve(arguments, pings=arguments.ping, watches_northd=True)
    with settings.connect() as site:
        if arguments.ping:
            site.ping(wait=True, timeout=settings.answer_time)
        if doubt := _doubt(site, settings) or _no_recent_ping(site, settings):
            _output.note(f"nothing is pruned: {doubt}")
            return 1
        snapshot = Snapshot(site, settings)
        candidates = _choose(site, snapshot, arguments.down_for + settings.down_after)
        if not candidates:
            _output.note("nothing to prune")
            return 0
        _output.write_table(_HEADINGS, (_line(each, snapshot.nb_cfg) for each in candidates))
        if settings.nb is None:
            _output.note("without --nb, only the agents' recent answers show that ovn-northd works")
        if not arguments.yes:
            _output.note("nothing was removed: add --yes to remove these")
            return 0
        # After a long time without pings every heartbeat is old. If the pings that these agents
        # have missed were sent just now, their answers are still on the way.
        _output.note(f"waiting {settings.answer_time:g} s in case one answers; Ctrl-C cancels")
        time.sleep(settings.answer_time)
        return _remove(site, settings, snapshot, candidates)


def _doubt(site: ovn.Site, settings: Settings) -> str:
    """Why an agent's silence proves nothing at present, or ""."""
    lag = _doubts.lasting_northd_lag(site, min(_doubts.NORTHD_WAIT, settings.timeout))
    status = site.status()
    if not status.connected:
        return f"lost {status.remote}: {status.problem}"
    if status.answers_off:
        return _doubts.ANSWERS_OFF
    if settings.nb is not None and status.northd_behind is None:
        return "lost the Northbound database, so ovn-northd may be behind"
    return _doubts.northd_behind(lag) if lag else ""


def _no_recent_ping(site: ovn.Site, settings: Settings) -> str:
    """If nobody answers, the fault is likely to lie with the pings or the network."""
    everyone = list(site.agents)
    stale = everyone and _doubts.no_recent_ping(everyone, settings.down_after)
    return f"{stale}; try --ping" if stale else ""


def _choose(site: ovn.Site, snapshot: Snapshot, silent_for: float) -> list[_Candidate]:
    """Also says on stderr why a down agent is kept, unless it is only for being too recent."""
    down = sorted(site.agents.find(alive=False), key=lambda agent: (agent.host, agent.id))
    candidates, explained = [], set[str]()
    for agent in down:
        rows = snapshot.chassis.get(agent.id)
        if rows is None or agent.type not in _CONTROLLERS:
            continue
        explained.update(rows.python_agents)
        if agent.heartbeat_at is None or rows.heartbeat <= 0:
            reason = "it has no heartbeat, so its age is unknown"
        elif time.time() - rows.heartbeat < silent_for:
            continue
        elif not (reason := _reason_to_keep(rows, snapshot.nb_cfg)):
            candidates.append(_Candidate(rows, agent))
            continue
        _output.note(f"keeping {_output.summary(agent)}: {reason}")
    for agent in down:
        if agent.type not in _CONTROLLERS and agent.id not in explained:
            reason = "it has no heartbeat of its own, and its controller is alive"
            _output.note(f"keeping {_output.summary(agent)}: {reason}")
    return candidates


def _reason_to_keep(rows: ChassisRows, nb_cfg: int) -> str:
    if rows.tangled:
        return "its rows are mixed up with another chassis's, or not linked to each other"
    if nb_cfg - rows.counter in (0, 1):  # down only because its Chassis row is gone
        return "it has not missed two pings"
    for agent_id, text in rows.python_agents.items():
        try:
            counter = int(text)
        except ValueError:
            return f"the counter of its agent {agent_id} is unreadable"
        # Such an agent counts as down along with its controller, but its host was still running.
        if nb_cfg - counter in (0, 1):
            return f"its agent {agent_id} still answers pings"
        # A counter above nb_cfg dates from before the Northbound database was rebuilt.
        if counter > rows.counter + 1 or counter <= nb_cfg < rows.counter:
            return f"its agent {agent_id} outlived the controller, and its age is unknown"
    return ""


def _line(candidate: _Candidate, nb_cfg: int) -> tuple[str, ...]:
    rows = candidate.rows
    beat = datetime.datetime.fromtimestamp(rows.heartbeat, datetime.UTC)
    return (
        rows.name,
        candidate.controller.host,
        f"{beat:%Y-%m-%d %H:%M:%S}",
        str(nb_cfg - rows.counter),
        " ".join(candidate.ids),
    )


def _remove(
    site: ovn.Site, settings: Settings, snapshot: Snapshot, candidates: list[_Candidate]
) -> int:
    for candidate in candidates:
        name, ids = candidate.rows.name, candidate.ids
        if doubt := _doubt(site, settings):
            _output.note(f"stopping before {name}: {doubt}")
            return 1
        try:
            # The rows can stay the same and the agent come up, if nb_cfg falls back to its counter.
            agent = site.agents.get(name)
            if agent is None or agent.alive or not snapshot.remove(candidate.rows):
                _output.note(f"keeping {name}: the database has changed since it was listed")
                continue
            announce_deletions(site, ids)
        except (ovn.OvnError, KeyboardInterrupt):
            _output.note(
                f"{name} may be gone without Neutron knowing; "
                f"if it is gone, run `rwcache delete` for {', '.join(ids)}"
            )
            raise
        print(printable(f"removed {name}"), flush=True)
    return 0
