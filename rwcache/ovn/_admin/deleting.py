"""The ovsdbapp commands that delete an agent or a chassis. They run on the connection's thread."""

from collections.abc import Iterable, Sequence
from typing import Any

from rwcache.ovn._client.changes import delete_ids, expect, map_of, on_row, unchanged, uuid_of
from rwcache.ovn._client.python_ovs import tables_of_idl
from rwcache.ovn._client.tables import SourceRow, Tables
from rwcache.ovn._client.values import Json
from rwcache.ovn._site.commands import AgentCommand, Fixed, change_ids
from rwcache.ovn._site.rows import PYTHON_AGENTS, REMOTE_OPTION, ChassisEntry
from rwcache.ovn._site.source import ANSWERS_OPTION
from rwcache.ovn.errors import OperationError


class OutdatedError(OperationError):
    """The rows are no longer as a command expects them, so it has changed nothing."""


def _delete_chassis(row: SourceRow) -> list[Json]:
    """Its multicast groups go too.

    They would lose their chassis, which is part of an index, and collide with the groups of the
    next chassis to go.
    """
    groups = {"op": "delete", "table": "IGMP_Group", "where": [["chassis", "==", uuid_of(row)]]}
    return [groups, on_row("Chassis", row, "delete")]


def _no_row(table: str, *where: Json) -> Json:
    return expect(table, list(where), ["_uuid"], [])


def _not_switched(table: str, column: str, key: str, value: str, *where: Json) -> list[Json]:
    """Other keys of the column may change. OVN reads the value in any letter case."""
    spellings = ({key: each} for each in (value, value.title(), value.upper()))
    return [_no_row(table, *where, [column, "includes", map_of(each)]) for each in spellings]


def _raise_if_outdated(txn: Any) -> None:
    if txn.commit_block() == txn.TRY_AGAIN:  # which would be of no use
        if (tables := tables_of_idl(txn.idl)).in_sync():
            raise OutdatedError("nothing was removed, since the database has just changed")
        raise OperationError(f"lost {tables.remote()} before it had answered")


class RemoveChassis(Fixed):
    """Raises OutdatedError unless its agents are still as silent as given, and could answer.

    None of the queries in `bindings` may find a port. A look at our own copy of the tables would
    leave a gap in which an agent could come back.
    """

    def __init__(self, entry: ChassisEntry, bindings: Iterable[list[Json]]) -> None:
        private, chassis = entry.private_row, entry.chassis_row
        seen = {name: getattr(private, name) for name in ("name", "nb_cfg", "nb_cfg_timestamp")}
        link = ["set", [] if chassis is None else [uuid_of(chassis)]]
        ids = map_of(private.external_ids)
        same_name = [{"_uuid": each} for each in link[1]]
        operations = [
            *_not_switched("SB_Global", "options", ANSWERS_OPTION, "false"),
            unchanged("Chassis_Private", private, **seen, chassis=link, external_ids=ids),
            expect("Chassis", [["name", "==", private.name]], ["_uuid"], same_name),
            *(_no_row("Port_Binding", *each) for each in bindings),
            on_row("Chassis_Private", private, "delete"),
            {"op": "comment", "comment": "rwcache prune"},
        ]
        if chassis is not None:
            itself = ["_uuid", "==", uuid_of(chassis)]
            operations += [
                unchanged("Chassis", chassis, hostname=chassis.hostname),
                *_not_switched("Chassis", "other_config", REMOTE_OPTION, "true", itself),
                *_delete_chassis(chassis),
            ]
        super().__init__(*operations)

    def run_idl(self, txn: Any) -> None:
        super().run_idl(txn)
        _raise_if_outdated(txn)


class DeleteAgent(AgentCommand):
    """`companions` are the Python agents that went with a controller's chassis.

    It raises OutdatedError if one of the queries in `bindings` finds a port.
    """

    companions: tuple[str, ...] = ()
    bindings: Sequence[list[Json]] = ()

    def run_idl(self, txn: Any) -> None:
        super().run_idl(txn)
        if self.bindings:
            _raise_if_outdated(txn)

    def operations(self, tables: Tables) -> list[Json]:
        claims = self._roster.claims(self._agent_id)
        if claims and claims[0].controller.id != self._agent_id:
            self.found = True
            return [each for entry in claims for each in self._delete_keys(tables, entry)]
        # By name, because a Chassis may have no Chassis_Private that refers to it.
        chassis = tables.rows("Chassis").values()
        doomed = [row for row in chassis if tables.read(row, "name", "") == self._agent_id]
        operations = [each for row in doomed for each in _delete_chassis(row)]
        if claims:
            operations.append(on_row("Chassis_Private", claims[0].private_row, "delete"))
            self.companions = self._only_on(claims[0])
        self.found = bool(operations)
        return [*(_no_row("Port_Binding", *each) for each in self.bindings), *operations]

    def _only_on(self, entry: ChassisEntry) -> tuple[str, ...]:
        """Neutron may still list a metadata agent that a Neutron agent has replaced."""
        named = (key for key in entry.ids if key != entry.controller.id)
        return tuple(key for key in named if all(n is entry for n in self._roster.claims(key)))

    def _delete_keys(self, tables: Tables, entry: ChassisEntry) -> list[Json]:
        ids = tables.read(entry.private_row, "external_ids", {})
        ours = [keys for keys in PYTHON_AGENTS.values() if ids.get(keys.id) == self._agent_id]
        return change_ids(tables, entry, delete_ids(key for keys in ours for key in keys))
