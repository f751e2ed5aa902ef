"""Debian's Prometheus and Alertmanager, set up as docs/guide/monitoring.md says."""

import contextlib
import http.server
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.parse
import urllib.request

from rwcache.ovn.sandbox import Daemon, _daemons, _programs
from tests.support import PATIENCE, ROOT, environment, until

RULES = ROOT / "rwcache/cli/alerts.yml"
PAGE = ROOT / "docs/guide/monitoring.md"
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def program(name):
    """From Debian 13 on, promtool is a package of its own."""
    for package in ("prometheus", name):
        folder = _programs.root() / package
        _programs.unpack([package], folder)
        if (path := folder / "usr/bin" / name).exists():
            return path
    raise FileNotFoundError(name)


def alertmanager_in(folder):
    """Debian's build wants its templates in /usr. Return a copy that runs from this folder."""
    original = program("prometheus-alertmanager")
    (folder / ".usr").symlink_to(original.parent.parent)
    copy, place = folder / "alertmanager", b"usr/share/prometheus/alertmanager"
    copy.write_bytes(original.read_bytes().replace(b"/" + place, b"." + place))
    copy.chmod(0o755)
    return copy


def promtool(*arguments, text=None):
    command = [program("promtool"), *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def fetch(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=PATIENCE) as response:
        return response.read().decode()


class Pager(http.server.HTTPServer):
    """Alertmanager's receiver. It has each notification's time and alerts."""

    def __init__(self):
        self.notifications = []
        super().__init__(("127.0.0.1", 0), _Notification)


class _Notification(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.notifications.append((time.time(), body["alerts"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Monitoring:
    """An exporter, Prometheus with the shipped rules, and Alertmanager with the page's route.

    With `hurry`, scrapes, grouping and the waits of 70 s take a second or two. With a `speed`,
    every timer is that many times shorter. The `scrape_interval` is in seconds, before that.
    """

    def __init__(self, workspace, pager, flags, *, hurry=False, speed=1, scrape_interval=60):
        self._workspace = workspace
        self.notifications = pager.notifications
        rules = RULES.read_text()
        (route,) = re.findall(r"```yaml\n(.*?)```", PAGE.read_text(), re.S)
        route = re.sub(r"http://\S+", f"http://127.0.0.1:{pager.server_port}/", route)
        if hurry:
            rules = re.sub(r"(interval|for): \d+s", r"\1: 1s", rules)
            rules = re.sub(r"(keep_firing_for): \w+", r"\1: 1s", rules)
            scrape_interval = 1
            route = re.sub(r"(group_wait): \w+", r"\1: 2s", route)
        rules, route = sped_up(rules, speed), sped_up(route, speed)

        with socket.create_server(("127.0.0.1", 0)) as probe:  # a port that outlasts a restart
            port = probe.getsockname()[1]
        command = (sys.executable, "-m", "rwcache", "exporter", "--listen", str(port), *flags)
        exporter = self._start("exporter", r"serving http://([\d.:]+)", *command)
        self.exporter, self.status_page = workspace.daemons["exporter"], f"http://{exporter}/"
        until(lambda: "rwcache_feed_connected 1" in fetch(f"http://{exporter}/metrics"), "a load")
        alertmanager = self._start_server(
            alertmanager_in(workspace.path), route, "--cluster.listen-address=", "--storage.path=am"
        )
        (workspace.path / "rules.yml").write_text(rules)
        job = {"job_name": "rwcache", "static_configs": [{"targets": [exporter]}]}
        settings = {
            "global": {"scrape_interval": f"{scrape_interval // speed}s"},
            "rule_files": ["rules.yml"],
            "scrape_configs": [job],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
        }
        self._prometheus = self._start_server(
            program("prometheus"), json.dumps(settings), "--storage.tsdb.path=samples"
        )

    def ask(self, expression):
        """Return the labels of each series that it gives now."""
        query = urllib.parse.urlencode({"query": expression})
        answer = json.loads(fetch(f"http://{self._prometheus}/api/v1/query?{query}"))
        return [series["metric"] for series in answer["data"]["result"]]

    def _start_server(self, path, settings, *flags):
        name = path.name
        (self._workspace.path / f"{name}.yml").write_text(settings)
        flags = (f"--config.file={name}.yml", "--web.listen-address=127.0.0.1:0", *flags)
        address = self._start(name, r'Listening on" address=([\d.:]+)', path, *flags)
        until(lambda: is_ready(address), f"{name} to be ready")
        return address

    def _start(self, name, pattern, *command):
        """Return the address that it logs."""
        env = environment(no_proxy="127.0.0.1")
        daemon = Daemon(self._workspace, name, list(map(os.fspath, command)), env, lambda _: True)
        daemon.start()
        until(lambda: daemon.pid is None or re.search(pattern, daemon.log.read_text()), name)
        assert daemon.pid is not None, daemon.log.read_text()
        return re.search(pattern, daemon.log.read_text())[1]


def sped_up(text, speed):
    """Divide each duration, such as 2m30s."""

    def divide(match):
        parts = re.findall(r"(\d+)(\w)", match[0])
        seconds = sum(int(count) * SECONDS[unit] for count, unit in parts)
        return f"{max(seconds // speed, 1)}s"

    return re.sub(r"\b(\d+[smhd])+\b", divide, text)


def is_ready(address):
    with contextlib.suppress(OSError):
        return fetch(f"http://{address}/-/ready")


@contextlib.contextmanager
def monitoring(*exporter_flags, **timers):
    with Pager() as pager:
        threading.Thread(target=pager.serve_forever, daemon=True).start()
        try:
            with contextlib.closing(_daemons.Workspace()) as workspace:
                yield Monitoring(workspace, pager, exporter_flags, **timers)
        finally:
            pager.shutdown()
