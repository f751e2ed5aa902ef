"""Agents as a table, JSON or CSV. What comes from the database stays inert text."""

import csv
import datetime
import json
import sys
from collections.abc import Sequence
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
_HEADINGS = ("ID", "TYPE", "HOST", "ZONES", "STATE", "HEARTBEAT (UTC)", "DESCRIPTION")
_FORMULA_STARTS = ("=", "+", "-", "@")


def note(message: str) -> None:
    print(f"rwcache: {printable(message)}", file=sys.stderr, flush=True)


def write_json(agents: Sequence[Fields]) -> None:
    print(json.dumps(agents, indent=2, default=datetime.datetime.isoformat))


def write_csv(agents: Sequence[Fields]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(_CSV_COLUMNS)
    for agent in agents:
        flat = agent | agent["configurations"]
        writer.writerow(_cell(str(flat[column])) for column in _CSV_COLUMNS)


def _cell(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return ("'" if text.lstrip().startswith(_FORMULA_STARTS) else "") + printable(text)


def write_table(agents: Sequence[Fields]) -> None:
    """One line for each agent, never wrapped or cut, so that grep works and ids can be pasted."""
    rows = [_HEADINGS, *(tuple(map(printable, _table_row(agent))) for agent in agents)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(set_cell_size, row, widths)).rstrip())


def _table_row(agent: Fields) -> tuple[str, ...]:
    beat = agent["heartbeat_timestamp"]
    return (
        agent["id"],
        AgentType(agent["agent_type"]).name.lower(),
        agent["host"],
        agent["availability_zone"] or "-",
        "alive" if agent["alive"] else "DOWN",
        "never" if beat.year == 1970 else str(beat),
        agent["description"],
    )


def write_event(event: str | AgentEvent, as_json: bool) -> None:
    """`event` is an agent's, or a word about the connection."""
    now = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
    if as_json:
        fields: Fields = {"time": now, "event": event}
        if isinstance(event, AgentEvent):
            fields.update(event=event.kind, agent=event.agent.as_dict(), merged=event.merged)
        print(json.dumps(fields, default=datetime.datetime.isoformat), flush=True)
    else:
        text = event if isinstance(event, str) else f"{event.kind:9} {_summary(event.agent)}"
        print(now.isoformat(), printable(text), flush=True)


def _summary(agent: Agent) -> str:
    return f"{agent.id} ({agent.type.name.lower()} on {agent.host})"
