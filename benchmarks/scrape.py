"""What `rwcache exporter` costs, without ports and with many: python -m benchmarks.scrape"""

import contextlib
import gzip
import http.client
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
from benchmarks.shared.flags import run, within
from benchmarks.shared.scoreboard import Row, show
from benchmarks.shared.text import duration, number
from rwcache._terminal import Parser
from rwcache.ovn.sandbox import Sandbox
from rwcache.ovn.sandbox._operations import insert, ovsdb_map

_ON_A_HOST = 25  # stranded ports
_ON_A_SWITCH = 5000
_LOADED = b"\nrwcache_hosts_age_seconds "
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

    def typical_scrape(self, scrapes: int) -> float:
        return statistics.median(self.scrape()[0] for _ in range(scrapes))

    def size(self, work: str, stranded: int) -> Row:
        text, status = self.scrape()[1], Path(f"/proc/{self.pid}/status").read_text()
        if sum(map(float, re.findall(rb"\novn_host_stranded_ports\S+ (\S+)", text))) != stranded:
            raise RuntimeError("a scrape did not count every stranded port")
        series = sum(not line.startswith(b"#") for line in text.splitlines())
        peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024
        return Row(work, "", f"{series:,} series, {number(peak)} MB at the peak")


@contextlib.contextmanager
def _exporter(lab: Sandbox) -> Iterator[_Exporter]:
    """Start one, and wait until it has loaded the database."""
    flags = ["--sb", lab.sb, "--timeout", str(PATIENCE), "--listen", "0"]
    command = [sys.executable, "-m", "rwcache", "exporter", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        try:
            assert child.stderr is not None
            greeting = child.stderr.readline().strip()
            if not (addresses := re.findall(r"http://([^/\s]+)", greeting)):
                raise ChildProcessError(greeting)
            exporter = _Exporter(addresses[0], child.pid)
            wait_until(lambda: _LOADED in exporter.scrape()[1], "the exporter to load", 0.5)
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
            return {"type": "patch", "options": ovsdb_map({"peer": f"port-{serial ^ 1}"})}
        name = f"lost-{serial // _ON_A_HOST}"
        if serial >= stranded:
            name = hosts[serial % len(hosts)]["hostname"]
        chassis, runs = lost.get(name, ["set", []]), serial < stranded or serial % 10 < 7
        return {
            "options": ovsdb_map({"requested-chassis": name}),
            "external_ids": ovsdb_map({"neutron:device_owner": "compute:nova"}),
            "requested_chassis": chassis,
            "chassis": chassis if runs else ["set", []],
            "up": runs,
        }

    for start in range(0, total, _ON_A_SWITCH):
        operations = [insert("Datapath_Binding", {"tunnel_key": 1 + start // _ON_A_SWITCH}, "s")]
        for key, serial in enumerate(range(start, min(start + _ON_A_SWITCH, total)), 1):
            row = {"logical_port": f"port-{serial}", "tunnel_key": key, **port(serial)}
            row["datapath"] = ["named-uuid", "s"]
            operations.append(insert("Port_Binding", row))
        lab.transact(*operations)


def main(given: Namespace) -> None:
    if given.stranded > given.ports:
        raise ValueError("--stranded is above --ports")
    agents = f"{2 * given.chassis:,} agents"
    with filled_sandbox(given.chassis) as lab:
        with _exporter(lab) as exporter:
            exporter.typical_scrape(given.scrapes)  # so that both peaks come after as many scrapes
            empty = exporter.size(f"{agents}, no ports", 0)
        _add_ports(lab, given.ports, given.stranded)
        with _exporter(lab) as exporter:
            seconds = exporter.typical_scrape(given.scrapes)
            full = exporter.size(f"{agents}, {given.ports:,} ports", given.stranded)
    show([empty, full, Row("a compressed scrape, with the ports", "", duration(seconds))])


if __name__ == "__main__":
    parser = Parser(prog="python -m benchmarks.scrape", description=__doc__)
    add = parser.add_argument
    add("--chassis", type=within(int, 50_000), default=5000, help="with two agents each")
    add("--ports", type=within(int, 1_000_000), default=100_000, help="port bindings")
    add("--stranded", type=within(int, 1_000_000), default=500, help="of those")
    add("--scrapes", type=within(int, 1000), default=10, help="to time")
    run(parser, main)
