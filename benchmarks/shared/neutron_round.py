"""Times Neutron's AgentCache, stock or drop-in, on a real database. Run it in a fresh process."""

import rwcache.neutron
from benchmarks.shared.agents import Chassis
from benchmarks.shared.storm import Storm, poll
from benchmarks.shared.timing import typical
from rwcache import AgentType

_CONTROLLERS = (AgentType.CONTROLLER.value, AgentType.GATEWAY.value)


def measure(sb: str, nb: str, drop_in: bool) -> dict[str, float]:
    from benchmarks.shared import neutron_site

    acks = Storm(sb)
    if drop_in:
        rwcache.neutron.install()
    with neutron_site.worker(sb, nb) as driver:
        cache, host = driver.cache, Chassis(acks.count // 2).host
        if len(cache.get_agents({"host": host})) != 2:
            raise RuntimeError("the cache is not loaded")

        def receive() -> None:
            poll(lambda: cache.get(acks.last_name).nb_cfg == acks.last_nb_cfg)
            driver.wait_for_events()

        return {
            "by_host": typical(
                lambda: cache.get_agents({"host": host, "agent_type": _CONTROLLERS})
            ),
            "list": typical(lambda: [agent.as_dict() for agent in cache.get_agents({})]),
            "acks": acks.time(receive),
        }
