"""Real API nodes with other service plug-ins before and after rwcache, asked over HTTP.

This takes minutes, so it is named for pytest to leave out: tox's neutron29-api runs it.
"""

import contextlib

import pytest

from benchmarks.shared.mariadb import private_mariadb
from benchmarks.shared.neutron_server import Deployment, set_last_ping
from rwcache.ovn.sandbox import Sandbox, _daemons
from tests.neutron.api_server import REPLACED, listed, wait_until_gone
from tests.support import until

pytestmark = pytest.mark.timeout(600)

OTHERS = "ovn-router,ovn-vpnaas,log,port_forwarding,segments,trunk"
PROVIDERS = (
    "VPN:strongswan:neutron_vpnaas.services.vpn.service_drivers.ovn_ipsec.IPsecOvnVPNDriver:default"
)


class WithOtherPlugins(Deployment):
    """A node's name says where rwcache stands among them."""

    def _write(self, name, settings):
        if "DEFAULT" in settings:
            order = {"first": f"rwcache,{OTHERS}", "last": f"{OTHERS},rwcache"}
            settings["DEFAULT"]["service_plugins"] = order[name]
            settings["service_providers"] = {"service_provider": PROVIDERS}
        return super()._write(name, settings)


@pytest.fixture(scope="module")
def neutron():
    with (
        private_mariadb("neutron") as database,
        contextlib.closing(_daemons.Workspace()) as workspace,
        Sandbox(northd=True) as lab,
    ):
        set_last_ping(lab, 3000)
        yield lab, WithOtherPlugins(workspace, database)


@pytest.mark.parametrize("place", ["first", "last"])
def test_vpn_agents_are_listed_and_ports_are_bound(neutron, place):
    lab, deployment = neutron
    node = deployment.start(place, lab, drop_in=True)
    workers = node.workers()
    assert node.log.count(REPLACED) == len(workers)
    lab.add_chassis(place, host=place, vpn_id=f"{place}-vpn")
    for worker in workers:
        query = f"agent_type=VPN+Agent&host={place}"
        (agent,) = until(lambda worker=worker, query=query: listed(worker, query)).values()
        assert (agent["binary"], agent["alive"]) == ("neutron-ovn-vpn-agent", True)
        network = worker.create("network", {}).body["network"]
        port = worker.create("port", {"network_id": network["id"], "binding:host_id": place})
        assert port.body["port"]["binding:vif_type"] == "ovs"
    workers[0].expect("DELETE", f"agents/{place}-vpn")
    wait_until_gone(workers, f"{place}-vpn")
    assert "/rwcache/neutron/" not in node.log
