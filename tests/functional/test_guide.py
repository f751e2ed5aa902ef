"""Puts the guide's recipes through what their own examples do not show."""

import asyncio

from rwcache import ovn
from rwcache.ovn.sandbox import Sandbox
from tests.pages import examples_in
from tests.support import ROOT


def test_the_hosts_agent_keeps_its_ports_through_a_restart_of_the_controller():
    program, _ = examples_in(ROOT / "docs/guide/host-agent.md")[-1]
    recipe = {}
    exec(program.partition("\nwith Sandbox()")[0], recipe)

    async def run(lab, controller):
        with ovn.mirror(lab.sb, recipe["TABLES"]) as replica:
            states = recipe["own_ports"](replica)
            assert list(await anext(states)) == ["a"]
            following = asyncio.ensure_future(anext(states))
            await asyncio.to_thread(controller.stop)
            await replica.wait_for_async(lambda now: not now["Chassis"], timeout=30)
            await asyncio.to_thread(controller.start)
            await replica.wait_for_async(lambda now: len(now["Chassis"]), timeout=30)
            await asyncio.to_thread(lab.add_port, "b", "hv1")
            assert list(await following) == ["a", "b"]
        assert [state async for state in states] == []

    with Sandbox(northd=True) as lab:
        controller = lab.start_controller("hv1")
        lab.add_port("a", "hv1")
        asyncio.run(run(lab, controller))
