"""Whether a chassis is in use, which `prune` and `delete_agent` ask before they remove it."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from rwcache.ovn._admin import inventory, survey, words
from rwcache.ovn._admin.impact import Impact
from rwcache.ovn._admin.southbound import Southbound
from rwcache.ovn._client.values import Json
from rwcache.ovn.errors import InUseError


class Usage(NamedTuple):
    impact: Impact
    bindings: list[list[Json]]  # the queries that would find a port which is bound after our look


def of(
    southbound: Southbound, names: Collection[str], is_alive: Callable[[str], bool]
) -> dict[str, Usage]:
    """A name without a Chassis row has nothing that a removal could cut off."""
    found = dict.fromkeys(names, Usage(Impact(), []))
    if names:
        with southbound.reader() as reader:
            everyone = inventory.read_chassis(reader)
            impacts = survey.survey(reader, everyone, found, is_alive).present
            for chassis in (each for each in everyone if each.name in found):
                found[chassis.name] = Usage(impacts[chassis.name], survey.bindings(reader, chassis))
    return found


def why_kept(impact: Impact) -> str:
    return f"it carries {words.carried(impact)}, and may still be forwarding"


def require_unused(
    southbound: Southbound, name: str, is_alive: Callable[[str], bool]
) -> list[list[Json]]:
    """Return the queries that must still find nothing when it is deleted."""
    impact, bindings = of(southbound, [name], is_alive)[name]
    if impact.is_in_use:
        raise InUseError(f"{name} was not deleted: {why_kept(impact)}; force=True deletes it")
    return bindings
