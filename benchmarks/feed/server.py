"""What the guide's host agent costs ovsdb-server: for a port that moves, and for a `set_where`."""

import asyncio
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.shared.database import PATIENCE, PORTS_A_CHASSIS, bind_ports
from benchmarks.shared.scoreboard import Row
from benchmarks.shared.text import duration
from rwcache import ovn
from rwcache.ovn.sandbox import Sandbox
from rwcache.ovn.sandbox._operations import ovsdb_map, select, update

_GUIDE = Path(__file__).parents[2] / "docs/guide/host-agent.md"
_TABLE = "Port_Binding"
# The kernel counts a process's time in ticks of 10 ms, so each figure needs many of them.
_ROUND_TRIPS = 500
_CHANGES = 20


def measure(ports: int) -> Iterator[Row]:
    agent = _guides_agent()
    with Sandbox() as lab:
        bind_ports(lab, ports)
        lab.transact(update(_TABLE, {"options": _request("elsewhere")}))
        lab.add_chassis(agent["CHASSIS"], ports=[f"own-{n}" for n in range(PORTS_A_CHASSIS)])
        with ovn.mirror(lab.sb, agent["TABLES"], timeout=PATIENCE) as replica:
            move = asyncio.run(_cost_of_a_move(lab, replica, agent))
            change = _cost_of_set_where(lab, replica, agent)
    yield Row(f"server's CPU for a move, of {ports:,} ports", "", duration(move))
    yield Row("server's CPU for a set_where on those", "", duration(change))


def _guides_agent() -> dict[str, Any]:
    """Return the names that its last example defines, so that we measure what the page shows."""
    program = re.findall(r"```python\n(.*?)\nwith Sandbox\(\)", _GUIDE.read_text(), re.DOTALL)[-1]
    names: dict[str, Any] = {}
    exec(program, names)
    return names


def _request(host: str) -> list[Any]:
    return ovsdb_map({"requested-chassis": host})


def _server_cpu(lab: Sandbox) -> float:
    fields = Path(f"/proc/{lab.daemons['sb'].pid}/stat").read_text().rpartition(")")[2].split()
    user, system = map(int, fields[11:13])
    return (user + system) / os.sysconf("SC_CLK_TCK")


async def _cost_of_a_move(lab: Sandbox, replica: ovn.Mirror, agent: dict[str, Any]) -> float:
    """It includes the transaction that moves the port. The agent sees each before the next."""
    states = agent["own_ports"](replica)
    await anext(states)
    port = replica[_TABLE]["own-0"]
    (found,) = lab.transact(select("Chassis", ["_uuid"], name="c0"))
    away = {"chassis": found["rows"][0]["_uuid"], "options": _request("elsewhere")}
    back = {"chassis": ["uuid", str(port.chassis)], "options": _request(agent["HOST"])}
    before = _server_cpu(lab)
    for row in (away, back) * _ROUND_TRIPS:
        lab.transact(update(_TABLE, row, _uuid=["uuid", str(port.uuid)]))
        if (port.logical_port in await anext(states)) != (row is back):
            raise RuntimeError("the agent has missed a move")
    return (_server_cpu(lab) - before) / (2 * _ROUND_TRIPS)


def _cost_of_set_where(lab: Sandbox, replica: ovn.Mirror, agent: dict[str, Any]) -> float:
    """Each adds the name of a port to the agent's conditions, in place of the last one."""
    fixed = agent["conditions"](replica["Chassis"])
    before = _server_cpu(lab)
    for number in range(_CHANGES):
        replica.set_where(_TABLE, [*fixed, ("logical_port", "==", f"own-{number}")])
        replica.sync(PATIENCE)
    return (_server_cpu(lab) - before) / _CHANGES
