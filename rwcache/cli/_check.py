"""`rwcache check`: a verdict on the agents, for a monitoring system."""

import dataclasses
from argparse import Namespace
from collections.abc import Iterator
from typing import NamedTuple

from rwcache import Agent, ovn
from rwcache.cli import _doubts, _output, _selection, _settings, _words
from rwcache.cli._plugin import State, TimeLimit, report
from rwcache.cli._selection import Selection
from rwcache.cli._settings import Settings
from rwcache.ovn import _inventory
from rwcache.ovn._census import Census
from rwcache.ovn._inventory import Chassis
from rwcache.ovn._rows import DELETED_CHASSIS
from rwcache.ovn._site import parts_of

Finding = tuple[State, str]

_MOST = 5  # names in one finding
_LEAST_NORTHD_TIME = 1.0


class _Facts(NamedTuple):
    census: Census
    chassis: list[Chassis]
    status: ovn.Status
    lag: int  # of ovn-northd
    silent: tuple[str, ...]  # the live agents that did not answer the ping


def check(arguments: Namespace) -> int:
    _refuse_confused_thresholds(arguments)
    with TimeLimit(getattr(arguments, "timeout", _settings.TIMEOUT)) as limit:
        settings = _settings.resolve(arguments, pings=arguments.ping, watches_northd=True)
        settings = dataclasses.replace(settings, timeout=limit.left())
        with settings.connect() as site:
            facts = _gather(site, settings, arguments, limit)
    census, status = facts.census, facts.status
    if not status.connected:
        raise ovn.UnreachableError(f"lost {status.remote}: {status.problem}")
    if settings.nb is not None and status.northd_behind is None:
        raise ovn.UnreachableError(f"lost the Northbound database {settings.nb}")

    selection = _selection.select(census.agents(), arguments)
    agents = selection.agents
    down = [agent for agent in agents if not agent.alive]
    if status.answers_off:  # silence proves nothing then, but a deleted chassis still does
        down = [agent for agent in down if agent.chassis_name == DELETED_CHASSIS]
    warning, critical = _limits(arguments, len(agents))

    findings = list(_about_the_whole(facts, selection, arguments.min_agents))
    if critical is not None and len(down) > critical:
        findings.append((State.CRITICAL, _tally(down, agents)))
    elif agents or not findings:
        findings.append((State.WARNING if len(down) > warning else State.OK, _tally(down, agents)))
    findings += _about_the_living(facts, agents)
    findings += _about_conflicts(facts.chassis, agents, arguments)
    findings += [(State.OK, match) for match in selection.loose_matches]
    findings.sort(key=lambda finding: finding[0], reverse=True)

    performance = [
        f"agents={len(agents)};;{arguments.min_agents}:;0",
        f"down={len(down)};{warning};{'' if critical is None else critical};0;{len(agents)}",
    ]
    if settings.nb is not None:
        performance.append(f"northd_behind={facts.lag};;0;0")
    explained = down if arguments.verbose else ()
    details = [f"{_output.summary(a)}: {census.verdict(a.id).reason}" for a in explained]
    return report(findings[0][0], "; ".join(text for _, text in findings), performance, details)


def _gather(site: ovn.Site, settings: Settings, arguments: Namespace, limit: TimeLimit) -> _Facts:
    roster, pings, southbound = parts_of(site)
    with southbound.reader() as reader:
        chassis = _inventory.read_chassis(reader)
    before = roster.census()
    ping = pings.send() if arguments.ping else None
    lag = pings.wait_for_northd(min(arguments.northd_wait, max(limit.left(), _LEAST_NORTHD_TIME)))
    silent: tuple[str, ...] = ()
    if not lag and not site.status().answers_off:
        patience = min(settings.answer_time, limit.left())
        if ping is not None:
            silent = pings.wait_for_answers(ping, before, patience)
        else:
            selected = _selection.select(list(site.agents), arguments).agents
            pings.wait_for_the_late((agent.id for agent in selected), patience)
    return _Facts(roster.census(), chassis, site.status(), lag, silent)


def _about_the_whole(facts: _Facts, selection: Selection, min_agents: int) -> Iterator[Finding]:
    if facts.lag:
        yield State.CRITICAL, _doubts.northd_behind(facts.lag)
    if selection.missing and (selection.agents or min_agents):
        yield State.CRITICAL, selection.missing
    elif len(selection.agents) < min_agents:
        yield State.CRITICAL, f"expected at least {min_agents} agents"
    if facts.status.answers_off:
        yield State.WARNING, _doubts.ANSWERS_OFF
    elif selection.agents and (stale := _doubts.no_recent_ping(facts.census)):
        yield State.WARNING, f"{stale}, so a dead one may still show as alive"


def _about_the_living(facts: _Facts, agents: list[Agent]) -> Iterator[Finding]:
    """One missed ping is no fault. But an agent that has never answered may never go down."""
    unanswered = set(facts.silent)
    silent = [agent for agent in agents if agent.alive and agent.id in unanswered]
    starting = [agent for agent in agents if facts.census.is_starting(agent.id)]
    if silent:
        is_grave = any(facts.census.is_starting(agent.id) for agent in silent)
        yield State.WARNING if is_grave else State.OK, f"no answer from {_names(silent)}"
    if starting:
        yield State.OK, f"still starting: {_names(starting)}"


def _about_conflicts(
    everyone: list[Chassis], agents: list[Agent], arguments: Namespace
) -> Iterator[Finding]:
    """A chassis without agents has no type or zone, so with filters only its host can select it."""
    hosts = {chassis.host for chassis in everyone}
    if arguments.host or arguments.zone or arguments.type:
        named = (_selection.hosts_called(name, hosts) for name in arguments.host or ())
        hosts = {agent.host for agent in agents}.union(*named)
    shared = _inventory.namesakes(everyone).items()
    conflicts = [_words.leftover(c) for c in everyone if c.is_leftover and c.host in hosts]
    conflicts += [_words.namesakes(host, group) for host, group in shared if host in hosts]
    if conflicts:
        more = f"; and {len(conflicts) - _MOST} more conflicts" if len(conflicts) > _MOST else ""
        yield State.WARNING, "; ".join(conflicts[:_MOST]) + more


def _refuse_confused_thresholds(arguments: Namespace) -> None:
    warning, critical = arguments.warning, arguments.critical
    if (
        warning
        and critical
        and warning.is_percentage == critical.is_percentage
        and warning > critical
    ):
        raise ValueError("--warning is above --critical, so it would never apply")


def _limits(arguments: Namespace, total: int) -> tuple[int, int | None]:
    """How many agents may be down without a warning, and without it being critical."""
    warning = arguments.warning.among(total) if arguments.warning else 0
    if arguments.critical:
        return warning, arguments.critical.among(total)
    return warning, None if arguments.warning else 0


def _tally(down: list[Agent], agents: list[Agent]) -> str:
    text = f"{len(down)} of {_output.counted(len(agents), 'agent')} down"
    return f"{text}: {_names(down)}" if down else text


def _names(agents: list[Agent]) -> str:
    return _output.some_of(list(map(_output.summary, agents)), _MOST)
