"""neutron-vpnaas's own agent class and event, from the installed package, beside the drop-in."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from rwcache import ovn
from rwcache.ovn.sandbox import Sandbox
from tests.support import ROOT, until

VPN = "VPN Agent"
CONTROLLERS = ("OVN Controller agent", "OVN Controller Gateway agent")
FILTERS = [
    {},
    {"host": "h"},
    {"id": ["v", "c"]},
    {"agent_type": VPN, "alive": [True]},
    {"agent_type": CONTROLLERS, "host": "h"},
    {"agent_type": [VPN], "availability_zone": ["z"]},
]


def life_of_a_vpn_agent(*plugins):
    """Load the plug-ins in this order. Return the cache's module, and its answers at each step."""
    from neutron import manager
    from neutron_lib.plugins import constants, directory

    from tests.neutron.worker import worker

    for name in plugins:
        plugin = manager.NeutronManager.load_class_for_provider("neutron.service_plugins", name)
        if name == "rwcache":
            plugin()
        else:  # an instance would need Neutron's database: api_plugins.py has that
            vpnaas = plugin

    def note(condition):
        until(condition)
        driver.wait_for_events()
        assert sorted(cache.agents) == sorted(agent.agent_id for agent in cache)
        assert len(cache.agents) == len(cache.get_agents())
        answers.append([{a.agent_id: a.as_dict() for a in cache.get_agents(f)} for f in FILTERS])

    answers = []
    with Sandbox() as lab, worker(lab.sb, lab.nb) as driver, ovn.connect(lab.sb) as site:
        cache = driver.cache
        driver._sb_ovn = driver.sb_ovn  # all that it wants of the router plug-in
        directory.add_plugin(constants.L3, driver)
        vpnaas.watch_agent_events(None)
        lab.add_chassis("c", host="h", zones=["z"], metadata_id="m", vpn_id="v", heartbeat=1000)
        note(lambda: "v" in cache.agents)
        driver.nb_ovn.db_set("NB_Global", ".", ("nb_cfg", 2)).execute(check_error=True)
        note(lambda: not cache.get("v").alive)
        counter = {"neutron:ovn-vpnagent-sb-cfg": "2"}
        lab.update_chassis("c", external_ids=counter, heartbeat=1000)
        note(lambda: cache.get("v").alive)
        lab.remove_chassis("c")
        note(lambda: not cache.get("v").alive)
        site.delete_agent("v")
        note(lambda: "v" not in cache.agents)
        return type(cache).__module__.split(".")[0], answers


def in_a_new_process(*plugins):
    """A plug-in's agent type stays registered for good once it is imported."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(life_of_a_vpn_agent, *plugins).result()


@pytest.fixture(scope="module")
def stock_answers():
    package, answers = in_a_new_process("ovn-vpnaas")
    assert package == "neutron"
    alive = [step[0].get("v", {}).get("alive") for step in answers]
    assert alive == [True, False, True, False, None]
    return answers


@pytest.mark.parametrize("plugins", [("ovn-vpnaas", "rwcache"), ("rwcache", "ovn-vpnaas")], ids=str)
def test_the_drop_in_answers_as_stock_neutron_does(stock_answers, plugins):
    assert in_a_new_process(*plugins) == ("rwcache", stock_answers)
