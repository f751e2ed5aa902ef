"""What a host strands, as `show`, `check`, `delete`, `prune` and the exporter all see it."""

import json
import time

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from rwcache import ovn
from rwcache.ovn.sandbox import Sandbox
from rwcache.prometheus import SiteCollector
from tests.functional.command import binding, request_chassis, rwcache, samples
from tests.functional.helpers import application, chassis_uuid, named, select, tls_server
from tests.support import until

DEAD = {"nb_cfg": 10, "heartbeat": time.time() - 90 * 86400}
MAPPED = {"gateway": True, "bridge_mappings": "physnet1:br-ex"}
UNMAPPED = "lacks a bridge mapping for physnet1, and strands"
UNBOUND = {"chassis": ["set", []]}


@pytest.fixture
def lab():
    with Sandbox(northd=True) as lab:
        lab.transact(update("NB_Global", [], nb_cfg=50), database="nb")
        until(lambda: select(lab, "SB_Global")[0]["nb_cfg"] == 50)
        lab.add_chassis("live", **MAPPED)
        yield lab


def update(table, where, **row):
    return {"op": "update", "table": table, "where": where, "row": row}


def insert(table, label, **row):
    return {"op": "insert", "table": table, "uuid-name": label, "row": row}


def refs(*labels):
    return ["set", [["named-uuid", label] for label in labels]]


def pairs(mapping):
    return ["map", [list(pair) for pair in mapping.items()]]


def ha_group(name, *chassis):
    members = [
        insert("HA_Chassis", each, chassis_name=each, priority=9 - rank)
        for rank, each in enumerate(chassis)
    ]
    return [*members, insert("HA_Chassis_Group", "group", name=name, ha_chassis=refs(*chassis))]


def claim(lab, port, chassis):
    until(lambda: binding(lab, port), port)
    where = [["logical_port", "==", port]]
    lab.transact(update("Port_Binding", where, chassis=chassis_uuid(lab, chassis)))


def run(lab, *words):
    return rwcache(*words, "--sb", lab.sb)


def shown(lab, name):
    return json.loads(run(lab, "show", name, "--format=json").stdout)["chassis"]


def prunable(lab):
    return [row.split()[0] for row in run(lab, "prune", "--down-for=7d").stdout.splitlines()[1:]]


def chassis_names(lab):
    return {row["name"] for row in select(lab, "Chassis")}


def stranded(site):
    """By host, the ports and routers that a new collector counts."""
    found = {}
    for sample in samples(site):
        if sample.name.startswith("ovn_host_stranded"):
            found.setdefault(sample.labels["host"], []).append(sample.value)
    return found


def count(site, name):
    return next(sample.value for sample in samples(site) if sample.name == name)


def test_controllers_that_stop_cleanly_strand_their_vm_and_their_router(lab):
    controllers = [
        lab.start_controller("c1", host="compute-1.test"),
        lab.start_controller("g1", host="net-1", **MAPPED),
    ]
    lab.add_port("vm", "c1")
    lab.add_router("edge", ["g1"])
    for controller in controllers:
        controller.stop()

    done = run(lab, "check", "--warning", "100%")
    assert done.returncode == 2
    assert "g1 has no chassis, and strands 1 router; compute-1.test has no chassis" in done.stdout
    assert run(lab, "check", "--host", "live").returncode == 0
    assert "vm is stranded" in run(lab, "show", "COMPUTE-1").stdout
    assert "wanted for router edge" in run(lab, "show", "g1").stdout
    assert "no chassis holds 1 router (edge)" in run(lab, "show", "net-1").stderr
    with ovn.connect(lab.sb) as site:
        assert stranded(site) == {"compute-1.test": [1, 0], "g1": [0, 1]}
        for controller in controllers:
            controller.start()
        until(lambda: not stranded(site), "the hosts to be back")


def test_a_running_collector_labels_a_gateway_that_has_gone_as_a_new_one_would(lab):
    lab.add_chassis("g1", host="net-1", **MAPPED)
    lab.add_router("edge", ["g1"])
    with ovn.connect(lab.sb) as site:
        lab.remove_chassis("g1")
        until(lambda: "g1" not in site.agents)
        assert stranded(site) == {"g1": [0, 1]}
        assert any("(last on net-1)" in each.labels.get("summary", "") for each in samples(site))


def test_ports_that_others_serve_are_not_stranded(lab):
    lab.add_chassis("dead", host="h", **DEAD)
    lab.add_chassis("reinstalled", host="h")
    for name in ("migrating", "shut-off"):
        lab.add_port(name, "live")
    request_chassis(lab, "migrating", "live,dead")
    request_chassis(lab, "shut-off", "live")
    incoming = {"additional_chassis": chassis_uuid(lab, "dead")}
    lab.transact(
        update("Port_Binding", [["logical_port", "==", "migrating"]], **incoming),
        update("Port_Binding", [["logical_port", "==", "shut-off"]], **UNBOUND, up=False),
    )
    lab.add_router("safe", ["dead", "live"])
    claim(lab, "cr-lrp-safe", "live")
    with ovn.connect(lab.sb) as site:
        assert stranded(site) == {"h": [0, 0]}
        (metrics := CollectorRegistry()).register(SiteCollector(site))
        assert b"has an old chassis that is down, and nothing running" in generate_latest(metrics)


@pytest.mark.parametrize("is_flagged", [True, False])
def test_an_active_gateway_that_loses_its_bridge_mapping_strands_its_router(lab, is_flagged):
    lab.add_chassis("gw", **MAPPED | {"gateway": is_flagged})
    lab.add_router("edge", ["gw", "live"])
    assert run(lab, "check").returncode == 0
    for mappings in ("other:br-o", ""):
        lab.update_chassis("gw", bridge_mappings=mappings)
        assert f"CRITICAL - gw {UNMAPPED} 1 router" in run(lab, "check").stdout
    assert "which OVN reads as lacking physnet1" in run(lab, "show", "gw").stdout


def bridge(lab, port, *networks):
    """Make the switch of this VM a provider network, with these segments."""
    segments = []
    for each in networks:
        row = {"type": "localnet", "options": pairs({"network_name": each})}
        segments.append(insert("Logical_Switch_Port", each, name=f"{port}-{each}", **row))
    add = {"where": named(f"{port}-network"), "mutations": [["ports", "insert", refs(*networks)]]}
    lab.transact(*segments, {"op": "mutate", "table": "Logical_Switch", **add}, database="nb")
    until(lambda: binding(lab, f"{port}-{networks[0]}"))


def test_a_host_that_loses_its_bridge_mapping_strands_the_vms_on_that_network(lab):
    lab.start_controller("hv", bridge_mappings="physnet1:br-ex")
    for port in ("provider", "routed", "overlay"):
        lab.add_port(port, "hv")
    bridge(lab, "provider", "physnet1")
    bridge(lab, "routed", "physnet1", "rack2")
    assert run(lab, "check").returncode == 0

    lab.update_controller("hv", {"ovn-bridge-mappings": "rack2:br-ex"})
    until(lambda: f"CRITICAL - hv {UNMAPPED} 1 port;" in run(lab, "check").stdout)
    assert run(lab, "check", "--host", "live").returncode == 0
    told = "provider is stranded"
    assert told in run(lab, "show", "hv").stdout
    with ovn.connect(lab.sb) as site:
        assert stranded(site) == {"hv": [1, 0]}
        lab.update_controller("hv", {"ovn-bridge-mappings": "physnet1:br-ex"})
        until(lambda: not stranded(site), "the mapping to be back")


@pytest.mark.parametrize(("hosts", "switches"), [(1, 3), (3, 1), (70, 70)])
def test_a_vm_without_its_bridge_is_found_among_many_hosts_or_switches(lab, hosts, switches):
    for number in range(hosts):
        lab.add_chassis(f"hv{number}")
    vlan = {"type": "localnet", "options": pairs({"network_name": "physnet1"})}
    for name in (f"vlan{number}" for number in range(1, switches)):
        port = insert("Logical_Switch_Port", "port", name=name, **vlan)
        lab.transact(port, insert("Logical_Switch", "switch", ports=refs("port")), database="nb")
    for port, host in (("overlay", "hv0"), ("provider", "live")):
        lab.add_port(port, host)
    bridge(lab, "provider", "physnet1")
    with ovn.connect(lab.sb) as site:
        assert stranded(site) == {}
        claim(lab, "provider", "hv0")
        assert stranded(site) == {"hv0": [1, 0]}


@pytest.mark.parametrize(
    ("table", "port", "mark"),
    [
        ("Logical_Router_Port", "lrp-edge", {"neutron:is_ext_gw": "True"}),
        ("Logical_Switch_Port", "edge-router", {"neutron:device_owner": "network:router_gateway"}),
    ],
)
def test_a_router_that_neutron_has_left_without_a_gateway_is_unserved(lab, table, port, mark):
    lab.add_router("edge", ["live"])
    lab.transact(update(table, named(port), external_ids=pairs(mark)), database="nb")
    until(lambda: binding(lab, port)["external_ids"] == pairs(mark))
    assert run(lab, "check").returncode == 0
    lab.transact(update("Logical_Router_Port", [], gateway_chassis=refs()), database="nb")
    until(lambda: not binding(lab, "cr-lrp-edge"))
    assert "CRITICAL - no gateway holds 1 router (edge)" in run(lab, "check", "-t4").stdout


def test_a_pinned_router_needs_its_bridge_mapping_and_leaves_nothing_behind(lab):
    lab.add_chassis("gw", **MAPPED)
    lab.add_router("edge", ["gw"])
    inner = {"name": "lrp-inner", "mac": "02:00:00:00:00:02", "networks": "10.0.0.1/24"}
    add_inner = [["ports", "insert", refs("inner")]]
    lab.transact(
        update("Logical_Router_Port", [], gateway_chassis=refs()),
        insert("Logical_Router_Port", "inner", **inner),
        {"op": "mutate", "table": "Logical_Router", "where": [], "mutations": add_inner},
        update("Logical_Router", [], options=pairs({"chassis": "gw"})),
        database="nb",
    )
    for port in ("lrp-inner", "lrp-edge"):
        claim(lab, port, "gw")
    assert run(lab, "check").returncode == 0
    lab.update_chassis("gw", bridge_mappings="")
    assert f"CRITICAL - gw {UNMAPPED} 1 router" in run(lab, "check").stdout

    lab.transact(update("Logical_Router", [], options=pairs({})), database="nb")
    until(lambda: binding(lab, "lrp-edge")["type"] == "patch")
    assert run(lab, "delete", "gw").returncode == 0


def test_a_gateway_that_no_candidate_takes_over_is_unserved(lab):
    lab.add_chassis("gw", **MAPPED)
    lab.add_router("edge", ["gw", "live"])
    lab.remove_chassis("gw")
    lab.add_chassis("spare", bridge_mappings="physnet2:br-ex")
    lab.add_router("other", ["live"], network="physnet2")  # so that its mappings are looked into
    claim(lab, "cr-lrp-other", "spare")
    assert "CRITICAL - no gateway holds 1 router (edge)" in run(lab, "check", "-t4").stdout
    with ovn.connect(lab.sb) as site:
        assert (stranded(site), count(site, "ovn_routers_unserved")) == ({}, 1)
        claim(lab, "cr-lrp-edge", "live")
        assert count(site, "ovn_routers_unserved") == 0


@pytest.mark.parametrize("is_bound", [True, False])
def test_a_dead_gateway_strands_its_router_once_a_failover_is_overdue(lab, is_bound):
    lab.add_chassis("gw", **MAPPED)
    lab.add_chassis("standby", **DEAD, **MAPPED)
    lab.add_router("edge", ["gw", "standby", "live"])
    check = ("check", "--warning=0", "--down-after=5")
    lab.update_chassis("gw", nb_cfg=10, heartbeat=time.time() - 10)
    assert run(lab, *check).returncode == 1
    if not is_bound:
        lab.transact(update("Port_Binding", [["logical_port", "==", "cr-lrp-edge"]], **UNBOUND))
    lab.update_chassis("gw", heartbeat=time.time() - 80)
    line = run(lab, *check).stdout
    assert "CRITICAL - gw is down, and strands 1 router;" in line
    assert (line.count("strands"), "2 of 3 agents down" in line) == (1, True)
    assert "edge; live should have taken over" in run(lab, "show", "gw").stdout
    with ovn.connect(lab.sb) as site:
        assert stranded(site) == {"gw": [0, 1], "standby": [0, 0]}
        claim(lab, "cr-lrp-edge", "live")
        assert stranded(site) == {"gw": [0, 0], "standby": [0, 0]}


def test_a_live_host_that_drops_a_port_is_a_warning_and_a_vm_that_is_shut_off_is_not(lab):
    controller = lab.start_controller("hv")
    for name in ("vm", "shut-off"):
        lab.add_port(name, "hv")
        until(lambda name=name: binding(lab, name)["up"] is True)
    where = [["external_ids", "includes", pairs({"iface-id": "shut-off"})]]
    lab._on_switch("hv", update("Interface", where, external_ids=pairs({})))
    until(lambda: binding(lab, "shut-off")["chassis"] == UNBOUND["chassis"])
    controller.restart()
    until(lambda: run(lab, "check").returncode == 0)

    lab.update_controller("hv", {"ovn-bridge": "br-wrong"})
    until(lambda: binding(lab, "vm")["chassis"] == UNBOUND["chassis"])
    text = "is alive, but has dropped 1 port"
    assert f"WARNING - hv {text}" in run(lab, "check").stdout
    assert f"Warning    hv {text}" in run(lab, "show", "hv").stdout
    with ovn.connect(lab.sb) as site:
        (metrics := CollectorRegistry()).register(SiteCollector(site))
        assert metrics.get_sample_value("ovn_host_trouble", {"host": "hv", "kind": "dropped"})
        assert text in generate_latest(metrics).decode()
        lab.update_controller("hv", {"ovn-bridge": "br-int"})
        until(lambda: not stranded(site), "the port to be claimed again")


def test_a_port_that_never_ran_is_a_warning_even_if_its_host_has_been_renamed(lab):
    lab.transact(
        insert("Logical_Switch_Port", "port", name="stale"),
        insert("Logical_Switch", "switch", ports=refs("port")),
        database="nb",
    )
    request_chassis(lab, "stale", "node-9")
    assert (
        "WARNING - node-9 has no chassis, yet is asked for by 1 idle port"
        in run(lab, "check").stdout
    )
    assert shown(lab, "node-9")[0]["stranded_ports"] == []
    lab.add_chassis("hv", host="node-9.example.test")
    assert "WARNING - node-9 has no chassis" in run(lab, "check").stdout
    assert "one has the host name node-9.example.test" in run(lab, "show", "node-9").stdout


def test_an_emptied_northbound_database_shows_in_the_count_of_datapaths(lab):
    def look():
        with ovn.connect(lab.sb) as site:
            return count(site, "ovn_datapaths"), run(lab, "check", "--min-datapaths=2").stdout

    lab.add_router("edge", ["live"])
    found, line = look()
    assert (found, "AGENTS OK" in line) == (2, True)
    tables = ("Logical_Router", "Logical_Switch")
    lab.transact(*({"op": "delete", "table": each, "where": []} for each in tables), database="nb")
    until(lambda: not select(lab, "Datapath_Binding"))
    found, line = look()
    assert (found, "CRITICAL - found 0 of at least 2" in line) == (0, True)


def test_many_hosts_at_once(lab):
    names = [f"hv{number}" for number in range(30)]
    with lab.transaction() as changes:
        for name in names:
            changes.add_chassis(name, **DEAD, **MAPPED)
    for name in names[:14]:
        lab.add_port(f"{name}-vm", name)
        lab.add_router(f"{name}-router", [name, "live"] if name == "hv0" else [name])
    claim(lab, "cr-lrp-hv0-router", "live")
    with ovn.connect(lab.sb) as site:
        expected = {name: [1, 1] if name in names[:14] else [0, 0] for name in names}
        assert stranded(site) == expected | {"hv0": [1, 0]}


def test_delete_keeps_a_host_that_has_only_lost_the_database(lab):
    controller = lab.start_controller("hv")
    lab.add_port("vm", "hv")
    until(lambda: binding(lab, "vm")["up"] is True)
    lab.update_controller("hv", {"ovn-remote": f"unix:{lab.directory}/nowhere"})
    until(lambda: controller.control("connection-status").startswith("not connected"))
    lab.update_chassis("hv", **DEAD)
    lab.add_chassis("empty", **DEAD)
    for flags in (["--dry-run"], []):
        done = run(lab, "delete", "hv", "empty", *flags)
        assert (done.returncode, "keeping hv: it carries 1 bound port (vm)" in done.stderr) == (
            1,
            True,
        )
    with ovn.connect(lab.sb) as site:
        with pytest.raises(ovn.InUseError, match=r"1 bound port \(vm\)"):
            site.delete_agent("hv")
        assert chassis_names(lab) == {"live", "hv"}
        assert site.delete_agent("hv", force=True)
        assert list(stranded(site).values()) == [[1, 0]]  # so its page goes on


def test_delete_agent_looks_at_the_ports_on_an_applications_tls_connection(tmp_path, monkeypatch):
    from ovs.stream import Stream

    with Sandbox() as lab:
        lab.add_chassis("busy", ports=["vm"])
        remote, files, _ = tls_server(lab, tmp_path)
        for name, path in files.items():
            monkeypatch.setattr(Stream, f"_SSL_{name}_file", str(path))
        tables = ("Chassis", "Chassis_Private", "SB_Global")
        with application(remote, "OVN_Southbound", *tables) as link, ovn.attach(link) as site:
            with pytest.raises(ovn.InUseError):
                site.delete_agent("busy")


def test_the_last_standby_of_an_external_port_is_kept(lab):
    for name in ("active", "standby"):
        lab.add_chassis(name, **DEAD, **MAPPED)
    lab.transact(
        *ha_group("sriov", "active", "standby"),
        insert(
            "Logical_Switch_Port", "vf", name="vf", type="external", ha_chassis_group=refs("group")
        ),
        insert("Logical_Switch", "switch", name="provider", ports=refs("vf")),
        database="nb",
    )
    claim(lab, "vf", "active")
    assert prunable(lab) == []
    (standby,) = shown(lab, "standby")
    assert standby["external_ports"] == [
        {"name": "vf", "active": False, "successors": [], "missing_networks": [], "stuck": False}
    ]
    assert standby["stranded_ports"] == ["vf"]
    lab.ack("active")
    assert prunable(lab) == ["standby"]


def test_an_external_port_is_stranded_when_its_only_chassis_stops(lab):
    controller = lab.start_controller("gw", **MAPPED)
    physnet = pairs({"network_name": "physnet1"})
    external = {"type": "external", "ha_chassis_group": refs("group")}
    lab.transact(
        *ha_group("sriov", "gw"),
        insert("Logical_Switch_Port", "vf", name="vf", **external),
        insert("Logical_Switch_Port", "out", name="out", type="localnet", options=physnet),
        insert("Logical_Switch", "switch", name="provider", ports=refs("vf", "out")),
        database="nb",
    )
    until(lambda: binding(lab, "vf").get("up") is True)
    assert run(lab, "check").returncode == 0
    controller.stop()
    assert "CRITICAL - gw has no chassis, and strands 1 port; 0 of 1" in run(lab, "check").stdout


def test_a_chassis_without_the_routers_network_is_no_successor(lab):
    for name in ("active", "standby"):
        lab.add_chassis(name, gateway=True, bridge_mappings="physnet2:br-ex", **DEAD)
    lab.add_router("edge", ["active", "standby", "live"], network="physnet2")
    assert "for router edge; no chassis would take over" in run(lab, "show", "active").stdout
    assert prunable(lab) == []
    lab.update_chassis("live", bridge_mappings="physnet2:br-ex")
    assert prunable(lab) == ["standby"]


def test_the_routers_that_neutrons_bgp_plug_in_gives_each_chassis_hold_nothing_up(lab):
    lab.add_chassis("hv", **DEAD)

    def port(label, name, number, **more):
        mac, networks = f"02:00:00:00:00:0{number}", f"192.0.2.{number}/24"
        return insert("Logical_Router_Port", label, name=name, mac=mac, networks=networks, **more)

    lab.transact(
        *ha_group("bgp-hcg-hv", "hv"),
        port("down", "main-to-hv", 1, peer="hv-to-main", ha_chassis_group=refs("group")),
        port("up", "hv-to-main", 2, peer="main-to-hv"),
        insert("Logical_Router", "main", name="bgp-lr-main", ports=refs("down")),
        insert(
            "Logical_Router",
            "own",
            name="bgp-lr-hv",
            ports=refs("up"),
            options=pairs({"chassis": "hv"}),
        ),
        database="nb",
    )
    for name in ("cr-main-to-hv", "hv-to-main"):
        claim(lab, name, "hv")
    done = run(lab, "prune", "--down-for=7d", "--yes", "--timeout=2")
    assert chassis_names(lab) == {"live"}, done.stderr
    assert run(lab, "check").returncode == 0


def test_a_switch_is_no_router(lab):
    """From OVN 24.09 on, a gateway's network without a localnet port has a twin of its port."""
    lab.add_chassis("gw", **DEAD)
    lab.add_router("edge", ["gw"])
    lab.transact(
        {
            "op": "mutate",
            "table": "Logical_Switch",
            "where": [],
            "mutations": [["ports", "delete", localnet(lab)]],
        },
        database="nb",
    )
    until(lambda: not binding(lab, "edge-localnet"))
    lab.daemons["northd"].kill()
    if not binding(lab, "cr-edge-router"):
        twin = {"logical_port": "cr-edge-router", "type": "chassisredirect", "tunnel_key": 99}
        twin["datapath"] = binding(lab, "edge-router")["datapath"]
        twin["ha_chassis_group"] = binding(lab, "cr-lrp-edge")["ha_chassis_group"]
        lab.transact(insert("Port_Binding", "twin", **twin))
    assert [gateway["router"] for gateway in shown(lab, "gw")[0]["gateways"]] == ["edge"]


def localnet(lab):
    return next(
        r["_uuid"] for r in select(lab, "Logical_Switch_Port", "nb") if r["type"] == "localnet"
    )


def test_show_says_that_a_dead_chassis_blocks_its_reinstalled_host(lab):
    old = lab.start_controller("old", host="h", external_ids={"ovn-encap-ip": "127.9.9.9"})
    old.kill()
    lab.update_chassis("old", **DEAD)
    text = run(lab, "show", "h").stdout
    assert "no other chassis can register with its address" in text
    advice = text.partition("reinstalled, run: rwcache ")[2].splitlines()[0]
    assert run(lab, *advice.split()).returncode == 0
    lab.start_controller("new", host="h", external_ids={"ovn-encap-ip": "127.9.9.9"})
    assert chassis_names(lab) == {"live", "new"}
