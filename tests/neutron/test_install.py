import pytest

import rwcache.neutron
from tests.support import python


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
def test_another_neutron_is_refused(neutron_agent, monkeypatch, owner, name, value, complaint):
    owners = {"cache": neutron_agent.AgentCache._klass, "agent": neutron_agent.NeutronAgent}
    with monkeypatch.context() as patch:
        patch.setattr(owners.get(owner, neutron_agent), name, value, raising=False)
        before = neutron_agent.AgentCache
        with pytest.raises(rwcache.neutron.UnsupportedNeutronError, match=complaint):
            rwcache.neutron.install()
        assert neutron_agent.AgentCache is before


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
from benchmarks.shared.neutron_site import worker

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
