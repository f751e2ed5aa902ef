"""Puts the guide's recipes through what their own examples do not show."""

import asyncio
import contextlib
import functools

import pytest

from rwcache import ovn
from rwcache.ovn.sandbox import Sandbox
from tests.functional.helpers import chassis_uuid, convert, set_port, update
from tests.pages import examples_in
from tests.support import PATIENCE, ROOT


@contextlib.contextmanager
def hosts_agent(lab):
    """Give its mirror, and a function that returns the ports of its next state."""
    program, _ = examples_in(ROOT / "docs/guide/host-agent.md")[-1]
    recipe = {}
    exec(program.partition("\nwith Sandbox()")[0], recipe)

    async def next_ports(step=lambda: None):
        """The agent runs during the step, so any state on the way would be the answer."""
        following = asyncio.ensure_future(anext(states))
        await asyncio.to_thread(step)
        return list(await asyncio.wait_for(following, PATIENCE))

    with asyncio.Runner() as runner:
        with ovn.mirror(lab.sb, recipe["TABLES"]) as replica:
            states = recipe["own_ports"](replica)
            yield replica, lambda *step: runner.run(next_ports(*step))
        with pytest.raises(StopAsyncIteration):
            runner.run(next_ports())


def until_shown(replica, condition):
    replica.wait_for(condition, timeout=PATIENCE)


@pytest.mark.parametrize("host", ["hv1", "compute-1"], ids=["by-chassis", "by-host"])
def test_the_hosts_agent_keeps_its_ports_through_a_restart_of_the_controller(host):
    def restart_and_add_a_port():
        controller.stop()
        until_shown(replica, lambda now: not now["Chassis"])
        assert replica["Port_Binding"]["a"].chassis is None
        with hosts_agent(lab) as (_, next_of_a_new_agent):
            assert next_of_a_new_agent() == ["a"]
        controller.start()
        until_shown(replica, lambda now: now["Port_Binding"]["a"].chassis in now["Chassis"])
        lab.add_port("b", "hv1")

    with Sandbox(northd=True) as lab:
        controller = lab.start_controller("hv1", host=host)
        lab.add_port("a", "hv1")
        with hosts_agent(lab) as (replica, next_ports):
            assert next_ports() == ["a"]
            until_shown(replica, lambda now: now["Port_Binding"]["a"].up)
            assert next_ports(restart_and_add_a_port) == ["a", "b"]


def test_the_hosts_agent_lets_go_of_a_port_that_is_unbound_for_good():
    def unplug(name):
        plugged = [["external_ids", "includes", ["map", [["iface-id", name]]]]]
        lab._on_switch("hv1", update("Interface", plugged, external_ids=["map", []]))

    def take_off_its_host():
        port = [["name", "==", "taken-off"]]
        lab.transact(update("Logical_Switch_Port", port, options=["map", []]), database="nb")

    with Sandbox(northd=True) as lab:
        controller = lab.start_controller("hv1", host="compute-1")
        for name in ("stays", "stopped", "taken-off"):
            lab.add_port(name, "hv1")
        with hosts_agent(lab) as (replica, next_ports):
            assert next_ports() == ["stays", "stopped", "taken-off"]
            until_shown(replica, lambda now: all(port.up for port in now["Port_Binding"].values()))
            assert next_ports(functools.partial(unplug, "stopped")) == ["stays", "taken-off"]
            controller.stop()  # so this port stays up
            assert next_ports(take_off_its_host) == ["stays"]


@pytest.mark.parametrize("has_column", [True, False], ids=["new", "old"])
def test_the_hosts_agent_follows_a_migration_under_the_same_conditions(lab, has_column):
    if not has_column:
        convert(lab, "Port_Binding", "additional_chassis", None)
    lab.add_chassis("hv1")
    lab.add_chassis("hv2", ports=["p"])
    here, there = chassis_uuid(lab, "hv1"), chassis_uuid(lab, "hv2")
    lab.daemons["sb"].control("vlog/set", "jsonrpc:dbg")
    with hosts_agent(lab) as (replica, next_ports):
        assert next_ports() == []
        set_port(lab, "p", **{"additional_chassis" if has_column else "chassis": here})
        assert next_ports() == ["p"]
        set_port(
            lab, "p", chassis=there, **{"additional_chassis": ["set", []]} if has_column else {}
        )
        assert next_ports() == []
        assert not replica["Port_Binding"]
    assert lab.daemons["sb"].log.read_text().count('method="monitor_cond_change"') == 1
