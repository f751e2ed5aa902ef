"""How long a scrape of `rwcache exporter` takes: python -m benchmarks.scrape"""

import gzip
import http.client
import statistics
import subprocess
import sys
import time
import urllib.parse

from benchmarks.shared import machine
from benchmarks.shared.database import PATIENCE, filled_sandbox
from benchmarks.shared.flags import within
from benchmarks.shared.text import duration, number, table
from rwcache._terminal import Parser

_CLIENTS = {
    "as Prometheus asks (OpenMetrics, gzip)": {
        "Accept": "application/openmetrics-text;version=1.0.0",
        "Accept-Encoding": "gzip",
    },
    "as curl asks (plain text)": {},
}


def _scrape(address: str, headers: dict[str, str]) -> tuple[float, int, bytes]:
    """Return the time until the last byte, the bytes that were sent, and the text."""
    connection = http.client.HTTPConnection(address, timeout=PATIENCE)
    start = time.perf_counter()
    connection.request("GET", "/metrics", headers=headers)
    body = connection.getresponse().read()
    elapsed = time.perf_counter() - start
    connection.close()
    return elapsed, len(body), gzip.decompress(body) if "Accept-Encoding" in headers else body


def _measure(address: str, agents: int, scrapes: int) -> list[list[str]]:
    deadline = time.monotonic() + PATIENCE
    while b"\nrwcache_feed_connected 1" not in _scrape(address, {})[2]:
        if time.monotonic() > deadline:
            raise TimeoutError("the exporter never loaded the database")
        time.sleep(0.2)
    rows = []
    for client, headers in _CLIENTS.items():
        times, sizes, texts = zip(*(_scrape(address, headers) for _ in range(scrapes)), strict=True)
        if any(text.count(b"\novn_agent_up{") != agents for text in texts):
            raise RuntimeError("a scrape did not have every agent")
        samples = sum(not line.startswith(b"#") for line in texts[-1].splitlines())
        figures = [duration(statistics.median(times)), duration(max(times))]
        rows.append([client, *figures, number(samples), number(sizes[-1] / 1000)])
    return rows


def main() -> None:
    parser = Parser(prog="python -m benchmarks.scrape", description=__doc__)
    add = parser.add_argument
    add("--chassis", type=within(int, 50_000), default=5000, help="with two agents each")
    add("--scrapes", type=within(int, 1000), default=10, help="for each kind of client")
    arguments = parser.parse_args()
    agents = 2 * arguments.chassis
    with filled_sandbox(arguments.chassis) as lab:
        flags = ["--sb", lab.sb, "--nb", lab.nb, "--timeout", str(PATIENCE), "--listen", "0"]
        command = [sys.executable, "-m", "rwcache", "exporter", *flags]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as exporter:
            try:
                assert exporter.stderr is not None
                greeting = exporter.stderr.readline().strip()
                if "serving" not in greeting:
                    parser.error(greeting)
                address = urllib.parse.urlsplit(greeting.split()[-1]).netloc
                rows = _measure(address, agents, arguments.scrapes)
            finally:
                exporter.terminate()
    title = f"{agents:,} agents; {machine.label(machine.describe())}"
    table(title, ("a scrape", "median", "slowest", "samples", "kB sent"), rows)


if __name__ == "__main__":
    main()
