"""The ovsdbapp commands behind a site's operations. They run on the connection's thread."""

import datetime
from collections.abc import Callable

from rwcache._agents.liveness import following
from rwcache.ovn._client.changes import Change, map_of, on_row, set_id, unchanged
from rwcache.ovn._client.tables import Tables
from rwcache.ovn._client.values import Json
from rwcache.ovn._site.roster import Roster
from rwcache.ovn._site.rows import CONTROLLER_DESCRIPTION, PYTHON_AGENTS, ChassisEntry

LAST_PING = "neutron:liveness_check_at"


class Fixed(Change):
    """Operations that are the same whatever the tables hold."""

    def __init__(self, *operations: Json) -> None:
        super().__init__()
        self._operations = list(operations)

    def operations(self, tables: Tables) -> list[Json]:
        return self._operations


class Ping(Change):
    """Afterwards, `sent` is whether we pinged, and `nb_cfg` is what agents should reach.

    `due_in` is how many seconds must pass before the next ping: infinite if time will not help.
    """

    sent: bool
    nb_cfg: int
    due_in: float

    def __init__(self, interval: float, pause_after: Callable[[int], float]) -> None:
        """`pause_after(nb_cfg)` is how much longer the agents need for that ping."""
        super().__init__()
        self._interval = interval
        self._pause_after = pause_after

    def operations(self, tables: Tables) -> list[Json]:
        row = next(iter(tables.rows("NB_Global").values()), None)
        if row is None:
            raise RuntimeError("the database has no NB_Global row: has ovn-northd ever run?")
        ids, last = tables.read(row, "external_ids", {}), tables.read(row, "nb_cfg", 0)
        now = datetime.datetime.now(datetime.UTC)
        pause = max(self._pause_after(last), self._rest_of_interval(ids.get(LAST_PING, ""), now))
        self.sent = pause <= 0
        if not self.sent:
            self.nb_cfg, self.due_in = last, pause
            return []
        self.nb_cfg, self.due_in = following(last), self._interval
        return [
            unchanged("NB_Global", row, nb_cfg=last, external_ids=map_of(ids)),
            on_row("NB_Global", row, "update", row={"nb_cfg": self.nb_cfg}),
            on_row("NB_Global", row, "mutate", mutations=set_id(LAST_PING, str(now))),
        ]

    def _rest_of_interval(self, last_ping: str, now: datetime.datetime) -> float:
        try:
            last = datetime.datetime.fromisoformat(last_ping)
        except ValueError:
            return 0
        age = (now - last.replace(tzinfo=last.tzinfo or datetime.UTC)).total_seconds()
        # A time far in the future comes from a bad clock, which must not stop all pings.
        return self._interval - age if abs(age) < self._interval else 0


class AgentCommand(Change):
    """Afterwards, `found` is whether the agent had any row."""

    found: bool

    def __init__(self, roster: Roster, agent_id: str) -> None:
        super().__init__()
        self._roster = roster
        self._agent_id = agent_id


def change_ids(tables: Tables, entry: ChassisEntry, mutations: list[Json]) -> list[Json]:
    row = entry.private_row
    ids = map_of(tables.read(row, "external_ids", {}))
    return [
        unchanged("Chassis_Private", row, external_ids=ids),
        on_row("Chassis_Private", row, "mutate", mutations=mutations),
    ]


class SetDescription(AgentCommand):
    def __init__(self, roster: Roster, agent_id: str, text: str) -> None:
        super().__init__(roster, agent_id)
        self._text = text

    def operations(self, tables: Tables) -> list[Json]:
        claims = [e for e in self._roster.claims(self._agent_id) if e.lists(self._agent_id)]
        self.found = bool(claims)
        if not claims:
            return []
        keys = PYTHON_AGENTS.get(claims[0].state(self._agent_id).type)
        key = keys.description if keys else CONTROLLER_DESCRIPTION
        return change_ids(tables, claims[0], set_id(key, self._text))
