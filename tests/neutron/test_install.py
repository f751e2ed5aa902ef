import re
import sys

import pytest
from neutron import manager

import rwcache.neutron
from tests.neutron.worker import worker
from tests.support import python, until


def load_plugin():
    manager.NeutronManager.load_class_for_provider("neutron.service_plugins", "rwcache")()


def errors(caplog):
    ours = (record for record in caplog.records if record.name == "rwcache.neutron")
    return [record.getMessage() for record in ours if record.levelname == "ERROR"]


def assert_stock_cache_works(lab, neutron_agent):
    """Return the fields of a metadata agent."""
    lab.add_chassis("c", metadata_id="m")
    with worker(lab.sb, lab.nb) as driver:
        assert type(driver.cache).__module__ == neutron_agent.__name__
        return until(lambda: driver.cache.agents.get("m")).as_dict()


def test_install_is_idempotent_and_leaves_neutrons_types_alone(neutron_agent):
    stock, types = neutron_agent.AgentCache, dict(neutron_agent.NeutronAgent.types)
    rwcache.neutron.install()
    ours = neutron_agent.AgentCache
    rwcache.neutron.install()
    assert neutron_agent.AgentCache is ours is not stock
    assert neutron_agent.NeutronAgent.types == types
    with pytest.raises(ValueError, match="driver"):
        ours()
    cache = ours(object())
    assert ours() is cache


@pytest.mark.parametrize(
    ("owner", "name", "value", "complaint"),
    [
        ("cache", "refresh", lambda self: None, "AgentCache.refresh is new"),
        ("cache", "get", lambda self, key, default: None, "AgentCache.get is changed"),
        ("agent", "admin_state", True, "NeutronAgent differs in admin_state"),
        ("agent", "as_dict", lambda self: {"id": 1}, r"as_dict\(\) differs"),
        ("module", "AgentCache", dict, "no SingletonDecorator"),
    ],
)
def test_another_neutron_keeps_its_cache(
    neutron_agent, monkeypatch, caplog, owner, name, value, complaint
):
    owners = {"cache": neutron_agent.AgentCache._klass, "agent": neutron_agent.NeutronAgent}
    with monkeypatch.context() as patch:
        patch.setattr(owners.get(owner, neutron_agent), name, value, raising=False)
        before = neutron_agent.AgentCache
        with pytest.raises(rwcache.neutron.UnsupportedNeutronError, match=complaint):
            rwcache.neutron.install()
        load_plugin()
        assert neutron_agent.AgentCache is before
    assert [re.search(complaint, error) is not None for error in errors(caplog)] == [True]


def test_any_failure_to_install_leaves_a_working_cache(neutron_agent, monkeypatch, caplog, lab):
    monkeypatch.setitem(sys.modules, "rwcache.neutron._cache", None)
    load_plugin()
    assert_stock_cache_works(lab, neutron_agent)
    assert ["rwcache.neutron._cache" in error for error in errors(caplog)] == [True]


def test_a_python_ovs_that_cannot_be_followed_is_refused(neutron_agent, monkeypatch):
    monkeypatch.delattr("ovs.db.idl.Transaction._process_reply")
    with pytest.raises(rwcache.neutron.UnsupportedNeutronError, match="python-ovs"):
        rwcache.neutron.install()


@pytest.mark.parametrize("ours_first", [False, True])
def test_a_plug_in_that_replaces_one_of_neutrons_types_keeps_the_stock_cache(
    neutron_agent, monkeypatch, caplog, lab, ours_first
):
    monkeypatch.setattr(neutron_agent.NeutronAgent, "types", {**neutron_agent.NeutronAgent.types})
    if ours_first:
        load_plugin()

    class VendorAgent(neutron_agent.MetadataAgent):
        binary = "vendor"

    if not ours_first:
        load_plugin()
    assert assert_stock_cache_works(lab, neutron_agent)["binary"] == "vendor"
    assert ["OVN Metadata agent" in error for error in errors(caplog)] == [True]


def test_a_plug_in_that_imported_the_singleton_earlier_gets_our_cache(neutron_agent):
    imported = neutron_agent.AgentCache
    load_plugin()
    cache = neutron_agent.AgentCache(object())
    assert imported() is cache


def test_installing_too_late_is_refused(neutron_agent):
    in_use = neutron_agent.AgentCache(object())
    with pytest.raises(rwcache.neutron.UnsupportedNeutronError, match="too late"):
        rwcache.neutron.install()
    assert neutron_agent.AgentCache() is in_use


WORKERS = """
import os, sys, warnings
warnings.simplefilter("ignore")
if sys.argv[3] == "eventlet":
    import eventlet
    eventlet.monkey_patch()
import time
import rwcache.neutron
from tests.neutron.worker import worker

rwcache.neutron.install()
for name in ("first", "second"):
    if os.fork() == 0:
        with worker(*sys.argv[1:3]) as driver:
            driver.cache.get("c")
            driver.sb_ovn.db_set("Chassis", "c", ("hostname", name)).execute(check_error=True)
            while not driver.cache.get_agents({"host": name}):
                time.sleep(0.01)
            found = driver.cache.get_agents({"host": name})
            print(type(driver.cache).__module__, len(found), flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.mark.parametrize("threads", ["threading", "eventlet"])
def test_forked_workers_with_either_backend(lab, threads):
    lab.add_chassis("c", metadata_id="m")
    done = python("-c", WORKERS, lab.sb, lab.nb, threads)
    assert done.stdout == "rwcache.neutron._cache 2\n" * 2, done.stderr
