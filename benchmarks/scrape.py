"""What `rwcache exporter` costs, without ports and with many: python -m benchmarks.scrape"""

import contextlib
import gzip
import http.client
import os
import re
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.shared.database import PATIENCE, filled_sandbox, rows_of, wait_until
from benchmarks.shared.flags import checkout, run, within
from benchmarks.shared.scoreboard import Row, compare, show
from benchmarks.shared.text import duration, number
from rwcache._terminal import Parser
from rwcache.ovn.sandbox import Sandbox

_ON_A_HOST = 25  # stranded ports
_ON_A_SWITCH = 5000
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

    def size(self, work: str, stranded: int) -> Row:
        text, status = self.scrape()[1], Path(f"/proc/{self.pid}/status").read_text()
        if sum(map(float, re.findall(rb"\novn_host_stranded_ports\S+ (\S+)", text))) != stranded:
            raise RuntimeError("a scrape did not count every stranded port")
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


def _add_ports(lab: Sandbox, total: int, stranded: int) -> None:
    """Of the others, 70% are bound, 10% are VMs that are shut off, and 20% belong to routers.

    Half of the stranded ones are on hosts that are down, and half on hosts that have gone.
    """
    hosts = rows_of(lab.sb, "Chassis", "hostname")
    for host in range(0, stranded, 2 * _ON_A_HOST):
        lab.add_chassis(f"lost-{host // _ON_A_HOST}", nb_cfg=-9, heartbeat=1)  # ten pings behind
    lost = {row["hostname"]: row["_uuid"] for row in rows_of(lab.sb, "Chassis", "hostname")}

    def port(serial: int) -> dict[str, Any]:
        if serial >= stranded and serial % 10 >= 8:
            return {"type": "patch", "options": ["map", [["peer", f"port-{serial ^ 1}"]]]}
        name = f"lost-{serial // _ON_A_HOST}"
        if serial >= stranded:
            name = hosts[serial % len(hosts)]["hostname"]
        chassis, runs = lost.get(name, ["set", []]), serial < stranded or serial % 10 < 7
        return {
            "options": ["map", [["requested-chassis", name]]],
            "external_ids": ["map", [["neutron:device_owner", "compute:nova"]]],
            "requested_chassis": chassis,
            "chassis": chassis if runs else ["set", []],
            "up": runs,
        }

    for start in range(0, total, _ON_A_SWITCH):
        switch = {"tunnel_key": 1 + start // _ON_A_SWITCH}
        operations = [
            {"op": "insert", "table": "Datapath_Binding", "row": switch, "uuid-name": "s"}
        ]
        for key, serial in enumerate(range(start, min(start + _ON_A_SWITCH, total)), 1):
            row = {"logical_port": f"port-{serial}", "tunnel_key": key, **port(serial)}
            row["datapath"] = ["named-uuid", "s"]
            operations.append({"op": "insert", "table": "Port_Binding", "row": row})
        lab.transact(*operations)


def main(given: Namespace) -> None:
    if given.stranded > given.ports:
        raise ValueError("--stranded is above --ports")
    ready, agents = b"\nrwcache_hosts_age_seconds ", f"{2 * given.chassis:,} agents"
    with filled_sandbox(given.chassis) as lab, contextlib.ExitStack() as running:
        with _exporter(lab, ready) as empty:
            for _ in range(given.scrapes):  # so that both peaks come after as many scrapes
                empty.scrape()
            rows = [empty.size(f"{agents}, no ports", 0)]
        _add_ports(lab, given.ports, given.stranded)
        exporters = [running.enter_context(_exporter(lab, ready))]
        if given.baseline:
            older = _exporter(lab, b"\nrwcache_feed_connected 1", given.baseline)
            exporters.append(running.enter_context(older))
        # They take turns, so that a busy machine slows them alike.
        turns = [[each.scrape()[0] for each in exporters] for _ in range(given.scrapes)]
        rows.append(exporters[0].size(f"{agents}, {given.ports:,} ports", given.stranded))
    work = "a compressed scrape, with the ports"
    if given.baseline:
        show([*rows, compare(work, "baseline", [(ours, theirs) for ours, theirs in turns])])
    else:
        show([*rows, Row(work, "", duration(statistics.median(ours for (ours,) in turns)))])


if __name__ == "__main__":
    parser = Parser(prog="python -m benchmarks.scrape", description=__doc__)
    add = parser.add_argument
    add("--chassis", type=within(int, 50_000), default=5000, help="with two agents each")
    add("--ports", type=within(int, 1_000_000), default=100_000, help="port bindings")
    add("--stranded", type=within(int, 1_000_000), default=500, help="of those")
    add("--scrapes", type=within(int, 1000), default=10, help="to time")
    add("--baseline", type=checkout, metavar="CHECKOUT", help="another version, to time too")
    run(parser, main)
