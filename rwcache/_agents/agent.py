"""An OVN agent as an immutable record."""

import dataclasses
import datetime
import enum
import functools
import math
import sys
import time
from typing import Any

NEVER = math.inf
EXPIRED = -math.inf

_EPOCH = datetime.datetime(1970, 1, 1)


class AgentType(enum.StrEnum):
    """Neutron's names for the kinds of OVN agent."""

    CONTROLLER = "OVN Controller agent"
    GATEWAY = "OVN Controller Gateway agent"
    METADATA = "OVN Metadata agent"
    NEUTRON = "OVN Neutron agent"
    VPN = "VPN Agent"  # of neutron-vpnaas


_BINARIES = {
    AgentType.CONTROLLER: "ovn-controller",
    AgentType.GATEWAY: "ovn-controller",
    AgentType.METADATA: "neutron-ovn-metadata-agent",
    AgentType.NEUTRON: "neutron-ovn-agent",
    AgentType.VPN: "neutron-ovn-vpn-agent",
}


def agent_type(value: object) -> AgentType:
    try:
        return AgentType(value)  # type: ignore[arg-type]
    except ValueError:
        known = ", ".join(repr(kind.value) for kind in AgentType)
        raise ValueError(f"unknown agent type {value!r}: choose from {known}") from None


class _Rendered:
    """A slot that is no dataclass field."""

    __slots__ = ("_template",)
    _template: dict[str, Any]


@dataclasses.dataclass(frozen=True, slots=True)
class Agent(_Rendered):
    """One agent at one moment.

    Attributes:
        id: Opaque text. A controller's id is its chassis's name.
        host: The host's name. It and `chassis_name` read `("Chassis" register deleted)` if only the
            Chassis_Private row is left.
        nb_cfg: The last ping that the agent answered.
        heartbeat_at: When it did, as an aware datetime, or None if it never has.
        expires_at: The `time.time()` from which it counts as down. That is infinite while it keeps
            up with pings.
    """

    id: str
    type: AgentType
    host: str
    chassis_name: str
    availability_zones: tuple[str, ...] = ()
    bridge_mappings: str = ""
    description: str = ""
    nb_cfg: int = 0
    heartbeat_at: datetime.datetime | None = None
    expires_at: float = NEVER

    def __post_init__(self) -> None:
        if type(self.type) is not AgentType:
            object.__setattr__(self, "type", agent_type(self.type))
        zones: object = self.availability_zones
        if isinstance(zones, str):
            raise TypeError(f"availability_zones must be a collection, not the text {zones!r}")
        if type(zones) is not tuple:
            object.__setattr__(self, "availability_zones", tuple(self.availability_zones))
        if not isinstance(self.expires_at, (float, int)):
            raise TypeError(f"expires_at must be a time or math.inf, not {self.expires_at!r}")
        beat: object = self.heartbeat_at
        if beat is not None and not (isinstance(beat, datetime.datetime) and beat.tzinfo):
            raise TypeError(f"heartbeat_at must be an aware datetime or None, not {beat!r}")
        common = (
            self.type,
            self.availability_zones,
            self.bridge_mappings,
            _second(self.heartbeat_at),
        )
        object.__setattr__(self, "_template", _template(*common))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @property
    def alive(self) -> bool:
        """Whether `expires_at` is still ahead."""
        return time.time() < self.expires_at

    def as_dict(self) -> dict[str, Any]:
        """Return a new dict in the shape of Neutron's agent API."""
        fields = self._template.copy()
        fields["id"] = self.id
        fields["host"] = self.host
        fields["description"] = self.description
        configurations = fields["configurations"] = fields["configurations"].copy()
        configurations["chassis_name"] = self.chassis_name
        if self.expires_at is not NEVER:
            fields["alive"] = time.time() < self.expires_at
        return fields


@functools.lru_cache(maxsize=1024)
def _template(
    kind: AgentType, zones: tuple[str, ...], mappings: str, second: float
) -> dict[str, Any]:
    """The part of `as_dict` that many agents have in common: they answer a ping together."""
    configurations = {"chassis_name": "", "bridge-mappings": mappings}
    fields = {
        "id": "",
        "agent_type": kind.value,
        "binary": _BINARIES[kind],
        "host": "",
        "description": "",
        "topic": "n/a",
        "availability_zone": ", ".join(zones),
        "heartbeat_timestamp": _EPOCH + datetime.timedelta(0, second),
        "configurations": _compact(configurations, _Configurations()),
        "alive": True,
        "start_flag": True,
        "admin_state_up": True,
    }
    return _compact(fields, _Fields())


class _Fields:
    pass


class _Configurations:
    pass


def _compact(fields: dict[str, Any], holder: object) -> dict[str, Any]:
    """The dicts of a class's instances share their keys, and so do copies: half the size."""
    if sys.version_info >= (3, 13):  # where such a copy is no quicker
        return fields
    for name, value in fields.items():
        setattr(holder, name, value)
    return vars(holder)


def _second(moment: datetime.datetime | None) -> float:
    return 0 if moment is None else moment.timestamp() // 1


def api_timestamp(moment: datetime.datetime | None) -> datetime.datetime:
    """Naive UTC in whole seconds, as Neutron shows a heartbeat."""
    return _EPOCH + datetime.timedelta(0, _second(moment))
