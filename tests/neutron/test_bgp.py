"""Neutron's BGP plug-in gives each chassis routers of its own, which serve nobody else."""

import time

import pytest
from oslo_config import cfg
from ovsdbapp.schema.ovn_northbound import impl_idl as northbound
from ovsdbapp.schema.ovn_southbound import impl_idl as southbound

from rwcache.ovn.sandbox import Sandbox
from tests.functional.command import rwcache, set_northbound_counter
from tests.functional.helpers import application, chassis_uuid, select
from tests.neutron.release import VERSION
from tests.support import until

pytestmark = pytest.mark.skipif(VERSION < (29,), reason="the plug-in is tried as Neutron 29 has it")


def make_topology(lab, names):
    from neutron.conf.services import bgp as options
    from neutron.services.bgp import commands, constants, ovn

    options.register_opts(cfg.CONF)
    with (
        application(lab.nb, "OVN_Northbound", *ovn.OVN_NB_TABLES) as nb,
        application(lab.sb, "OVN_Southbound", *ovn.OVN_SB_TABLES) as sb,
    ):
        # A chassis's links to its BGP peers need OVN 25.09.
        if "output_port" in nb.idl.tables["Logical_Router_Policy"].columns:
            for name in names:
                bridges = {constants.CHASSIS_BGP_BRIDGES_EXT_ID_KEY: "br-eth1"}
                lab.update_chassis(name, external_ids=bridges)
            rows = sb.idl.tables["Chassis_Private"].rows
            until(lambda: all(row.external_ids for row in list(rows.values())))
        # ovsdbapp keeps the first connection in the class.
        nb_api = type("Northbound", (northbound.OvnNbApiIdlImpl,), {})(nb, start=False)
        sb_api = type("Southbound", (southbound.OvnSbApiIdlImpl,), {})(sb, start=False)
        commands.FullSyncBGPTopologyCommand(nb_api, sb_api).execute(check_error=True)


def test_an_empty_chassis_that_is_long_dead_is_pruned():
    def bound_to(name):
        uuid = chassis_uuid(lab, name)
        return {row["type"] for row in select(lab, "Port_Binding") if row["chassis"] == uuid}

    def run(*words):
        return rwcache(*words, OVN_SB_DB=lab.sb, OVN_NB_DB=lab.nb)

    with Sandbox(northd=True) as lab:
        names = ("live", "empty", "loaded")
        controllers = {name: lab.start_controller(name) for name in names}
        make_topology(lab, names)
        lab.add_port("vm", "loaded")
        for name in ("empty", "loaded"):
            until(lambda name=name: bound_to(name) >= {"l3gateway", "chassisredirect"})
            controllers[name].kill()
            lab.update_chassis(name, heartbeat=time.time() - 90 * 86400)
        set_northbound_counter(lab, 50)
        until(lambda: any(row["nb_cfg"] == 50 for row in select(lab, "Chassis_Private")))
        done = run("prune", "--down-for=30d", "--yes", "--timeout=2")
        assert "removed empty" in done.stdout, done.stderr
        assert {row["name"] for row in select(lab, "Chassis")} == {"live", "loaded"}
