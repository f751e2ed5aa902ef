"""What pages and what does not, with ports and routers as Neutron writes them."""

import contextlib
import json
import time
import uuid

import pytest

from rwcache import ovn
from rwcache.ovn.sandbox import Sandbox
from tests.functional.command import binding, rwcache, samples, set_northbound_counter
from tests.functional.helpers import (
    METADATA_COUNTER,
    chassis_uuid,
    delete_row,
    insert,
    named,
    proxy,
    select,
    set_port,
    update,
)
from tests.functional.test_cli_impact import DEAD, MAPPED, claim, ha_group, pairs, refs
from tests.support import until

NOBODY = ["set", []]
SERVER = "6a1f0c52-7d0e-4b7b-9f0a-3f6d2f1c8e11"


@pytest.fixture
def lab():
    with Sandbox(northd=True) as lab:
        set_northbound_counter(lab, 50)
        until(lambda: select(lab, "SB_Global")[0]["nb_cfg"] == 50)
        lab.add_chassis("live", **MAPPED)
        yield lab


def run(lab, *words):
    return rwcache(*words, "--sb", lab.sb, "-t5")


def agree(lab, state, kinds):
    """The exporter and `show` must give these kinds of trouble by host, and `check` this state."""
    with ovn.connect(lab.sb) as site:
        found = (each.labels for each in samples(site) if each.name == "ovn_host_trouble")
        assert {labels["host"]: labels["kind"] for labels in found} == kinds
    assert run(lab, "check").stdout.split()[2] == state
    for host, kind in kinds.items():
        shown = json.loads(run(lab, "show", host, "--format=json").stdout)["chassis"]
        assert shown[0]["trouble"]["kind"] == kind


def count(lab, name):
    with ovn.connect(lab.sb) as site:
        return next(each.value for each in samples(site) if each.name == name)


def place(lab, port, host):
    """As Neutron binds a VM's port to a host, or with "" takes it off."""
    ids = {"neutron:host_id": host, "neutron:device_id": host and SERVER}
    ids = pairs(ids | {"neutron:device_owner": "compute:nova"})
    options = pairs({"requested-chassis": host} if host else {})
    change = update("Logical_Switch_Port", named(port), options=options, external_ids=ids)
    lab.transact(change, database="nb")
    until(lambda: dict(binding(lab, port)["external_ids"][1]).get("neutron:host_id") == host)


def add_vm(lab, port, chassis, host=None):
    lab.add_port(port, chassis)
    place(lab, port, host or chassis)


def add_switch(lab, network, *operations, **ports):
    """`operations` come first in the same transaction."""
    ports[f"{network}_out"] = {"type": "localnet", "options": pairs({"network_name": network})}
    rows = (insert("Logical_Switch_Port", name, name=name, **row) for name, row in ports.items())
    switch = insert("Logical_Switch", ports=refs(*ports))
    lab.transact(*operations, *rows, switch, database="nb")
    until(lambda: binding(lab, f"{network}_out"))


def add_external_port(lab, network, *chassis):
    port = {"type": "external", "ha_chassis_group": refs("group")}
    add_switch(lab, network, *ha_group("group", *chassis), vf=port)


@pytest.mark.parametrize("is_dead", [False, True])
def test_a_vm_that_is_shelved_after_its_host_went_down_troubles_nobody(lab, is_dead):
    lab.add_chassis("hv")
    add_vm(lab, "vm", "hv")
    if is_dead:
        lab.update_chassis("hv", **DEAD)
    else:
        set_port(lab, "vm", chassis=NOBODY)  # after a reboot, `up` stays
    place(lab, "vm", "")
    agree(lab, "WARNING" if is_dead else "OK", {"hv": "down"} if is_dead else {})


def test_a_trunk_goes_with_its_vm(lab):
    lab.add_chassis("hv")
    add_vm(lab, "vm", "hv")
    ids = pairs({"neutron:device_owner": "trunk:subport"})
    subport = insert("Logical_Switch_Port", "p", name="sub", parent_name="vm", external_ids=ids)
    lab.transact(subport, insert("Logical_Switch", ports=refs("p")), database="nb")
    until(lambda: binding(lab, "sub"))
    set_port(lab, "sub", up=True)
    set_port(lab, "vm", chassis=NOBODY)
    agree(lab, "WARNING", {"hv": "dropped"})
    lab.remove_chassis("hv")
    agree(lab, "CRITICAL", {"hv": "stranded"})
    assert count(lab, "ovn_host_stranded_ports") == 2


def test_the_step_that_show_names_ends_the_warning_of_dropped_ports(lab):
    add_vm(lab, "vm", "live")
    set_port(lab, "vm", chassis=NOBODY)
    assert "ovn-sbctl set Port_Binding PORT up=false" in run(lab, "show", "live").stdout
    set_port(lab, "vm", up=False)
    agree(lab, "OK", {})


def test_a_dead_metadata_agent_pages_only_beside_running_ports(lab):
    lab.add_chassis("hv", metadata_id="m", external_ids={METADATA_COUNTER: "1"})
    add_vm(lab, "vm", "hv")
    assert run(lab, "check").returncode == 2
    set_port(lab, "vm", chassis=NOBODY, up=False)
    with ovn.connect(lab.sb) as site:
        assert [s.labels["kind"] for s in samples(site) if "kind" in s.labels] == ["down"]
    assert run(lab, "check").returncode == 1


def test_a_busy_northd_is_judged_by_how_long_one_ping_has_waited(threads):
    def waited():
        return next(each.value for each in samples(site) if each.name == "ovn_northd_wait_seconds")

    def raise_to(nb_cfg):
        set_northbound_counter(lab, nb_cfg)
        until(lambda: site.status().northd_behind == nb_cfg - site.status().nb_cfg)

    with Sandbox() as lab, ovn.connect(lab.sb, lab.nb, ping_every=None) as site:
        lab.add_chassis("hv")
        assert waited() == 0
        raise_to(1)
        between = time.monotonic()
        raise_to(2)
        assert time.monotonic() - between < waited()
        lab.set_nb_cfg(1)
        until(lambda: site.status().nb_cfg == 1)
        assert 0 < waited() < time.monotonic() - between

        # It is never level: each ping gets through only after a later one has come.
        check = threads.start(rwcache, "check", "--sb", lab.sb, "--nb", lab.nb)
        until(lambda: site.status().northd_wait > 7, "a slow round")
        raise_to(3)
        with lab.transaction() as changes:
            changes.set_nb_cfg(2)
            changes.ack()
        assert check.result().stdout.startswith("OVN AGENTS OK")


def test_an_external_port_whose_network_nobody_maps_is_a_warning(lab):
    lab.add_chassis("gw", **MAPPED)
    add_external_port(lab, "sriov", "gw")
    claim(lab, "vf", "gw")
    agree(lab, "WARNING", {"gw": "unmapped"})
    lab.update_chassis("gw", **DEAD)
    agree(lab, "WARNING", {"gw": "down"})


def test_an_external_port_without_a_chassis_is_a_warning_if_a_gateway_has_its_network(lab):
    add_external_port(lab, "metal")
    agree(lab, "OK", {})
    lab.update_chassis("live", bridge_mappings="metal:br-metal")
    line, *details = run(lab, "check", "-v").stdout.splitlines()
    assert (line.split()[2], details) == ("WARNING", ["no chassis holds the external port vf"])
    assert count(lab, "ovn_external_ports_unserved") == 1


def test_an_l2_gateway_is_stranded_when_its_controller_stops(lab):
    controller = lab.start_controller("hv", bridge_mappings="physnet1:br-ex")
    options = pairs({"l2gateway-chassis": "hv", "network_name": "physnet1"})
    add_switch(lab, "other", l2={"type": "l2gateway", "options": options})
    until(lambda: binding(lab, "l2")["up"] is True)
    agree(lab, "OK", {})
    controller.stop()
    agree(lab, "CRITICAL", {"hv": "stranded"})


def test_a_stopped_host_whose_vm_is_shut_off_is_a_warning_and_delete_names_the_port(lab):
    lab.add_chassis("hv", host="node-1.test")
    add_vm(lab, "vm", "hv", "node-1.test")
    set_port(lab, "vm", chassis=NOBODY, up=False)
    with ovn.connect(lab.sb) as site:
        lab.remove_chassis("hv")
        until(lambda: "hv" not in site.agents)
        assert [s.labels["kind"] for s in samples(site) if "kind" in s.labels] == ["gone"]
    agree(lab, "WARNING", {"node-1.test": "gone"})
    told = run(lab, "delete", "node-1").stderr
    assert "node-1.test stays in trouble while it is asked for by 1 port (vm)" in told


def test_deleting_a_dead_chassis_names_the_port_that_keeps_its_page_going(lab):
    lab.add_chassis("hv", host="node-1.test", **DEAD)
    add_vm(lab, "vm", "hv", "node-1.test")
    assert "stays in trouble" not in run(lab, "delete", "hv", "--force", "--dry-run").stderr
    told = run(lab, "delete", "hv", "--force").stderr
    assert "node-1.test stays in trouble while it is asked for by 1 port (vm)" in told
    agree(lab, "CRITICAL", {"node-1.test": "stranded"})


def test_the_step_that_show_names_ends_the_warning_of_a_private_row_that_is_left(lab):
    lab.add_chassis("hv")
    lab.transact(delete_row("Chassis", "hv"))
    agree(lab, "WARNING", {"hv": "down"})
    assert run(lab, "show", "hv").stdout.endswith("run: rwcache delete hv\n")
    run(lab, "delete", "hv")
    agree(lab, "OK", {})


def test_show_tells_why_it_does_not_know_an_empty_host_that_the_exporter_misses(lab):
    assert "an empty host that stops leaves no trace" in run(lab, "show", "hv").stderr


@pytest.mark.parametrize("is_router", [True, False])
def test_show_knows_a_stopped_standby_of_a_dead_gateway(lab, is_router):
    for name in ("active", "standby"):
        lab.add_chassis(name, **MAPPED)
    if is_router:
        lab.add_router("edge", ["active", "standby"])
    else:
        add_external_port(lab, "physnet1", "active", "standby")
        claim(lab, "vf", "active")
    lab.remove_chassis("standby")
    lab.update_chassis("active", **DEAD)
    agree(lab, "CRITICAL", {"active": "stranded", "standby": "stranded"})


def test_delete_does_not_claim_that_a_short_name_ends_an_alert(lab):
    told = run(lab, "delete", "node-1").stderr
    assert ("have been told" in told, "exactly the name 'node-1'" in told) == (False, True)


def test_a_router_whose_group_neutron_has_emptied_is_named(lab):
    lab.add_chassis("gw", **MAPPED)
    lab.add_router("edge", ["gw"])
    lab.transact(
        *ha_group("emptied"),
        update("Logical_Router_Port", gateway_chassis=refs(), ha_chassis_group=refs("group")),
        database="nb",
    )
    until(lambda: not select(lab, "HA_Chassis"))
    with ovn.connect(lab.sb) as site:
        lab.remove_chassis("gw")
        until(lambda: "gw" not in site.agents)
        summaries = [s.labels for s in samples(site) if "summary" in s.labels]
    doubt = "has no chassis, and may have been the gateway of 1 unserved router"
    assert summaries == [{"host": "gw", "summary": doubt}]
    assert count(lab, "ovn_routers_unserved") == 1
    line, detail = run(lab, "check", "-v").stdout.splitlines()
    assert "CRITICAL - no gateway holds 1 router (edge);" in line
    assert detail == "no chassis holds the router edge"


def test_the_successor_is_the_first_live_candidate_even_if_it_lacks_the_network(lab):
    lab.add_chassis("gw1", **MAPPED)
    lab.add_chassis("gw2", gateway=True)
    lab.add_router("edge", ["gw1", "gw2", "live"])
    text = run(lab, "show", "gw1").stdout
    assert ("stopping it strands 1 router" in text, "live" in text.split()) == (True, False)


def test_a_live_standby_is_deleted_only_by_force(lab):
    lab.add_chassis("standby", **MAPPED)
    lab.add_router("edge", ["live", "standby"])
    done = run(lab, "delete", "standby")
    assert (done.returncode, "a standby gateway of 1 router" in done.stderr) == (1, True)
    with ovn.connect(lab.sb) as site, pytest.raises(ovn.InUseError):
        site.delete_agent("standby")
    assert run(lab, "delete", "standby", "--force").stdout == "deleted standby\n"


def test_a_space_in_the_mappings_cuts_vms_off_as_it_does_in_ovn(lab):
    add_switch(lab, "physnet2", vm={})
    set_port(lab, "vm", chassis=chassis_uuid(lab, "live"), up=True)
    lab.update_chassis("live", bridge_mappings="physnet1:br-ex, physnet2:br-vlan")
    agree(lab, "CRITICAL", {"live": "stranded"})


def test_with_uuids_for_names_only_show_prints_any(lab):
    first, second, port, router = (str(uuid.uuid4()) for _ in range(4))
    lab.add_chassis(first, host="net-1", metadata_id=str(uuid.uuid4()), **MAPPED)
    lab.add_chassis(second, host="net-2", **MAPPED)
    add_vm(lab, port, first, "net-1")
    lab.add_router(f"neutron-{router}", [first, second])
    name = pairs({"neutron:router_name": "office"})
    lab.transact(update("Logical_Router", external_ids=name), database="nb")
    until(lambda: "office" in str(select(lab, "Datapath_Binding")))
    lab.update_chassis(first, **DEAD)
    summary = "is down, and strands 1 port and 1 router"
    assert f"CRITICAL - net-1 {summary}; 2 of 4 agents down |" in run(lab, "check").stdout
    with ovn.connect(lab.sb) as site:
        assert [s.labels["summary"] for s in samples(site) if "summary" in s.labels] == [summary]
    text = run(lab, "show", "net-1").stdout
    assert f"{port} of server {SERVER} is stranded" in text
    assert f"{router} [office]; net-2 should have taken over" in text


@contextlib.contextmanager
def answers(lab, threads):
    """Give a remote, and a list that gets the size of the answer to each request on it."""
    sizes = [0]

    def asked(data):
        if sizes[-1] and b'"echo"' not in data:
            sizes.append(0)
        return [data]

    def answered(data):
        sizes[-1] += len(data)
        return [data]

    with proxy(threads, lab.directory / f"{uuid.uuid4()}"[:8], lab.sb, asked, answered) as remote:
        yield remote, sizes


def test_no_answer_of_the_server_grows_with_an_outage(threads):
    with Sandbox() as lab:
        lab.set_nb_cfg(50)
        with lab.transaction() as changes:
            for host in range(40):
                changes.add_chassis(f"hv{host}", ports=(f"{host}-{n}" for n in range(600)), **DEAD)
        with answers(lab, threads) as (remote, sizes):
            line = rwcache("check", "--sb", remote, "-t120").stdout
    assert max(sizes) < sum(sizes) / 4
    assert "hv0 is down, and strands 600 ports" in line


def test_a_network_that_the_gateways_lack_does_not_make_us_read_every_router(lab, threads):
    def cost():
        with answers(lab, threads) as (remote, sizes):
            assert rwcache("check", "--sb", remote).returncode == 0
        return sum(sizes)

    lab.add_router("edge", ["live"])
    lab.daemons["northd"].kill()
    model, operations = binding(lab, "cr-lrp-edge"), []
    for key in range(100, 1100):
        row = {"logical_port": f"cr-lrp-{key}", "tunnel_key": key, "type": "chassisredirect"}
        row |= {column: model[column] for column in ("datapath", "chassis", "ha_chassis_group")}
        operations.append(insert("Port_Binding", **row))
    lab.transact(*operations)
    before = cost()
    network = {"type": "localnet", "options": pairs({"network_name": "storage"})}
    lab.transact(
        insert("Datapath_Binding", "s", tunnel_key=999),
        insert("Port_Binding", logical_port="s", tunnel_key=1, datapath=refs("s"), **network),
    )
    assert cost() < 1.1 * before
