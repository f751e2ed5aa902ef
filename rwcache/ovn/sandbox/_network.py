"""Ports and routers: the OVSDB operations that Neutron and a hypervisor would send."""

from typing import Any

from rwcache.ovn.sandbox._operations import Operation, change, insert, ovsdb_map, update

BRIDGE = "br-int"


def port(name: str, host: str) -> list[Operation]:
    """For the Northbound database. As in Neutron, the port asks for its host by name."""
    options = ovsdb_map({"requested-chassis": host})
    return [
        insert("Logical_Switch_Port", {"name": name, "options": options}, "port"),
        insert("Logical_Switch", {"name": f"{name}-network", "ports": _named("port")}),
    ]


def interface(device: str, port_name: str) -> list[Operation]:
    """For a controller's own database. It makes the controller claim the port."""
    ids = ovsdb_map({"iface-id": port_name})
    return [
        insert("Interface", {"name": device, "type": "dummy", "external_ids": ids}, "interface"),
        insert("Port", {"name": device, "interfaces": _named("interface")}, "port"),
        change("Bridge", [["ports", "insert", _named("port")]], name=BRIDGE),
    ]


def claim(port_name: str, chassis: Any) -> Operation:
    """For the Southbound database, in place of a simulated chassis's controller."""
    return update("Port_Binding", {"chassis": chassis, "up": True}, logical_port=port_name)


def gateway_port(router_name: str) -> str:
    """The name that ovn-northd gives to the port which the active gateway claims."""
    return f"cr-lrp-{router_name}"


def router(name: str, gateways: list[str], network: str) -> list[Operation]:
    """For the Northbound database."""
    outside = f"lrp-{name}"
    candidates = {
        f"gateway{rank}": {
            "name": f"{outside}-{chassis}",
            "chassis_name": chassis,
            "priority": len(gateways) - rank,
        }
        for rank, chassis in enumerate(gateways)
    }
    router_port = {
        "name": outside,
        "mac": "02:00:00:00:00:01",
        "networks": "192.0.2.1/24",
        "gateway_chassis": _named(*candidates),
    }
    return [
        *(insert("Gateway_Chassis", row, label) for label, row in candidates.items()),
        insert("Logical_Router_Port", router_port, "outside"),
        insert("Logical_Router", {"name": name, "ports": _named("outside")}),
        _switch_port(name, "router", {"router-port": outside}),
        _switch_port(name, "localnet", {"network_name": network}),
        insert("Logical_Switch", {"name": f"{name}-public", "ports": _named("router", "localnet")}),
    ]


def _switch_port(router_name: str, kind: str, options: dict[str, str]) -> Operation:
    row = {"name": f"{router_name}-{kind}", "type": kind, "options": ovsdb_map(options)}
    return insert("Logical_Switch_Port", row, kind)


def _named(*labels: str) -> list[Any]:
    return ["set", [["named-uuid", label] for label in labels]]
