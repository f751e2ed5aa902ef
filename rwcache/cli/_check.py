"""`rwcache check`: a verdict on the agents, for a monitoring system."""

import dataclasses
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import NamedTuple

from rwcache import Agent, ovn
from rwcache.cli import _control_plane, _output, _selection, _settings
from rwcache.cli._plugin import State, TimeLimit, report
from rwcache.cli._selection import Selection
from rwcache.cli._settings import Settings
from rwcache.ovn._admin import inventory, trouble, words
from rwcache.ovn._admin.impact import UNCLAIMED
from rwcache.ovn._admin.inventory import Chassis
from rwcache.ovn._admin.trouble import Trouble
from rwcache.ovn._connect import parts_of
from rwcache.ovn._site.health import Health
from rwcache.ovn._site.pings import Examination

Finding = tuple[State, str]

_MOST = 5  # names in one finding
_LEAST_TIME = 1.0
_SECOND_LOOK = 5.0  # seconds later. Gateways miss each other after 3.


class _Facts(NamedTuple):
    health: Health
    chassis: list[Chassis]
    troubles: list[Trouble]
    datapaths: int
    status: ovn.Status
    examination: Examination


def check(arguments: Namespace) -> int:
    _refuse_confused_thresholds(arguments)
    try:
        facts, settings = _gather_in_time(arguments)
    except (ovn.UnreachableError, ovn.OperationError) as error:
        # The databases are what is checked, so one that does not answer is a finding.
        return report(State.CRITICAL, str(error))
    health, status = facts.health, facts.status

    selection = _selection.select(health.agents(), arguments)
    agents = selection.agents
    down_ids = trouble.down_agents(health, answers_off=status.answers_off)
    down = [agent for agent in agents if agent.id in down_ids]
    warning, critical = _limits(arguments, len(agents))

    findings = list(_about_the_whole(facts, selection, arguments))
    if critical is not None and len(down) > critical:
        findings.append((State.CRITICAL, _tally(down, agents)))
    elif agents or not findings:
        findings.append((State.WARNING if len(down) > warning else State.OK, _tally(down, agents)))
    findings[:0] = _about_the_stranded(facts.troubles, agents, arguments)
    if unsure := [agent for agent in down if agent.id in facts.examination.unsure]:
        advice = "a longer --timeout" if arguments.ping else "--ping"
        findings.append((State.OK, f"{len(unsure)} of those may only be late: try {advice}"))
    findings += _about_the_unlisted(facts, agents)
    findings += _about_the_living(facts, agents)
    findings += _about_conflicts(facts.chassis, agents, arguments)
    findings += [(State.OK, match) for match in selection.loose_matches]
    findings.sort(key=lambda finding: finding[0], reverse=True)

    performance = [
        f"agents={len(agents)};;{arguments.min_agents}:;0",
        f"down={len(down)};{warning};{'' if critical is None else critical};0;{len(agents)}",
    ]
    if settings.nb is not None:
        performance.append(f"northd_behind={facts.examination.lag};;0;0")
    explained = down if arguments.verbose else ()
    details = [f"{_output.summary(a)}: {health.verdict(a.id).reason}" for a in explained]
    return report(findings[0][0], "; ".join(text for _, text in findings), performance, details)


def _gather_in_time(arguments: Namespace) -> tuple[_Facts, Settings]:
    with TimeLimit(getattr(arguments, "timeout", _settings.TIMEOUT)) as limit:
        settings = _settings.resolve(arguments, pings=arguments.ping, watches_northd=True)
        settings = dataclasses.replace(settings, timeout=limit.left())
        limit.overrun = State.CRITICAL  # from here on, only a database can hold us up
        with settings.connect() as site:
            facts = _gather(site, arguments, limit)
    if not facts.status.connected:
        raise ovn.UnreachableError(f"lost {facts.status.remote}: {facts.status.problem}")
    if settings.nb is not None and facts.status.northd_behind is None:
        raise ovn.UnreachableError(f"lost the Northbound database {settings.nb}")
    return facts, settings


def _gather(site: ovn.Site, arguments: Namespace, limit: TimeLimit) -> _Facts:
    source, pings, _ = parts_of(site)
    health = source.health()
    selected = _selection.select(health.agents(), arguments).agents
    hosts = {agent.host for agent in selected}
    unlisted = [key for key, node in health.unlisted.items() if node.host in hosts]
    found = pings.examine(
        [*(agent.id for agent in selected), *unlisted],
        ping=arguments.ping,
        timeout=0.8 * limit.left(),  # the rest is for reading the ports
        northd_patience=min(arguments.northd_wait, max(limit.left(), _LEAST_TIME)),
    )
    facts = _look(site, found, limit)
    # The database does not tell for how long a gateway has been unclaimed.
    if any(each.host == UNCLAIMED for each in facts.troubles):
        time.sleep(max(min(_SECOND_LOOK, limit.left() - 2 * _LEAST_TIME), 0))
        return _look(site, found, limit)
    return facts


def _look(site: ovn.Site, found: Examination, limit: TimeLimit) -> _Facts:
    source, _, southbound = parts_of(site)
    health, status = source.health(), site.status()
    down = trouble.down_agents(health, answers_off=status.answers_off)
    with southbound.reader(max(limit.left(), _LEAST_TIME)) as reader:
        chassis = inventory.read_chassis(reader)
        troubles = trouble.find(reader, chassis, health, down, {})
        datapaths = inventory.count_datapaths(reader)
    return _Facts(health, chassis, troubles, datapaths, status, found)


def _about_the_stranded(
    troubles: list[Trouble], agents: list[Agent], arguments: Namespace
) -> Iterator[Finding]:
    hosts = _selected_hosts({each.host for each in troubles}, agents, arguments)
    found = [
        f"{each.host} strands {words.stranded(each.impact)}"
        for each in troubles
        if each.impact.strands and each.host in hosts
    ]
    if found:
        yield State.CRITICAL, _first_few(found, "hosts")
    dropping = (each for each in troubles if each.dropped and each.host in hosts)
    if found := [f"{each.host} {words.dropped(each.dropped)}" for each in dropping]:
        yield State.WARNING, _first_few(found, "hosts")
    stale = (each for each in troubles if each.kind is trouble.Kind.GONE and each.host in hosts)
    if found := [f"{each.host}: {each.causes[0]}" for each in stale]:
        yield State.WARNING, _first_few(found, "hosts")


def _about_the_unlisted(facts: _Facts, agents: list[Agent]) -> Iterator[Finding]:
    """Neutron does not list a metadata agent beside an OVN Neutron agent, but VMs may need it."""
    health, hosts = facts.health, {agent.host for agent in agents if agent.alive}
    down = (key for each in facts.troubles if each.host in hosts for key in each.agents)
    if unlisted := [health.agent(key) for key in down if key in health.unlisted]:
        yield State.WARNING, f"down, though Neutron does not list it: {_names(unlisted)}"


def _selected_hosts(hosts: set[str], agents: list[Agent], arguments: Namespace) -> set[str]:
    """A host without agents has no type or zone, so with filters only its name can select it."""
    if not (arguments.host or arguments.zone or arguments.type):
        return hosts
    named = (_selection.hosts_called(name, hosts) for name in arguments.host or ())
    return {agent.host for agent in agents}.union(*named)


def _first_few(findings: list[str], noun: str) -> str:
    more = f"; and {len(findings) - _MOST} more {noun}" if len(findings) > _MOST else ""
    return "; ".join(findings[:_MOST]) + more


def _about_the_whole(
    facts: _Facts, selection: Selection, arguments: Namespace
) -> Iterator[Finding]:
    min_agents, min_datapaths = arguments.min_agents, arguments.min_datapaths
    if facts.examination.lag:
        yield State.CRITICAL, _control_plane.northd_behind(facts.examination.lag)
    if selection.missing and (selection.agents or min_agents):
        yield State.CRITICAL, selection.missing
    elif len(selection.agents) < min_agents:
        yield State.CRITICAL, f"expected at least {min_agents} agents"
    if facts.datapaths < min_datapaths:
        found = f"found {facts.datapaths} of at least {min_datapaths} switches and routers"
        yield State.CRITICAL, f"{found}: has the Northbound database been emptied?"
    if facts.status.answers_off:
        yield State.WARNING, _control_plane.ANSWERS_OFF
    elif selection.agents and (stale := _control_plane.no_recent_ping(facts.health)):
        yield State.WARNING, f"{stale}, so a dead one may still show as alive"


def _about_the_living(facts: _Facts, agents: list[Agent]) -> Iterator[Finding]:
    """One missed ping is no fault. But an agent that has never answered may never go down."""
    unanswered = set(facts.examination.silent)
    silent = [agent for agent in agents if agent.alive and agent.id in unanswered]
    starting = [agent for agent in agents if facts.health.is_starting(agent.id)]
    if silent:
        is_grave = any(facts.health.is_starting(agent.id) for agent in silent)
        yield State.WARNING if is_grave else State.OK, f"no answer from {_names(silent)}"
    if starting:
        yield State.OK, f"still starting: {_names(starting)}"


def _about_conflicts(
    everyone: list[Chassis], agents: list[Agent], arguments: Namespace
) -> Iterator[Finding]:
    hosts = _selected_hosts({chassis.host for chassis in everyone}, agents, arguments)
    shared = inventory.namesakes(everyone).items()
    conflicts = [words.leftover(c) for c in everyone if c.is_leftover and c.host in hosts]
    conflicts += [words.namesakes(host, group) for host, group in shared if host in hosts]
    if conflicts:
        yield State.WARNING, _first_few(conflicts, "conflicts")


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
    text = f"{len(down)} of {words.counted(len(agents), 'agent')} down"
    return f"{text}: {_names(down)}" if down else text


def _names(agents: list[Agent]) -> str:
    return words.some_of(list(map(_output.summary, agents)), _MOST)
