"""These tests need Neutron. `make test` leaves the folder out, and tox's neutron* run it."""

import gc

import pytest


@pytest.fixture
def neutron_agent(monkeypatch):
    """Neutron's module, with its own cache before and after the test."""
    from neutron.plugins.ml2.drivers.ovn.agent import neutron_agent

    monkeypatch.setattr(neutron_agent, "AgentCache", neutron_agent.AgentCache)
    yield neutron_agent
    neutron_agent.AgentCache._singleton_instances.clear()
    gc.collect()
