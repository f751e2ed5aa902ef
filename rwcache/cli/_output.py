"""Agents as a table, JSON or CSV. What comes from the database stays inert text."""

import csv
import datetime
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size

from rwcache import Agent, AgentEvent, AgentType
from rwcache._terminal import printable

Fields = dict[str, Any]

_CSV_COLUMNS = (
    "id",
    "agent_type",
    "binary",
    "host",
    "chassis_name",
    "availability_zone",
    "bridge-mappings",
    "description",
    "heartbeat_timestamp",
    "alive",
)
_LONG_CSV_COLUMNS = ("nb_cfg", "pings_behind")
_HEADINGS = ("ID", "TYPE", "HOST", "ZONES", "STATE", "HEARTBEAT (UTC)")
_LONG_HEADINGS = ("COUNTER", "BEHIND", "CHASSIS", "BRIDGE MAPPINGS")
_FORMULA_STARTS = ("=", "+", "-", "@")


def note(message: str) -> None:
    print(f"rwcache: {printable(message)}", file=sys.stderr, flush=True)


def write_agents(agents: Sequence[Fields], form: str, *, long: bool) -> None:
    """`agents` are `as_dict()`s. For `long`, they also have nb_cfg and pings_behind."""
    if form == "json":
        print(json.dumps(agents, indent=2, default=datetime.datetime.isoformat))
    elif form == "csv":
        _write_csv(agents, _CSV_COLUMNS + _LONG_CSV_COLUMNS * long)
    else:
        headings = (*_HEADINGS, *_LONG_HEADINGS * long, "DESCRIPTION")
        write_table(headings, (_table_row(agent, long) for agent in agents))


def _write_csv(agents: Sequence[Fields], columns: Sequence[str]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(columns)
    for agent in agents:
        flat = agent | agent["configurations"]
        values = (flat[column] for column in columns)
        writer.writerow(_cell(value) if isinstance(value, str) else value for value in values)


def _cell(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return ("'" if text.lstrip().startswith(_FORMULA_STARTS) else "") + printable(text)


def write_table(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    """Lines are never wrapped or cut, so that grep works and ids can be pasted."""
    rows = [headings, *(tuple(map(printable, line)) for line in lines)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(set_cell_size, row, widths)).rstrip())
    sys.stdout.flush()  # ahead of any note, and of a wait


def _table_row(agent: Fields, long: bool) -> list[str]:
    beat, configurations = agent["heartbeat_timestamp"], agent["configurations"]
    row = [
        agent["id"],
        AgentType(agent["agent_type"]).name.lower(),
        agent["host"],
        agent["availability_zone"] or "-",
        "alive" if agent["alive"] else "DOWN",
        "never" if beat.year == 1970 else str(beat),
    ]
    if long:
        row += [str(agent["nb_cfg"]), str(agent["pings_behind"])]
        row += [configurations["chassis_name"], configurations["bridge-mappings"] or "-"]
    return [*row, agent["description"]]


def write_event(event: str | AgentEvent, as_json: bool) -> None:
    """`event` is an agent's, or a word about the connection."""
    now = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
    if as_json:
        fields: Fields = {"time": now, "event": event}
        if isinstance(event, AgentEvent):
            fields.update(event=event.kind, agent=event.agent.as_dict(), merged=event.merged)
        print(json.dumps(fields, default=datetime.datetime.isoformat), flush=True)
    else:
        text = event if isinstance(event, str) else f"{event.kind:9} {summary(event.agent)}"
        print(now.isoformat(), printable(text), flush=True)


def summary(agent: Agent) -> str:
    return f"{agent.id} ({agent.type.name.lower()} on {agent.host})"
