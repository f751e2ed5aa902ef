"""`rwcache check`: a verdict on the hosts and their agents, for a monitoring system."""

import dataclasses
import math
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rwcache import Agent, ovn
from rwcache.cli import _selection, _settings
from rwcache.cli._plugin import Severity, TimeLimit, report
from rwcache.cli._selection import Selection
from rwcache.ovn._admin import words
from rwcache.ovn._admin.admin import FAILOVER_PAUSE, Faults, Look
from rwcache.ovn._admin.judgment import Judgment, Trouble, TroubleKind
from rwcache.ovn._connect import admin_of
from rwcache.ovn._site.pings import Examination

Finding = tuple[Severity, str]

_MOST = 3  # hosts in the line
_LEAST_TIME = 1.0


class _Facts(NamedTuple):
    look: Look
    faults: Faults
    northd_behind: int | None
    examination: Examination


def check(arguments: Namespace) -> int:
    _refuse_confused_thresholds(arguments)
    try:
        facts = _gather_in_time(arguments)
    except (ovn.UnreachableError, ovn.OperationError) as error:
        # The databases are what is checked, so one that does not answer is a finding.
        return report(Severity.CRITICAL, str(error))
    look = facts.look
    selection = _selection.select(look.health.agents(), arguments)
    agents = selection.agents
    down = [agent for agent in agents if agent.id in look.down]
    warning = arguments.warning.among(len(agents)) if arguments.warning else 0
    critical = arguments.critical.among(len(agents)) if arguments.critical else None
    by_count = Severity.WARNING if len(down) > warning else Severity.OK
    judgment = _selected(look.judgment, agents, arguments)

    findings = [
        *_about_the_whole(facts, selection, arguments),
        *_about_the_unserved(judgment),
        *_about_the_hosts(judgment.troubles, look, by_count),
    ]
    if agents or not findings:
        is_critical = critical is not None and len(down) > critical
        tally = f"{len(down):,} of {words.counted(len(agents), 'agent')} down"
        findings.append((Severity.CRITICAL if is_critical else by_count, tally))
    if unsure := {agent.id for agent in down}.intersection(facts.examination.unsure):
        advice = "a longer --timeout" if arguments.ping else "--ping"
        findings.append((Severity.OK, f"{len(unsure)} of those may only be late: try {advice}"))
    findings += _about_the_living(facts, agents)
    findings += _about_namesakes(judgment)
    findings += [(Severity.OK, match) for match in selection.loose_matches]
    findings.sort(key=lambda finding: finding[0], reverse=True)

    performance = [
        f"agents={len(agents)};;{arguments.min_agents}:;0",
        f"down={len(down)};{warning};{'' if critical is None else critical};0;{len(agents)}",
    ]
    if facts.northd_behind is not None:
        performance.append(
            f"northd_behind={facts.northd_behind if facts.faults.northd else 0};;0;0"
        )
    details = list(_details(judgment)) if arguments.verbose else []
    return report(findings[0][0], "; ".join(text for _, text in findings), performance, details)


def _gather_in_time(arguments: Namespace) -> _Facts:
    with TimeLimit(getattr(arguments, "timeout", _settings.TIMEOUT)) as limit:
        settings = _settings.resolve(arguments, pings=arguments.ping, watches_northd=True)
        settings = dataclasses.replace(settings, timeout=limit.left())
        limit.overrun = Severity.CRITICAL  # from here on, only a database can hold us up
        with settings.connect() as site:
            facts = _gather(site, arguments, limit)
    if lost := facts.faults.southbound or facts.faults.northbound:
        raise ovn.UnreachableError(lost)
    return facts


def _gather(site: ovn.Site, arguments: Namespace, limit: TimeLimit) -> _Facts:
    admin = admin_of(site)
    health = admin.health()
    selected = _selection.select(health.agents(), arguments).agents
    hosts = {agent.host for agent in selected}
    unlisted = [key for key, entry in health.unlisted.items() if entry.host in hosts]
    time_to_wait = 0.7 * limit.left()  # the rest is for reading the ports
    patience = min(arguments.northd_wait, time_to_wait)
    examination = admin.pings.examine(
        [*(agent.id for agent in selected), *unlisted],
        ping=arguments.ping,
        timeout=time_to_wait,
        northd_patience=patience,
    )
    look = admin.look(timeout=max(limit.left(), _LEAST_TIME))
    # The database does not tell for how long a router has had no gateway.
    if look.judgment.unserved and (spare := limit.left() - 2 * look.age - _LEAST_TIME) > 0:
        time.sleep(min(FAILOVER_PAUSE, spare))
        look = admin.look(timeout=max(limit.left(), _LEAST_TIME)).confirming(look)
    faults = admin.faults(arguments.northd_wait if examination.northd_stalls else math.inf)
    return _Facts(look, faults, site.status().northd_behind, examination)


def _selected(judgment: Judgment, agents: list[Agent], arguments: Namespace) -> Judgment:
    """A host without agents has no type or zone, so with filters only its name can select it."""
    if not (arguments.host or arguments.zone or arguments.type):
        return judgment
    everyone = {each.host for each in judgment.troubles} | set(
        map(judgment.host_of, judgment.chassis)
    )
    named = (_selection.hosts_called(name, everyone) for name in arguments.host or ())
    hosts = {agent.host for agent in agents}.union(*named)
    return judgment._replace(
        troubles=[each for each in judgment.troubles if each.host in hosts],
        chassis={name: each for name, each in judgment.chassis.items() if each.host in hosts},
        unserved_routers=[],
        unserved_external_ports=[],
    )


def _about_the_whole(
    facts: _Facts, selection: Selection, arguments: Namespace
) -> Iterator[Finding]:
    faults, min_agents = facts.faults, arguments.min_agents
    if faults.northd:
        yield Severity.CRITICAL, faults.northd
    elif facts.examination.northd_stalls and facts.northd_behind:
        yield Severity.WARNING, "ovn-northd is behind, and --timeout is too short for --northd-wait"
    if selection.missing and (selection.agents or min_agents):
        yield Severity.CRITICAL, selection.missing
    elif len(selection.agents) < min_agents:
        yield Severity.CRITICAL, f"expected at least {min_agents} agents"
    if facts.look.datapaths < arguments.min_datapaths:
        found = f"found {facts.look.datapaths} of at least {arguments.min_datapaths}"
        question = "has the Northbound database been emptied?"
        yield Severity.CRITICAL, f"{found} switches and routers: {question}"
    if doubt := faults.answers_off or (faults.no_answers if selection.agents else ""):
        yield Severity.WARNING, doubt


def _about_the_unserved(judgment: Judgment) -> Iterator[Finding]:
    if routers := judgment.unserved_routers:
        yield Severity.CRITICAL, words.unserved_routers(routers)
    if ports := judgment.unserved_external_ports:
        yield Severity.WARNING, words.unserved_external_ports(ports)


def _about_the_hosts(troubles: list[Trouble], look: Look, by_count: Severity) -> Iterator[Finding]:
    """`--warning` can excuse the hosts whose only trouble is an agent that it counts."""

    def severity(trouble: Trouble) -> Severity:
        is_counted = any(agent.id in look.health.entries for agent in trouble.agents)
        if trouble.kind is TroubleKind.DOWN and is_counted:
            return by_count
        return Severity.CRITICAL if trouble.kind.is_critical else Severity.WARNING

    troubles = sorted(troubles, key=severity, reverse=True)
    for each in troubles[:_MOST]:
        yield severity(each), f"{each.host} {each.summary}"
    if rest := troubles[_MOST:]:
        yield severity(rest[0]), f"{words.counted(len(rest), 'more host')} in trouble"


def _about_the_living(facts: _Facts, agents: list[Agent]) -> Iterator[Finding]:
    """One missed ping is no fault. But an agent that has never answered may never go down."""

    def names(found: list[Agent]) -> str:
        return words.some_of([f"the {a.type.name.lower()} agent on {a.host}" for a in found])

    health, unanswered = facts.look.health, set(facts.examination.silent)
    if silent := [agent for agent in agents if agent.alive and agent.id in unanswered]:
        is_grave = any(health.is_starting(agent.id) for agent in silent)
        yield Severity.WARNING if is_grave else Severity.OK, f"no answer from {names(silent)}"
    if starting := [agent for agent in agents if health.is_starting(agent.id)]:
        yield Severity.OK, f"still starting: {names(starting)}"


def _about_namesakes(judgment: Judgment) -> Iterator[Finding]:
    """Neutron may bind a port to any of them."""
    hosts = Counter(each.host for each in judgment.chassis.values() if each.kind == "local")
    if shared := [host for host, count in hosts.items() if host and count > 1]:
        yield Severity.WARNING, f"several chassis have the host name {words.some_of(shared)}"


def _details(judgment: Judgment) -> Iterator[str]:
    for each in judgment.troubles:
        # A controller takes its Python agents down with it, which needs no telling.
        agents = [agent for agent in each.agents if agent.is_controller] or each.agents
        reasons = "".join(f" ({agent.type}: {agent.reason})" for agent in agents)
        yield f"{each.host} {each.summary}{reasons}"
    for port in judgment.unserved_routers:
        yield f"no chassis holds the router {words.router(port)}"
    for port in judgment.unserved_external_ports:
        yield f"no chassis holds the external port {port.name}"


def _refuse_confused_thresholds(arguments: Namespace) -> None:
    warning, critical = arguments.warning, arguments.critical
    are_alike = warning and critical and warning.is_percentage == critical.is_percentage
    if are_alike and warning > critical:
        raise ValueError("--warning is above --critical, so it would never apply")
