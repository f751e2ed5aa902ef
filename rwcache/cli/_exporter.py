"""`rwcache exporter`: serves the metrics and the status page, and outlives outages."""

import contextlib
import errno
import importlib.resources
import importlib.util
import itertools
import os
import socket
import sys
import time
from argparse import Namespace
from typing import NoReturn

from rwcache import ovn
from rwcache.cli import _control_plane, _http, _output, _settings, _status_page
from rwcache.ovn._admin.lookout import Lookout
from rwcache.ovn._connect import parts_of

_TICK = 1.0
_PORTS = "Port_Binding"
_MOST_FOLLOWED = 2000  # stranded ports; a change to any other shows with the next regular look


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
    tables = {_PORTS: ovn.Table(["chassis", "options", "ha_chassis_group"], where=[])}
    ping_every = settings.pinging(arguments.ping)
    with settings.connect(ping_every=ping_every, tables=tables, wait=False) as site:
        registry = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=registry)
        registry.register(collector := SiteCollector(site))
        lookout, style = lookout_of(collector), _shipped("status.css")
        routes = _http.routes(
            metrics=prometheus_client.make_wsgi_app(registry),
            page=lambda: _status_page.render(_state(site, lookout, settings.nb), style),
            problem=lambda: _state(site, lookout, settings.nb).problem,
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
            _keep_looking(site, lookout)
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


def _keep_looking(site: ovn.Site, lookout: Lookout) -> NoReturn:
    """It follows the stranded ports, and no others, to see at once when one is moved or deleted."""
    faults = _control_plane.FaultLog(site, connection=True)
    followed: list[str] = []
    generation = site.tables[_PORTS].generation
    while True:
        if generation != (generation := site.tables[_PORTS].generation):
            lookout.outdate()
        lookout.look()
        stranded = lookout.report.stranded_rows() if lookout.report else ()
        if followed != (followed := list(itertools.islice(stranded, _MOST_FOLLOWED))):
            site.tables.set_where(_PORTS, [("logical_port", "==", name) for name in followed])
        faults.update()
        time.sleep(_TICK)


def _state(site: ovn.Site, lookout: Lookout, nb: str | None) -> _status_page.State:
    status, pings, report = site.status(), parts_of(site).pings, lookout.report
    problem = lookout.problem or ("" if report else "reading the ports")
    if not status.connected:
        problem = status.problem or "connecting"
    nb_problem = pings.northbound.problem() if pings.northbound else ""
    health = parts_of(site).source.health()  # the report's may be too old
    stale = _control_plane.no_recent_ping(health)
    return _status_page.State(status, report, problem, nb, nb_problem, pings.northd_lag(), stale)


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _shipped(name: str) -> str:
    return importlib.resources.files("rwcache.cli").joinpath(name).read_text(encoding="utf-8")


def _unit() -> str:
    """The unit runs the Python that printed it."""
    return _shipped("exporter.service").replace("@PYTHON@", sys.executable.replace("%", "%%"))
