"""The follower of the agents' tables, which a site and the Neutron drop-in are built on."""

from collections.abc import Callable, Collection, Mapping
from uuid import UUID

from rwcache.ovn._client import link
from rwcache.ovn._client.tables import Tables
from rwcache.ovn._follower import Follower, Status, Update
from rwcache.ovn._nodes import Nodes
from rwcache.ovn._rows import Changes, Node

__all__ = ["ANSWERS_OPTION", "Feed", "NorthboundCounter", "Status"]

ANSWERS_OPTION = "enable_chassis_nb_cfg_update"

Apply = Callable[[Changes, int | None], None]


class _AgentSink:
    def __init__(self, apply: Apply, follow_nb_cfg: bool) -> None:
        self.table_names = ("Chassis_Private", "Chassis", *["SB_Global"] * follow_nb_cfg)
        self._apply = apply
        self.nodes = Nodes()
        self.answers_off = False

    def read(
        self, tables: Tables, changed: Mapping[str, Collection[UUID]], reload: bool
    ) -> Update[Node, int | None]:
        nb_cfg = self.nodes.nb_cfg
        if "SB_Global" in changed and (reload or changed["SB_Global"]):
            row = next(iter(tables.rows("SB_Global").values()), None)
            nb_cfg = 0 if row is None else tables.read(row, "nb_cfg", 0)
            options = {} if row is None else tables.read(row, "options", {})
            self.answers_off = options.get(ANSWERS_OPTION, "").lower() == "false"
        if reload:
            stale = self.nodes.everything(tables)
        else:
            stale = {*changed["Chassis_Private"], *self.nodes.referring_to(changed["Chassis"])}
        changes, new = self.nodes.refresh(tables, stale, nb_cfg)
        return Update(changes, new, nb_cfg)

    def write(self, changes: Changes, nb_cfg: int | None) -> None:
        self._apply(changes, nb_cfg)


class Feed(Follower[Node, int | None]):
    """Calls `apply(changes, nb_cfg)` on its own thread, for one or more whole updates.

    `nodes` and `answers_off` are as last received, which can be ahead of what has been applied.
    """

    def __init__(
        self, connection: link.Connection, apply: Apply, *, follow_nb_cfg: bool = True
    ) -> None:
        self._agents = _AgentSink(apply, follow_nb_cfg)
        self.nodes = self._agents.nodes
        super().__init__(connection, self._agents)

    @property
    def answers_off(self) -> bool:
        return self._agents.answers_off

    def claims(self, agent_id: str) -> tuple[Node, ...]:
        """Return the nodes that have this id, the one that is listed first."""
        return self.nodes.claims(agent_id)


class NorthboundCounter:
    """`nb_cfg` is the number of the latest ping, or None while we cannot know it."""

    def __init__(self, connection: link.Connection) -> None:
        self.nb_cfg: int | None = None
        self._connection = connection
        self._in_sync = False
        self._tables = link.tables_of(connection)
        link.listen(connection, self)

    @property
    def is_connected(self) -> bool:
        return self._in_sync and bool(self._connection.is_running)

    def problem(self) -> str:
        """Why it is not connected."""
        return self._tables.problem() or f"waiting for {self._tables.remote()}"

    def note(self, table: str, uuid: UUID) -> None:
        pass  # there is only one row to read

    def collect(self, reload: bool) -> None:
        self._in_sync = self._tables.in_sync()
        rows = self._tables.rows("NB_Global").values() if self._in_sync else ()
        self.nb_cfg = next((self._tables.read(row, "nb_cfg", 0) for row in rows), None)

    def close(self) -> None:
        self._tables.listeners.remove(self)
