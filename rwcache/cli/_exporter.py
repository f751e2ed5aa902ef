"""`rwcache exporter`: serves the metrics and the status page, and outlives outages."""

import contextlib
import errno
import importlib.resources
import importlib.util
import os
import socket
import sys
import time
from argparse import Namespace

from rwcache import ovn
from rwcache.cli import _http, _output, _settings, _status_page
from rwcache.cli._fault_log import FaultLog
from rwcache.ovn._admin.admin import Admin
from rwcache.ovn._admin.lookout import Lookout
from rwcache.ovn._connect import admin_of

_TICK = 1.0


def exporter(arguments: Namespace) -> int:
    if arguments.print_rules or arguments.print_unit:
        print(_shipped("alerts.yml") if arguments.print_rules else _unit(), end="")
        return 0
    if importlib.util.find_spec("prometheus_client") is None:
        raise ValueError("the exporter needs prometheus-client: install rwcache[prometheus]")
    import prometheus_client

    from rwcache.prometheus import SiteCollector, lookout_of

    must_ping = bool(arguments.ping)
    settings = _settings.resolve(arguments, pings=must_ping, watches_northd=True, waits=True)
    ping_every = settings.pinging(arguments.ping)
    with settings.connect(ping_every=ping_every, wait=False) as site:
        registry = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=registry)
        registry.register(collector := SiteCollector(site))
        admin, lookout, style = admin_of(site), lookout_of(collector), _shipped("status.css")

        def view() -> _status_page.View:
            status, problem = site.status(), _problem(admin, lookout)
            return _status_page.View(status, admin.faults(), lookout.latest, problem, settings.nb)

        routes = _http.routes(
            metrics=prometheus_client.make_wsgi_app(registry),
            page=lambda: _status_page.render(view(), style),
            problem=lambda: _problem(admin, lookout),
        )
        host, port = arguments.listen
        try:
            server, _ = prometheus_client.start_http_server(port, host, registry)
        except (OSError, UnicodeError) as error:
            complaint = f"cannot listen on {_join(host, port)}: {error}"
            if getattr(error, "errno", None) not in (errno.EADDRNOTAVAIL, socket.EAI_AGAIN):
                raise OSError(complaint) from error
            _output.note(complaint)
            return os.EX_TEMPFAIL  # the network may still be coming up, so the unit tries again
        server.set_app(routes)
        server.RequestHandlerClass = _http.ImpatientHandler
        server.socket.listen()  # with the usual backlog: in one of 5, a few clients delay a scrape
        try:
            address = f"http://{_join(host, server.server_port)}/"
            _output.note(f"serving {address}metrics and the status page {address}")
            _wait_for_the_database(site)
            faults = FaultLog(admin, connection=True)
            while True:
                lookout.renew()
                faults.update()
                time.sleep(_TICK)
        finally:
            server.shutdown()
            server.server_close()


def _wait_for_the_database(site: ovn.Site) -> None:
    """An error that waiting would not cure, such as the wrong database, is raised."""
    told = ""
    while True:
        with contextlib.suppress(TimeoutError):
            return site.sync(_TICK)
        if (problem := site.status().problem) not in (told, ""):
            _output.note(f"{problem}; still trying")
            told = problem


def _problem(admin: Admin, lookout: Lookout) -> str:
    """Why the judgment is missing or old, or ""."""
    if not (status := admin.status()).connected:
        return status.problem or "connecting"
    return lookout.problem or ("" if lookout.latest else "reading the ports")


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _shipped(name: str) -> str:
    return importlib.resources.files("rwcache.cli").joinpath(name).read_text(encoding="utf-8")


def _unit() -> str:
    """The unit runs the Python that printed it."""
    return _shipped("exporter.service").replace("@PYTHON@", sys.executable.replace("%", "%%"))
