"""Simulated chassis: the OVSDB operations that an ovn-controller and its agents would send."""

import ipaddress
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypedDict, Unpack

from rwcache._agents.agent import AgentType
from rwcache.ovn._site import rows as _rows
from rwcache.ovn.sandbox._operations import Operation, insert, on, ovsdb_map, set_keys, update

Select = Callable[[str], list[dict[str, Any]]]


class Settings(TypedDict, total=False):
    host: str
    gateway: bool
    zones: Iterable[str]
    bridge_mappings: str
    nb_cfg: int
    heartbeat: float
    metadata_id: str | None
    neutron_agent_id: str | None
    vpn_id: str | None
    external_ids: Mapping[str, str | None]


def addresses(first: str) -> Iterator[str]:
    """Only labels that the schema wants unique: no packet is ever sent to them."""
    return map(str, map(ipaddress.ip_address(first).__add__, itertools.count()))


def cms_options(gateway: bool, zones: Iterable[str]) -> str:
    if isinstance(zones, str):
        raise TypeError(f"zones must be a collection, not the text {zones!r}")
    options = [_rows.GATEWAY_OPTION] if gateway else []
    if joined := ":".join(zones):
        options.append(_rows.ZONES_OPTION + joined)
    return ",".join(options)


class ChassisChanges:
    """What `Sandbox.transaction()` gives: changes that commit together, when its block ends."""

    def __init__(self, select: Select, nb_cfg: int, free_addresses: Iterator[str]) -> None:
        self._addresses = free_addresses
        self.operations: list[Operation] = []
        self._select = select
        self._nb_cfg = nb_cfg
        self._options: dict[str, str] | None = None  # the database's, read on demand
        self._new_options: dict[str, str] = {}
        self._datapath_key: int | None = None  # the highest in use, read on demand

    def add_chassis(
        self, name: str, *, ports: Iterable[str] = (), **settings: Unpack[Settings]
    ) -> None:
        """Add a chassis whose agents have just answered the latest ping, and ports bound to it.

        A running ovn-northd deletes those `ports`, since it knows none of them. The settings are:

        - `host`, by default the name; `gateway`; `zones`; and `bridge_mappings`;
        - `nb_cfg`, the agents' counter, and `heartbeat`, in seconds since the epoch;
        - `metadata_id`, `neutron_agent_id` and `vpn_id`, each of which adds that agent;
        - `external_ids`, for further keys of the Chassis_Private row.
        """
        _check(settings)
        if isinstance(ports, str):
            raise TypeError(f"ports must be a collection, not the text {ports!r}")
        counter = settings.get("nb_cfg", self._nb_cfg)
        options = cms_options(settings.get("gateway", False), settings.get("zones", ()))
        self._new_options[name] = options
        config = {
            _rows.CMS_OPTIONS: options,
            _rows.BRIDGE_MAPPINGS: settings.get("bridge_mappings", ""),
        }
        number = len(self.operations)
        encap, chassis = f"encap{number}", f"chassis{number}"
        rows: dict[str, dict[str, Any]] = {
            "Encap": {"type": "geneve", "ip": next(self._addresses), "chassis_name": name},
            "Chassis": {
                "name": name,
                "hostname": settings.get("host", name),
                "encaps": ["named-uuid", encap],
                "other_config": ovsdb_map(config),
            },
            "Chassis_Private": {
                "name": name,
                "chassis": ["named-uuid", chassis],
                "nb_cfg": counter,
                "nb_cfg_timestamp": int(settings.get("heartbeat", time.time()) * 1000),
                "external_ids": ovsdb_map(_external_ids(settings, counter)),
            },
        }
        for (table, row), label in zip(rows.items(), (encap, chassis, f"cp{number}"), strict=True):
            self.operations.append(insert(table, row, label))
        if ports := list(ports):
            self._bind(ports, chassis)

    def update_chassis(self, name: str, **settings: Unpack[Settings]) -> None:
        """Change what is given. None removes an agent's id, or a key of `external_ids`."""
        _check(settings)
        config = {}
        if "gateway" in settings or "zones" in settings:
            gateway, zones = False, tuple[str, ...]()
            if not ("gateway" in settings and "zones" in settings):
                gateway, zones = _rows.parse_cms_options(self._current_options(name))
            options = cms_options(settings.get("gateway", gateway), settings.get("zones", zones))
            config[_rows.CMS_OPTIONS] = self._new_options[name] = options
        if "bridge_mappings" in settings:
            config[_rows.BRIDGE_MAPPINGS] = settings["bridge_mappings"]
        self._set_keys("Chassis", name, "other_config", config)
        if "host" in settings:
            self._add("update", "Chassis", name, row={"hostname": settings["host"]})

        private: dict[str, int] = {}
        if "nb_cfg" in settings:
            private["nb_cfg"] = settings["nb_cfg"]
        if "heartbeat" in settings:
            private["nb_cfg_timestamp"] = int(settings["heartbeat"] * 1000)
        if private:
            self._add("update", "Chassis_Private", name, row=private)
        ids = _external_ids(settings, settings.get("nb_cfg", self._nb_cfg))
        self._set_keys("Chassis_Private", name, "external_ids", ids)

    def remove_chassis(self, name: str) -> None:
        """Delete both of its rows, as a controller does when it stops cleanly."""
        self._add("delete", "Chassis", name)
        self._add("delete", "Chassis_Private", name)

    def restart_chassis(self, name: str) -> None:
        """Leave what a restart of ovn-controller leaves, until its agents answer again.

        That is a new private row with no counter or heartbeat, and the Python agents' bare ids.
        """
        wanted = {keys.id for keys in _rows.PYTHON_AGENTS.values()}
        for old in self._select("Chassis_Private"):
            if old["name"] == name:
                ids = {key: value for key, value in old["external_ids"][1] if key in wanted}
                row = {"name": name, "chassis": old["chassis"], "external_ids": ovsdb_map(ids)}
                self._add("delete", "Chassis_Private", name)
                self.operations.append(insert("Chassis_Private", row))

    def set_nb_cfg(self, nb_cfg: int) -> None:
        """Do what ovn-northd does with a ping."""
        self._nb_cfg = nb_cfg
        self.operations.append(update("SB_Global", {"nb_cfg": nb_cfg}))

    def ack(self, *names: str) -> None:
        """Have every agent of these chassis, or of all, answer the latest ping."""
        wanted = set(names)
        for row in self._select("Chassis_Private"):
            if row["name"] in wanted or not wanted:
                ids = dict(row["external_ids"][1])
                agents = _rows.PYTHON_AGENTS.values()
                counters = {keys.counter: str(self._nb_cfg) for keys in agents if keys.id in ids}
                self.update_chassis(
                    row["name"], nb_cfg=self._nb_cfg, heartbeat=time.time(), external_ids=counters
                )

    def _bind(self, ports: list[str], chassis: str) -> None:
        """On a datapath of their own."""
        if self._datapath_key is None:
            keys = (row["tunnel_key"] for row in self._select("Datapath_Binding"))
            self._datapath_key = max(keys, default=0)
        self._datapath_key += 1
        label = f"datapath{self._datapath_key}"
        datapath = {"tunnel_key": self._datapath_key}
        self.operations.append(insert("Datapath_Binding", datapath, label))
        shared = {"datapath": ["named-uuid", label], "chassis": ["named-uuid", chassis]}
        for key, port in enumerate(ports, 1):
            row = {"logical_port": port, "tunnel_key": key, **shared}
            self.operations.append(insert("Port_Binding", row))

    def _current_options(self, name: str) -> str:
        if name in self._new_options:
            return self._new_options[name]
        if self._options is None:
            self._options = {
                row["name"]: dict(row["other_config"][1]).get(_rows.CMS_OPTIONS, "")
                for row in self._select("Chassis")
            }
        return self._options.get(name, "")

    def _set_keys(self, table: str, name: str, column: str, keys: Mapping[str, str | None]) -> None:
        if keys:
            self._add("mutate", table, name, mutations=set_keys(column, keys))

    def _add(self, verb: str, table: str, name: str, **more: Any) -> None:
        self.operations.append(on(verb, table, {"name": name}, **more))


def _check(settings: Settings) -> None:
    for name in settings:
        if name not in Settings.__optional_keys__:
            known = ", ".join(Settings.__annotations__)
            raise TypeError(f"unknown chassis setting {name!r}: choose from {known}")


def _external_ids(settings: Settings, counter: int) -> dict[str, str | None]:
    ids: dict[str, str | None] = {}
    given: Mapping[str, Any] = settings
    for setting, kind in (
        ("metadata_id", AgentType.METADATA),
        ("neutron_agent_id", AgentType.NEUTRON),
        ("vpn_id", AgentType.VPN),
    ):
        if setting in given:
            keys = _rows.PYTHON_AGENTS[kind]
            ids[keys.id] = given[setting]
            ids[keys.counter] = None if given[setting] is None else str(counter)
    return ids | dict(settings.get("external_ids", {}))
