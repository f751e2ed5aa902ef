import copy
import dataclasses
import datetime
import math
import pickle
import time

import pytest

from rwcache import Agent, AgentRegistry, AgentType

DEAD = {"expires_at": -math.inf}


def ids(agents):
    return [agent.id for agent in agents]


@pytest.fixture
def registry():
    return AgentRegistry(
        [
            Agent("old", AgentType.CONTROLLER, "h1", "old", **DEAD),
            Agent("new", AgentType.GATEWAY, "h1", "new", ("z1", "z2")),
            Agent("meta", AgentType.METADATA, "h1", "new", ("z1", "z2")),
            Agent("far", AgentType.CONTROLLER, "h2", "far", ("z2",)),
        ]
    )


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, "new meta far old"),
        ({"host": "h1"}, "new meta old"),
        ({"host": "h"}, ""),
        ({"host": ["h2", "h2", "h3"]}, "far"),
        ({"host": []}, ""),
        ({"host": None, "alive": False}, "old"),
        ({"host": "h1", "alive": True}, "new meta"),
        ({"host": "h1", "type": {AgentType.CONTROLLER, AgentType.GATEWAY}}, "new old"),
        ({"type": "OVN Metadata agent"}, "meta"),
        ({"chassis_name": iter(["new"])}, "new meta"),
        ({"availability_zone": ("z1", "z2")}, "new meta far"),
        ({"availability_zone": "z1", "host": ("h1", "h2")}, "new meta"),
    ],
)
def test_find(registry, filters, expected):
    assert ids(registry.find(**filters)) == expected.split()


def test_a_bad_filter_lists_the_good_ones(registry):
    with pytest.raises(
        TypeError, match="'hots': choose from host, chassis_name, availability_zone"
    ):
        registry.find(hots="h1")
    with pytest.raises(ValueError, match="choose from 'OVN Controller agent'"):
        registry.find(type="controller")
    with pytest.raises(TypeError, match="'alive' takes bool"):
        registry.find(alive="no")


def test_lookups(registry):
    with registry.read() as view:
        for agents in (registry, view):
            assert agents["far"] is agents.get("far") is agents.find(host="h2")[0]
            assert (agents.get("nobody"), len(agents)) == (None, 4)
            assert "far" in agents
            assert agents["far"] in agents
            with pytest.raises(KeyError):
                agents["nobody"]
    with pytest.raises(RuntimeError):
        list(view)


def test_a_write_is_all_or_nothing(registry):
    moved = dataclasses.replace(registry["far"], host="h3")
    with pytest.raises(TypeError, match="Agent records"), registry.write() as txn:
        txn.put(moved)
        assert txn.discard("old").id == "old"
        assert txn.find(host="h3") == [moved]
        txn.put({"id": "x"})
    assert (ids(registry), registry.find(host="h3")) == (["old", "new", "meta", "far"], [])
    with registry.write() as txn:
        txn.replace([moved])
        assert txn.discard("old") is None
    assert (registry.find(host="h3"), registry.generation) == ([moved], 1)


def test_a_bare_loop_may_write(registry):
    for agent in registry:
        with registry.write() as txn:
            txn.discard(agent.id)
    assert repr(registry) == "<AgentRegistry: 0 agents, generation 4>"


def test_as_dict_has_neutrons_shape():
    zone = datetime.timezone(datetime.timedelta(hours=2))
    beat = datetime.datetime(2026, 1, 2, 5, 4, 5, 999999, zone)
    agent = Agent("i", "OVN Neutron agent", "h", "c", ["b", "a"], "p:br", "d", 3, beat)
    agent.as_dict()["configurations"].clear()
    assert agent.as_dict() == {
        "id": "i",
        "agent_type": "OVN Neutron agent",
        "binary": "neutron-ovn-agent",
        "host": "h",
        "description": "d",
        "topic": "n/a",
        "availability_zone": "b, a",
        "heartbeat_timestamp": datetime.datetime(2026, 1, 2, 3, 4, 5),
        "configurations": {"chassis_name": "c", "bridge-mappings": "p:br"},
        "alive": True,
        "start_flag": True,
        "admin_state_up": True,
    }
    for clone in (copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))):
        assert (clone, clone.as_dict()) == (agent, agent.as_dict())


def test_an_agent_is_frozen_and_checked():
    agent = Agent("i", AgentType.CONTROLLER, "h", "c", expires_at=time.time() - 1)
    assert not agent.alive
    assert agent.as_dict()["heartbeat_timestamp"] == datetime.datetime(1970, 1, 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        agent.host = "other"
    for bad in (
        {"availability_zones": "az1"},
        {"expires_at": None},
        {"heartbeat_at": datetime.datetime(2026, 1, 1)},
    ):
        with pytest.raises(TypeError, match=next(iter(bad))):
            dataclasses.replace(agent, **bad)
