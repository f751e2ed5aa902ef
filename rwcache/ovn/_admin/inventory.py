"""The records of chassis and agents. They come from the site's own copy of the tables."""

from collections.abc import Container, Iterator
from typing import Literal
from uuid import UUID

from rwcache._agents.liveness import behind
from rwcache.ovn._admin.records import Chassis, DownAgent
from rwcache.ovn._admin.southbound import Southbound
from rwcache.ovn._site import rows
from rwcache.ovn._site.health import Health
from rwcache.ovn._site.members import parse_heartbeat


def chassis(southbound: Southbound, vteps: Container[UUID]) -> Iterator[Chassis]:
    privates = southbound.values("Chassis_Private", name="", nb_cfg_timestamp=0).values()
    beats = {name: parse_heartbeat(milliseconds) or 0.0 for name, milliseconds in privates}
    table = southbound.values("Chassis", hostname="", name="", other_config={})
    for uuid, (host, name, options) in sorted(table.items(), key=lambda item: item[1][:2]):
        kind: Literal["local", "remote", "vtep"] = "local"
        if rows.is_set(options, rows.REMOTE_OPTION):
            kind = "remote"
        elif rows.is_set(options, "is-vtep") or uuid in vteps:
            kind = "vtep"
        is_gateway, _ = rows.parse_cms_options(options.get(rows.CMS_OPTIONS, ""))
        mappings, beat = options.get(rows.BRIDGE_MAPPINGS, ""), beats.get(name, 0.0)
        yield Chassis(uuid, name, host, kind, name in beats, is_gateway, mappings, beat)


def down_ids(health: Health, *, answers_off: bool) -> list[str]:
    nodes = health.all_nodes()
    down = [key for key in nodes if not health.is_alive(key)]
    if not answers_off:
        return down
    # Silence proves something only if it began while the controllers still answered.
    last = max((node.controller.counter or 0 for node in nodes.values()), default=0)

    def fell_silent_before(key: str) -> bool:
        member = nodes[key].member(key)
        return not member.starting and behind(member.counter or 0, last) > 1

    return [key for key in down if nodes[key].chassis_row is None or fell_silent_before(key)]


def down_agents(health: Health, *, answers_off: bool) -> Iterator[DownAgent]:
    nodes = health.all_nodes()
    for key in down_ids(health, answers_off=answers_off):
        node, reason = nodes[key], health.verdict(key).reason
        kind = node.member(key).type.name.lower()
        yield DownAgent(key, node.controller.id, kind, reason, not node.lists(key))
