"""The records of chassis and agents. They come from the site's own copy of the tables."""

from collections.abc import Container, Iterator
from typing import Literal
from uuid import UUID

from rwcache._agents.liveness import behind
from rwcache.ovn._admin.records import Chassis, DownAgent
from rwcache.ovn._admin.southbound import Southbound
from rwcache.ovn._site import rows
from rwcache.ovn._site.agent_state import parse_heartbeat
from rwcache.ovn._site.health import Health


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
    entries = health.all_entries()
    down = [key for key in entries if not health.is_alive(key)]
    if not answers_off:
        return down
    # Silence proves something only if it began while the controllers still answered.
    last = max((entry.controller.counter or 0 for entry in entries.values()), default=0)

    def fell_silent_before(key: str) -> bool:
        state = entries[key].state(key)
        return not state.starting and behind(state.counter or 0, last) > 1

    return [key for key in down if entries[key].chassis_row is None or fell_silent_before(key)]


def down_agents(health: Health, *, answers_off: bool) -> Iterator[DownAgent]:
    for key in down_ids(health, answers_off=answers_off):
        entry, kind = health.entry(key), health.state(key).type.name.lower()
        reason = health.verdict(key).reason
        yield DownAgent(key, entry.controller.id, kind, reason, key in health.unlisted)
