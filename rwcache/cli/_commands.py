"""The smaller subcommands, a function each. It returns the exit status."""

import dataclasses
import queue
import shlex
import time
import uuid
from argparse import Namespace
from typing import Any

from rwcache import AgentEvent, EventKind
from rwcache._agents.liveness import behind
from rwcache.cli import _output, _pinging, _selection, _settings
from rwcache.cli._fault_log import FaultLog
from rwcache.ovn._connect import admin_of
from rwcache.ovn.sandbox import Sandbox

_TICK = 0.25


def agents(arguments: Namespace) -> int:
    settings = _settings.resolve(arguments, pings=arguments.ping)
    with settings.connect() as site:
        admin = admin_of(site)
        if arguments.ping:
            _pinging.refresh_liveness(admin, settings)
        status, health, faults = site.status(), admin.health(), admin.faults()
    everyone = health.agents()
    found, missing, loose_matches = _selection.select(everyone, arguments)
    records = [agent.as_dict() for agent in found]
    if arguments.long:
        for record, agent in zip(records, found, strict=True):
            record.update(
                nb_cfg=agent.nb_cfg, pings_behind=behind(agent.nb_cfg, status.nb_cfg or 0)
            )
    shown = [record for record in records if arguments.alive in (None, record["alive"])]
    _output.write_agents(shown, arguments.format, long=arguments.long)

    for match in loose_matches:
        _output.note(match)
    if everyone and not arguments.ping and (doubt := faults.answers_off or faults.no_answers):
        _output.note(doubt)
    if arguments.check and missing:
        _output.note(f"{missing}, so the check fails")
        return 1
    return int(arguments.check and not all(record["alive"] for record in records))


def watch(arguments: Namespace) -> int:
    as_json = arguments.format == "json"
    # Printed here, where a closed pipe can end the command. One slot, so that a stalled reader
    # backs up into the subscription, which is bounded.
    events: queue.Queue[AgentEvent] = queue.Queue(1)
    settings = _settings.resolve(arguments, pings=arguments.ping)
    with settings.connect(ping_every=settings.pinging(arguments.ping)) as site:
        faults = FaultLog(admin_of(site))
        subscription = site.agents.subscribe(events.put, initial=True)
        connected = True
        try:
            while True:
                faults.update()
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
            controller = lab.start_controller(f"real-{number}")
            _output.note(f"the ovn-controller real-{number} has process id {controller.pid}")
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
