"""What an API user gains from the drop-in: python -m benchmarks.neutron_api

Two real API nodes, one stock and one with the drop-in, share a MariaDB and an OVN database. Each
call goes to both in turn, over HTTP. Neutron's pings are held back, so that no call is timed
during a round of heartbeats.
"""

import importlib.util
import itertools
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.shared import neutron_server, scoreboard
from benchmarks.shared.agents import Chassis
from benchmarks.shared.database import filled_sandbox, wait_until
from benchmarks.shared.flags import run, within
from benchmarks.shared.neutron_server import Reply, Worker
from benchmarks.shared.scoreboard import Row, compare
from rwcache._terminal import Parser

_FEWEST_PAIRS = 3
_MOST_PAIRS = 25

Call = Callable[[Worker], Reply]


def calls(chassis: int, network_id: str) -> dict[str, Call]:
    """Each call checks its answer, so that a quick failure cannot pass for a gain."""
    target = Chassis(0)

    def port(host: str, vif_type: str) -> Call:
        def create(worker: Worker) -> Reply:
            reply = worker.create("port", {"network_id": network_id, "binding:host_id": host})
            _check(reply.body["port"]["binding:vif_type"], vif_type)
            worker.expect("DELETE", f"ports/{reply.body['port']['id']}")
            return reply

        return create

    def agents(query: str, count: int) -> Call:
        def get(worker: Worker) -> Reply:
            reply = worker.expect("GET", f"agents?{query}")
            _check(len(reply.body["agents"]), count)
            return reply

        return get

    return {
        "create a bound port": port(target.host, "ovs"),
        "create an unbound port (control)": port("", "unbound"),
        "list all agents": agents("", 2 * chassis),
        "list one host's agents": agents(f"host={target.host}", 2),
    }


def measure(chassis: int, seconds: float) -> list[Row]:
    with filled_sandbox(chassis) as lab, neutron_server.deployment() as neutron:
        neutron_server.set_last_ping(lab, 3000)
        stock = neutron.start("stock", lab, drop_in=False).workers()
        ours = neutron.start("ours", lab, drop_in=True).workers()
        with ThreadPoolExecutor() as pool:
            list(pool.map(_wait_until_loaded, stock + ours, itertools.repeat(chassis)))
        network_id = ours[0].create("network", {}).body["network"]["id"]
        size = f"{chassis:,} chassis"
        return [
            compare(f"{work}, {size}", "stock", _time(call, ours[0], stock[0], seconds))
            for work, call in calls(chassis, network_id).items()
        ]


def _time(call: Call, ours: Worker, stock: Worker, seconds: float) -> list[tuple[float, float]]:
    """The first call of a kind is slow, as it imports and compiles. The median passes over it."""
    pairs: list[tuple[float, float]] = []
    end = time.monotonic() + seconds
    while len(pairs) < _FEWEST_PAIRS or (len(pairs) < _MOST_PAIRS and time.monotonic() < end):
        # Each goes first in turn, since a call leaves the other workers some events to handle.
        order = (stock, ours) if len(pairs) % 2 else (ours, stock)
        times = {worker: call(worker).seconds for worker in order}
        pairs.append((times[ours], times[stock]))
    return pairs


def _wait_until_loaded(worker: Worker, chassis: int) -> None:
    """A worker serves before it has handled the events that fill a stock cache."""

    def has_all() -> bool:
        return len(worker.expect("GET", "agents?fields=id").body["agents"]) >= 2 * chassis

    wait_until(has_all, "an API worker to list all the agents", 1)


def _check(found: object, expected: object) -> None:
    if found != expected:
        raise RuntimeError(f"Neutron answered {found!r}, where {expected!r} is right")


def main(given: Namespace) -> None:
    missing = [name for name in ("neutron", "pymysql") if not importlib.util.find_spec(name)]
    if missing or not neutron_server.has_uwsgi():
        raise ValueError("this needs rwcache's extra [neutron], and the packages pymysql and uwsgi")
    for size in given.chassis:
        scoreboard.show(measure(size, given.seconds))


if __name__ == "__main__":
    parser = Parser(prog="python -m benchmarks.neutron_api", description=__doc__)
    add = parser.add_argument
    text = "the sizes of site to measure (default: 1000 5000)"
    add("--chassis", type=within(int, 20_000), nargs="+", default=[1000, 5000], help=text)
    text = f"how long to time each call, in {_FEWEST_PAIRS} to {_MOST_PAIRS} pairs (default: 5)"
    add("--seconds", type=within(float, 600), default=5.0, help=text)
    run(parser, main)
