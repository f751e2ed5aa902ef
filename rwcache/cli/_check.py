"""`rwcache check`: a verdict on the agents, for a monitoring system."""

import os
import time
from argparse import Namespace

from rwcache import Agent
from rwcache.cli import _doubts, _output, _selection, _settings, _values
from rwcache.cli._plugin import State, report
from rwcache.ovn import UnreachableError
from rwcache.ovn._rows import DELETED_CHASSIS


def check(arguments: Namespace) -> int:
    _refuse_confused_flags(arguments)
    settings = _settings.resolve(arguments, pings=arguments.ping, watches_northd=True)
    with settings.connect() as site:
        if arguments.ping:
            site.ping()
        lag = _doubts.lasting_northd_lag(site, arguments.northd_wait)
        if arguments.ping and not lag and not site.status().answers_off:
            site.ping(wait=True, timeout=settings.answer_time)
        everyone, status = list(site.agents), site.status()
    if not status.connected:
        raise UnreachableError(f"lost {status.remote}: {status.problem}")
    if settings.nb is not None and status.northd_behind is None:
        raise UnreachableError(f"lost the Northbound database {settings.nb}")

    agents, missing = _selection.select(everyone, arguments)
    now = time.time()
    down = [agent for agent in agents if now >= agent.expires_at]
    if status.answers_off:  # silence proves nothing then, but a deleted chassis still does
        down = [agent for agent in down if agent.chassis_name == DELETED_CHASSIS]
    warning, critical = _limits(arguments, len(agents))

    findings: list[tuple[State, str]] = []
    if lag:
        findings.append((State.CRITICAL, _doubts.northd_behind(lag)))
    if missing and (agents or arguments.min_agents):
        findings.append((State.CRITICAL, missing))
    elif len(agents) < arguments.min_agents:
        findings.append((State.CRITICAL, f"expected at least {arguments.min_agents} agents"))
    if status.answers_off:
        findings.append((State.WARNING, _doubts.ANSWERS_OFF))
    elif agents and (stale := _doubts.no_recent_ping(everyone, settings.down_after)):
        findings.append((State.WARNING, f"{stale}, so a dead one may still show as alive"))
    if critical is not None and len(down) > critical:
        findings.append((State.CRITICAL, _tally(down, agents)))
    elif agents or not findings:
        findings.append((State.WARNING if len(down) > warning else State.OK, _tally(down, agents)))

    findings.sort(key=lambda finding: finding[0], reverse=True)
    performance = [
        f"agents={len(agents)};;{arguments.min_agents}:;0",
        f"down={len(down)};{warning};{'' if critical is None else critical};0;{len(agents)}",
    ]
    if settings.nb is not None:
        performance.append(f"northd_behind={lag};;0;0")
    return report(findings[0][0], "; ".join(text for _, text in findings), performance)


def _refuse_confused_flags(arguments: Namespace) -> None:
    certificate = getattr(arguments, "certificate", "")
    if _values.is_threshold(certificate) and not os.path.exists(certificate):
        raise ValueError(
            f"-c is the TLS certificate, as for ovn-sbctl: use --critical {certificate}"
        )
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
    return f"{text}: {_output.some_of(list(map(_output.summary, down)), 5)}" if down else text
