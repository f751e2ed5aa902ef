"""A function for each subcommand. It returns the exit status."""

import dataclasses
import queue
import shlex
import time
import uuid
from argparse import Namespace
from typing import Any

from rwcache import AgentEvent, EventKind, ovn
from rwcache._terminal import printable
from rwcache.cli import _output
from rwcache.ovn._commands import ping_interval
from rwcache.ovn.sandbox import Sandbox

_SETTINGS = ("timeout", "down_after", "probe_interval", "private_key", "certificate", "ca_cert")
_DOWN_AFTER = 75.0
_ANSWER_TIME = 15.0
_TICK = 0.25
_MOST_NAMES = 10


def _connect(arguments: Namespace, **more: Any) -> ovn.Site:
    given = {name: value for name, value in vars(arguments).items() if name in _SETTINGS}
    return ovn.connect(arguments.sb, arguments.nb if arguments.pings else None, **given, **more)


def _down_after(arguments: Namespace) -> float:
    return float(getattr(arguments, "down_after", _DOWN_AFTER))


def _ping(site: ovn.Site, arguments: Namespace, wait: bool) -> ovn.PingResult:
    result = site.ping(wait=wait, timeout=getattr(arguments, "timeout", _ANSWER_TIME))
    if result.unanswered and (site._feed.mirror.nb_cfg or 0) < result.nb_cfg:
        _output.note("the ping has not reached the Southbound database: is ovn-northd running?")
    elif silent := result.unanswered:
        more = f" and {len(silent) - _MOST_NAMES} more" if len(silent) > _MOST_NAMES else ""
        _output.note(
            f"no answer from {', '.join(silent[:_MOST_NAMES])}{more}; "
            "an agent counts as down once its heartbeat is old and it has missed two pings, "
            f"which are at least {ping_interval(_down_after(arguments)):g} s apart"
        )
    return result


def agents(arguments: Namespace) -> int:
    with _connect(arguments) as site:
        if arguments.ping:
            _ping(site, arguments, wait=True)
        everyone = list(site.agents)
        found = site.agents.find(
            host=arguments.host, type=arguments.type, availability_zone=arguments.zone
        )
    found.sort(key=lambda agent: (agent.host, agent.type, agent.id))
    records = [agent.as_dict() for agent in found]
    shown = [record for record in records if arguments.alive in (None, record["alive"])]
    getattr(_output, f"write_{arguments.format}")(shown)

    newest = max((a.heartbeat_at.timestamp() for a in everyone if a.heartbeat_at), default=0)
    if everyone and not arguments.ping and time.time() - newest > _down_after(arguments):
        _output.note(
            f"no recent ping: no agent has answered one in the last {_down_after(arguments):g} s, "
            "so a dead one may still show as alive; try --ping"
        )
    if arguments.check and not records:
        _output.note("no agent matches, so none was checked")
    return int(arguments.check and not all(record["alive"] for record in records))


def watch(arguments: Namespace) -> int:
    as_json = arguments.format == "json"
    # Printed here, where a closed pipe can end the command. One slot, so that a stalled reader
    # backs up into the subscription, which is bounded.
    events: queue.Queue[AgentEvent] = queue.Queue(1)
    every = ping_interval(_down_after(arguments)) if arguments.ping else None
    with _connect(arguments, ping_every=every) as site:
        subscription = site.agents.subscribe(events.put, initial=True)
        connected = True
        try:
            while True:
                if site.status().connected != connected:
                    connected = not connected
                    _output.write_event("connected" if connected else "disconnected", as_json)
                try:
                    event = events.get(timeout=_TICK)
                except queue.Empty:
                    continue
                if arguments.heartbeats or not _is_heartbeat(event):
                    _output.write_event(event, as_json)
        finally:
            subscription.close(timeout=0)


def _is_heartbeat(event: AgentEvent) -> bool:
    old, new = event.previous, event.agent
    if event.kind is not EventKind.CHANGED or old is None:
        return False
    beat: Any = {name: getattr(new, name) for name in ("nb_cfg", "heartbeat_at", "expires_at")}
    return dataclasses.replace(old, **beat) == new


def ping(arguments: Namespace) -> int:
    with _connect(arguments) as site:
        result = _ping(site, arguments, arguments.wait)
    what = "pinged" if result.sent else "somebody has just pinged"
    print(f"{what}: nb_cfg is {result.nb_cfg}")
    return int(bool(result.unanswered))


def delete(arguments: Namespace) -> int:
    with _connect(arguments) as site:
        for agent_id in arguments.ids:
            found = site.delete_agent(agent_id)
            print(printable(f"deleted {agent_id}" if found else f"{agent_id} was not there"))
    return 0


def sandbox(arguments: Namespace) -> int:
    names = [f"sim-{number}" for number in range(1, arguments.chassis + 1)]
    with Sandbox(northd=True, cluster=arguments.cluster) as lab:
        with lab.transaction() as changes:
            for number, name in enumerate(names):
                changes.add_chassis(
                    name,
                    host=f"compute-{number + 1}",
                    gateway=number == 0,
                    zones=[f"az{number % 2 + 1}"],
                    metadata_id=str(uuid.uuid4()),
                )
        for number in range(1, arguments.controllers + 1):
            lab.start_controller(f"real-{number}")
        print(f"export OVN_SB_DB={shlex.quote(lab.sb)}")
        print(f"export OVN_NB_DB={shlex.quote(lab.nb)}", flush=True)
        _output.note(
            "paste those lines into another shell and try `rwcache agents`; Ctrl-C ends it"
        )
        answered = 0
        while True:  # the simulated chassis answer pings
            time.sleep(_TICK)
            query = {"op": "select", "table": "SB_Global", "where": [], "columns": ["nb_cfg"]}
            nb_cfg = lab.transact(query)[0]["rows"][0]["nb_cfg"]
            if names and nb_cfg != answered:
                lab.ack(*names)
                answered = nb_cfg
