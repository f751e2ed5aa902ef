"""The ovsdbapp commands behind a site's operations. They run on the IDL's thread."""

import datetime
from collections.abc import Callable
from typing import Any

from ovsdbapp.backend.ovs_idl import command

from rwcache.ovn._nodes import Mirror
from rwcache.ovn._rows import CONTROLLER_DESCRIPTION, PYTHON_AGENTS, Node

LAST_PING = "neutron:liveness_check_at"
DELETE_AGENT = "delete_agent"


def _only_row(api: Any, table: str) -> Any:
    return next(iter(api.idl.tables[table].rows.values()), None)


def ping_interval(down_after: float) -> float:
    """Neutron's limit, for the whole deployment."""
    return max(down_after // 2, 1)


class Ping(command.BaseCommand):
    """The result is whether we pinged, and the nb_cfg that agents should reach."""

    def __init__(self, api: Any, interval: float, may_follow: Callable[[int], bool]) -> None:
        """`may_follow(nb_cfg)` says whether another ping may come after that one."""
        super().__init__(api)
        self.may_follow = may_follow
        self.interval = interval

    def run_idl(self, txn: Any) -> None:
        row = _only_row(self.api, "NB_Global")
        if row is None:
            raise RuntimeError("the database has no NB_Global row: has ovn-northd ever run?")
        now = datetime.datetime.now(datetime.UTC)
        due = self.may_follow(row.nb_cfg) and self._is_due(row.external_ids.get(LAST_PING, ""), now)
        self.result = (due, row.nb_cfg + due)
        if due:
            # If another client gets there first, the server sends us back to look again.
            row.verify("external_ids")
            row.verify("nb_cfg")
            row.external_ids = {**row.external_ids, LAST_PING: str(now)}
            row.nb_cfg += 1

    def _is_due(self, last_ping: str, now: datetime.datetime) -> bool:
        try:
            last = datetime.datetime.fromisoformat(last_ping)
        except ValueError:
            return True
        age = now - last.replace(tzinfo=last.tzinfo or datetime.UTC)
        return abs(age.total_seconds()) >= self.interval  # a bad clock must not stop all pings


class _AgentCommand(command.BaseCommand):
    """The result is whether the agent had any row."""

    def __init__(self, api: Any, mirror: Mirror, agent_id: str) -> None:
        super().__init__(api)
        self.mirror = mirror
        self.agent_id = agent_id


class SetDescription(_AgentCommand):
    def __init__(self, api: Any, mirror: Mirror, agent_id: str, text: str) -> None:
        super().__init__(api, mirror, agent_id)
        self.text = text

    def run_idl(self, txn: Any) -> None:
        claims = self.mirror.claims(self.agent_id)
        self.result = bool(claims)
        if claims:
            keys = PYTHON_AGENTS.get(claims[0].member(self.agent_id).type)
            key = keys.description if keys else CONTROLLER_DESCRIPTION
            row = claims[0].private_row
            row.verify("external_ids")
            row.external_ids = {**row.external_ids, key: self.text}


class DeleteAgent(_AgentCommand):
    """`companions` are the Python agents that went with a controller's chassis."""

    companions: tuple[str, ...] = ()

    def run_idl(self, txn: Any) -> None:
        claims = self.mirror.claims(self.agent_id)
        self.result = bool(claims)
        if claims and claims[0].controller.id != self.agent_id:
            for node in claims:
                self._delete_keys(node.private_row)
            return
        # By name, because a Chassis may have no Chassis_Private that refers to it.
        chassis = self.api.idl.tables["Chassis"].rows.values()
        doomed = [row for row in chassis if row.name == self.agent_id]
        doomed += [node.private_row for node in claims[:1]]
        self.companions = self._only_on(claims[0]) if claims else ()
        for row in doomed:
            row.delete()
        self.result = bool(doomed)

    def _only_on(self, node: Node) -> tuple[str, ...]:
        """Neutron may still list a metadata agent that a Neutron agent has replaced."""
        ids = node.private_row.external_ids
        named = filter(None, (ids.get(keys.id) for keys in PYTHON_AGENTS.values()))
        return tuple(key for key in named if all(n is node for n in self.mirror.claims(key)))

    def _delete_keys(self, row: Any) -> None:
        ids = row.external_ids
        doomed = {
            k for keys in PYTHON_AGENTS.values() if ids.get(keys.id) == self.agent_id for k in keys
        }
        row.verify("external_ids")
        row.external_ids = {key: value for key, value in ids.items() if key not in doomed}


class AnnounceDeletion(command.BaseCommand):
    """Neutron's workers forget an agent when they see this key take its id. None clears it."""

    def __init__(self, api: Any, agent_id: str | None) -> None:
        super().__init__(api)
        self.agent_id = agent_id

    def run_idl(self, txn: Any) -> None:
        row = _only_row(self.api, "SB_Global")
        if row is None:
            return
        if self.agent_id is None:
            row.delkey("external_ids", DELETE_AGENT)
        else:
            row.setkey("external_ids", DELETE_AGENT, self.agent_id)
