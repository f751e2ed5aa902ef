"""Decides whether the installed Neutron's cache is the one that ours stands in for."""

import datetime
import importlib
import inspect
import logging
from types import ModuleType, SimpleNamespace

from rwcache._agents.agent import Agent, AgentType
from rwcache.neutron import _internals

LOG = logging.getLogger("rwcache.neutron")

_MODULE = "neutron.plugins.ml2.drivers.ovn.agent.neutron_agent"
_CACHE_METHODS = {
    "__init__": ["self", "driver"],
    "__iter__": ["self"],
    "agents_by_chassis_private": ["self", "chassis_private"],
    "delete": ["self", "agent_id"],
    "get": ["self", "key"],
    "get_agents": ["self", "filters"],
    "populate": ["self"],
    "update": ["self", "agent_type", "row", "clear_down"],
}
_OPTIONAL_METHODS = {"populate"}  # it came with Neutron 28.0.1
_AGENT_MEMBERS = {
    "agent_id",
    "agent_type",
    "alive",
    "as_dict",
    "binary",
    "chassis",
    "description",
    "from_type",
    "nb_cfg",
    "types",
    "update",
}
# Neutron's own types, which we index. Any other is a plug-in's, and is left to its own class.
CONTROLLERS = (AgentType.CONTROLLER, AgentType.GATEWAY)
INDEXED_TYPES = (*CONTROLLERS, AgentType.METADATA, AgentType.NEUTRON)
API_FIELDS = frozenset(Agent("", AgentType.CONTROLLER, "", "").as_dict())


class UnsupportedNeutronError(RuntimeError):
    """The drop-in was not installed, and Neutron is as it was."""


def report_stock(error: Exception) -> None:
    """For callers that carry on: a faster cache is no reason to stop Neutron's API."""
    trace = not isinstance(error, UnsupportedNeutronError)
    LOG.error("rwcache leaves Neutron's own AgentCache in place: %s", error, exc_info=trace)


def stock_module() -> ModuleType | None:
    """Return Neutron's agent module if its cache can be replaced, or None if it has been."""
    try:
        module = importlib.import_module(_MODULE)
    except ImportError as error:
        raise UnsupportedNeutronError(f"rwcache needs Neutron 26 to 29 here: {error}") from error
    singleton = getattr(module, "AgentCache", None)
    cache = _internals.class_of(singleton)
    if getattr(cache, "__module__", None) == "rwcache.neutron._cache":
        return None
    require_known(module, cache)
    if _internals.is_in_use(singleton):
        raise UnsupportedNeutronError("too late: this process already uses Neutron's AgentCache")
    return module


def require_known(module: ModuleType, cache: type | None) -> None:
    """Raise UnsupportedNeutronError unless this cache and its agents are those that we know."""
    if cache is None:
        differences = ["AgentCache is no SingletonDecorator"]
    else:
        differences = _cache_differences(cache) + _agent_differences(module)
    if differences:
        raise UnsupportedNeutronError(
            "rwcache supports the AgentCache of Neutron 26 to 29, and this one differs: "
            + "; ".join(differences)
        )


def _cache_differences(cache: type) -> list[str]:
    found = {
        name: list(inspect.signature(member).parameters) if inspect.isfunction(member) else None
        for name, member in vars(cache).items()
        if not name.startswith("_") or (name.startswith("__") and inspect.isfunction(member))
    }
    return [
        f"AgentCache.{name} is "
        + ("missing" if name not in found else "changed" if name in _CACHE_METHODS else "new")
        for name in sorted(found.keys() | (_CACHE_METHODS.keys() - _OPTIONAL_METHODS))
        if found.get(name, ()) != _CACHE_METHODS.get(name, ())
    ]


def _agent_differences(module: ModuleType) -> list[str]:
    base = getattr(module, "NeutronAgent", None)
    members = {name for name in dir(base) if not name.startswith("_")}
    if odd := sorted(members ^ _AGENT_MEMBERS):
        return [f"NeutronAgent differs in {', '.join(odd)}"]
    homes = {name: kind.__module__ for name, kind in module.NeutronAgent.types.items()}
    if odd := [kind.value for kind in INDEXED_TYPES if homes.get(kind) != module.__name__]:
        return [f"the class of the {' and the '.join(odd)} is missing or replaced"]
    try:
        fields = set(module.NeutronAgent.as_dict(_blank_agent()))
    except Exception as error:
        return [f"as_dict() reads something new ({error})"]
    odd = sorted(fields ^ API_FIELDS)
    return [f"as_dict() differs in {', '.join(odd)}"] if odd else []


def _blank_agent() -> SimpleNamespace:
    chassis = SimpleNamespace(name="", hostname="", other_config={}, external_ids={})
    known = {"chassis": chassis, "updated_at": datetime.datetime.min}
    return SimpleNamespace(**dict.fromkeys(_AGENT_MEMBERS) | known)
