"""What the exporter and the commands cost, also to the database: python -m benchmarks.scrape"""

import contextlib
import gzip
import http.client
import os
import re
import statistics
import subprocess
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.shared.cloud import Cloud
from benchmarks.shared.database import PATIENCE, filled_sandbox, parse_remote, wait_until
from benchmarks.shared.flags import checkout, run, within
from benchmarks.shared.scoreboard import Row, compare, show
from benchmarks.shared.text import duration, number
from rwcache import ovn
from rwcache._terminal import Parser
from rwcache.ovn._client import jsonrpc
from rwcache.ovn.sandbox import Sandbox
from rwcache.prometheus import SiteCollector

_READY = b"\nrwcache_hosts_age_seconds "
_ECHO_PAUSE = 0.005
_AS_PROMETHEUS = {"Accept": "application/openmetrics-text;version=1.0.0", "Accept-Encoding": "gzip"}


class _Exporter(NamedTuple):
    address: str
    pid: int

    def scrape(self) -> tuple[float, bytes]:
        """Return the time until the last byte, and the text."""
        connection = http.client.HTTPConnection(self.address, timeout=PATIENCE)
        with contextlib.closing(connection):
            start = time.perf_counter()
            connection.request("GET", "/metrics", headers=_AS_PROMETHEUS)
            body = connection.getresponse().read()
            return time.perf_counter() - start, gzip.decompress(body)

    def size(self, work: str) -> Row:
        text, status = self.scrape()[1], Path(f"/proc/{self.pid}/status").read_text()
        series = sum(not line.startswith(b"#") for line in text.splitlines())
        peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024
        return Row(work, "", f"{series:,} series, {number(peak)} MB at the peak")


@contextlib.contextmanager
def _exporter(lab: Sandbox, ready: bytes, folder: Path | None = None) -> Iterator[_Exporter]:
    """Start one, and wait until its metrics have this text."""
    flags = ["--sb", lab.sb, "--timeout", str(PATIENCE), "--listen", "0"]
    command = [sys.executable, "-m", "rwcache", "exporter", *flags]
    env = os.environ | ({"PYTHONPATH": str(folder)} if folder else {})
    child = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=folder, env=env)
    with child:
        try:
            assert child.stderr is not None
            greeting = child.stderr.readline().strip()
            if not (addresses := re.findall(r"http://([^/\s]+)", greeting)):
                raise ChildProcessError(greeting)
            exporter = _Exporter(addresses[0], child.pid)
            wait_until(lambda: ready in exporter.scrape()[1], "the exporter to load", 0.5)
            yield exporter
        finally:
            child.terminate()


def _server_time(lab: Sandbox) -> float:
    """Return the processor time that the Southbound server's main thread has used."""
    return int(Path(f"/proc/{lab.daemons['sb'].pid}/schedstat").read_text().split()[0]) / 1e9


def _cost_of_a_look(lab: Sandbox, site: ovn.Site, work: str) -> Row:
    """The exporter takes one every 30 s, and so does each `check`."""
    costs = []
    for _ in range(3):
        before = _server_time(lab)
        found = {each.name: each.samples for each in SiteCollector(site).collect()}
        costs.append(_server_time(lab) - before)
        if found["ovn_host_trouble"] or [s.value for s in found["ovn_routers_unserved"]] != [0]:
            raise RuntimeError("a look did not find the cloud healthy")
    return Row(work, "", f"{duration(statistics.median(costs))} of the server's processor")


def _longest_stall(lab: Sandbox, work: str, task: Callable[[], object]) -> Row:
    """Another client sends echoes meanwhile, which wait for whatever the server is doing.

    On a crowded machine they also wait for a processor, so we note the server's own time too.
    """
    waits, busy, done = [0.0], [0.0], threading.Event()

    def keep_asking() -> None:
        with jsonrpc.Client(parse_remote(lab.sb)[0], PATIENCE) as client:
            while not done.wait(_ECHO_PAUSE):
                start, used = time.perf_counter(), _server_time(lab)
                client.call("echo")
                waits.append(time.perf_counter() - start)
                busy.append(_server_time(lab) - used)

    asking, start = threading.Thread(target=keep_asking), time.perf_counter()
    asking.start()
    try:
        task()
    finally:
        done.set()
        asking.join()
    took, waited, used = map(duration, (time.perf_counter() - start, max(waits), max(busy)))
    return Row(work, "", f"takes {took}; longest stall {waited}, or {used} of processor")


def _stall_of(lab: Sandbox, state: str, expected: str, *words: str) -> Row:
    def task() -> None:
        command = [sys.executable, "-m", "rwcache", *words, "--sb", lab.sb, f"-t{PATIENCE}"]
        done = subprocess.run(command, capture_output=True, text=True)
        if expected not in (said := done.stdout + done.stderr):
            raise RuntimeError(f"{words[0]} did not say {expected!r}, but {said[:200]!r}")

    return _longest_stall(lab, f"{state}: {words[0]}", task)


def _scrapes(lab: Sandbox, given: Namespace, size: str) -> Iterator[Row]:
    with contextlib.ExitStack() as running:
        exporters = [running.enter_context(_exporter(lab, _READY))]
        if given.baseline:
            older = _exporter(lab, b"\nrwcache_feed_connected 1", given.baseline)
            exporters.append(running.enter_context(older))
        # They take turns, so that a busy machine slows them alike.
        turns = [[each.scrape()[0] for each in exporters] for _ in range(given.scrapes)]
        yield exporters[0].size(size)
    work = "a compressed scrape"
    if given.baseline:
        yield compare(work, "baseline", [(ours, theirs) for ours, theirs in turns])
    else:
        yield Row(work, "", duration(statistics.median(ours for (ours,) in turns)))


def _outage(lab: Sandbox, cloud: Cloud) -> Iterator[Row]:
    def start_an_exporter() -> None:
        with _exporter(lab, b'kind="stranded"'):
            pass

    half, dead = cloud.hosts[: (len(cloud.hosts) + 1) // 2], "half dead"
    gateway = half[0]["name"]
    cloud.kill(half)
    yield _longest_stall(lab, f"{dead}: exporter", start_an_exporter)
    yield _stall_of(lab, dead, "is down, and strands", "check")
    yield _stall_of(lab, dead, "is down, and strands", "show", gateway)
    yield _stall_of(lab, dead, "it carries", "delete", "--dry-run", gateway)
    # The live hosts last answered when the database was filled, which has to count as recent.
    yield _stall_of(lab, dead, "keeping", "prune", "--down-for=1d", "--down-after=3600")
    cloud.stop(half)
    yield _stall_of(lab, "their chassis gone", "has no chassis, and strands", "check")


def main(given: Namespace) -> None:
    vms = given.ports - 3 * given.routers
    if vms < given.chassis:
        raise ValueError("--ports must allow three for each router, and one for each chassis")
    with filled_sandbox(given.chassis) as lab:
        cloud = Cloud(lab)
        cloud.add_vms(vms)
        cloud.add_routers(given.routers)
        size = f"{2 * given.chassis:,} agents, {given.ports:,} ports"
        rows = list(_scrapes(lab, given, size))
        with ovn.connect(lab.sb, timeout=PATIENCE) as site:
            rows.append(_cost_of_a_look(lab, site, f"a look at {given.routers:,} healthy routers"))
            cloud.add_physical_network("unmapped")
            rows.append(_cost_of_a_look(lab, site, "with a network that every host lacks"))
        rows += _outage(lab, cloud)
    show(rows)


if __name__ == "__main__":
    parser = Parser(prog="python -m benchmarks.scrape", description=__doc__)
    add = parser.add_argument
    add("--chassis", type=within(int, 50_000), default=10_000, help="with two agents each")
    add("--ports", type=within(int, 1_000_000), default=200_000, help="port bindings")
    add("--routers", type=within(int, 30_000), default=10_000, help="with three ports each")
    add("--scrapes", type=within(int, 1000), default=3, help="to time")
    add("--baseline", type=checkout, metavar="CHECKOUT", help="another version, to time too")
    run(parser, main)
