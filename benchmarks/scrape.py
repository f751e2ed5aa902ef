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
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.shared import machine, scoreboard
from benchmarks.shared.database import PATIENCE, filled_sandbox
from benchmarks.shared.flags import checkout, within
from benchmarks.shared.text import duration, number, table
from rwcache._terminal import Parser
from rwcache.ovn.sandbox import Sandbox

_ON_A_HOST = 25  # stranded ports
_ON_A_SWITCH = 5000
_CLIENTS = {
    "as Prometheus asks (OpenMetrics, gzip)": {
        "Accept": "application/openmetrics-text;version=1.0.0",
        "Accept-Encoding": "gzip",
    },
    "as curl asks (plain text)": {},
}


class _Exporter(NamedTuple):
    address: str
    pid: int

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def _scrape(address: str, headers: dict[str, str]) -> tuple[float, bytes]:
    """Return the time until the last byte, and the text."""
    connection = http.client.HTTPConnection(address, timeout=PATIENCE)
    start = time.perf_counter()
    connection.request("GET", "/metrics", headers=headers)
    body = connection.getresponse().read()
    elapsed = time.perf_counter() - start
    connection.close()
    return elapsed, gzip.decompress(body) if "Accept-Encoding" in headers else body


@contextlib.contextmanager
def _exporter(lab: Sandbox, ready: bytes, folder: Path | None = None) -> Iterator[_Exporter]:
    """Start one, and wait until its metrics have this text."""
    flags = ["--sb", lab.sb, "--timeout", str(PATIENCE), "--listen", "0"]
    command = [sys.executable, "-m", "rwcache", "exporter", *flags]
    env = os.environ | ({"PYTHONPATH": str(folder)} if folder else {})
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=folder, env=env) as run:
        try:
            assert run.stderr is not None
            greeting = run.stderr.readline().strip()
            if not (urls := re.findall(r"http://\S+", greeting)):
                raise SystemExit(greeting)
            address, deadline = urllib.parse.urlsplit(urls[0]).netloc, time.monotonic() + PATIENCE
            while ready not in _scrape(address, {})[1]:
                if time.monotonic() > deadline:
                    raise TimeoutError("the exporter never loaded the database")
                time.sleep(0.5)
            yield _Exporter(address, run.pid)
        finally:
            run.terminate()


def _add_ports(lab: Sandbox, total: int, stranded: int) -> None:
    """Of the others, 70% are bound, 10% are VMs that are shut off, and 20% belong to routers.

    Half of the stranded ones are on hosts that are down, and half on hosts that have gone.
    """
    query = {"op": "select", "table": "Chassis", "where": [], "columns": ["_uuid", "hostname"]}
    hosts = lab.transact(query)[0]["rows"]
    for host in range(0, stranded, 2 * _ON_A_HOST):
        lab.add_chassis(f"lost-{host // _ON_A_HOST}", nb_cfg=-9, heartbeat=1)  # ten pings behind
    lost = {row["hostname"]: row["_uuid"] for row in lab.transact(query)[0]["rows"]}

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


def _time(exporters: dict[str, _Exporter], scrapes: int) -> dict[tuple[str, str], list[float]]:
    """They take turns, so that a busy machine slows them all alike."""
    times: dict[tuple[str, str], list[float]] = {}
    for _ in range(scrapes):
        for client, headers in _CLIENTS.items():
            for name, exporter in exporters.items():
                times.setdefault((client, name), []).append(_scrape(exporter.address, headers)[0])
    return times


def _series(exporter: _Exporter, stranded: int) -> int:
    text = _scrape(exporter.address, {})[1]
    if sum(map(float, re.findall(rb"\novn_host_stranded_ports\S+ (\S+)", text))) != stranded:
        raise RuntimeError("a scrape did not count every stranded port")
    return sum(not line.startswith(b"#") for line in text.splitlines())


def main() -> None:
    parser = Parser(prog="python -m benchmarks.scrape", description=__doc__)
    add = parser.add_argument
    add("--chassis", type=within(int, 50_000), default=5000, help="with two agents each")
    add("--ports", type=within(int, 1_000_000), default=100_000, help="port bindings")
    add("--stranded", type=within(int, 1_000_000), default=500, help="of those")
    add("--scrapes", type=within(int, 1000), default=10, help="for each kind of client")
    add("--baseline", type=checkout, metavar="CHECKOUT", help="another version, to time too")
    arguments = parser.parse_args()
    if arguments.stranded > arguments.ports:
        parser.error("--stranded is above --ports")
    ready = b"\nrwcache_hosts_age_seconds "
    with filled_sandbox(arguments.chassis) as lab, contextlib.ExitStack() as running:
        with _exporter(lab, ready) as empty:
            _time({"": empty}, arguments.scrapes)
            sizes = [(0, _series(empty, 0), empty.peak_megabytes())]
        _add_ports(lab, arguments.ports, arguments.stranded)
        full = running.enter_context(_exporter(lab, ready))
        exporters = {"this": full}
        if arguments.baseline:
            older = _exporter(lab, b"\nrwcache_feed_connected 1", arguments.baseline)
            exporters["baseline"] = running.enter_context(older)
        times = _time(exporters, arguments.scrapes)
        sizes.append((arguments.ports, _series(full, arguments.stranded), full.peak_megabytes()))

    title = f"{2 * arguments.chassis:,} agents; {machine.label(machine.describe())}"
    rows = [[number(ports), number(series), number(peak)] for ports, series, peak in sizes]
    table(title, ("ports", "series", "peak MB"), rows)
    rows = [[*key, duration(statistics.median(t)), duration(max(t))] for key, t in times.items()]
    table("With the ports", ("a scrape", "version", "median", "slowest"), rows)
    if arguments.baseline:
        pairs = {c: [*zip(times[c, "this"], times[c, "baseline"], strict=True)] for c in _CLIENTS}
        scoreboard.show([scoreboard.compare(c, "baseline", pairs[c]) for c in _CLIENTS])


if __name__ == "__main__":
    main()
