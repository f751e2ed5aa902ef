"""`rwcache exporter`: an HTTP server for the metrics, which outlives the database's outages."""

import contextlib
import dataclasses
import importlib.resources
import importlib.util
import sys
import time
from argparse import Namespace
from typing import TYPE_CHECKING

from rwcache import ovn
from rwcache.cli import _doubts, _http, _output, _settings

if TYPE_CHECKING:
    from rwcache.prometheus import SiteCollector

_RETRY_PAUSE = 2.0
_TICK = 1.0


def exporter(arguments: Namespace) -> int:
    if arguments.print_rules or arguments.print_unit:
        print(_shipped("alerts.yml") if arguments.print_rules else _unit(), end="")
        return 0
    if importlib.util.find_spec("prometheus_client") is None:
        raise ValueError("the exporter needs prometheus-client: install rwcache[prometheus]")
    import prometheus_client

    from rwcache.prometheus import SiteCollector

    settings = _settings.resolve(arguments, pings=arguments.ping, watches_northd=True, waits=True)
    registry = prometheus_client.CollectorRegistry()
    prometheus_client.ProcessCollector(registry=registry)
    registry.register(collector := SiteCollector(None, expect_nb=settings.nb is not None))
    host, port = arguments.listen
    try:
        server, _ = prometheus_client.start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        raise OSError(f"cannot listen on {_join(host, port)}: {error}") from error
    server.RequestHandlerClass = _http.ImpatientHandler
    server.socket.listen()  # with the usual backlog: in one of 5, a few clients delay a scrape
    try:
        _output.note(f"serving http://{_join(host, server.server_port)}/metrics")
        with _connect_when_possible(collector, settings, arguments.ping) as site:
            notices = _doubts.Notices(site, connection=True)
            while True:
                notices.update()
                time.sleep(_TICK)
    finally:
        server.shutdown()
        server.server_close()


def _connect_when_possible(
    collector: "SiteCollector", settings: _settings.Settings, keep_pinging: bool
) -> ovn.Site:
    """Other errors, such as a malformed remote, are raised: waiting would not cure them.

    While only the Northbound database is missing, the collector has a site without it.
    """
    last = ""
    with contextlib.ExitStack() as stopgap:
        while True:
            try:
                collector.site = settings.connect(keep_pinging=keep_pinging)
                return collector.site
            except ovn.UnreachableError as error:
                if str(error) != last:
                    _output.note(f"{error}; still trying")
                last = str(error)
            if collector.site is None and settings.nb is not None:
                with contextlib.suppress(ovn.UnreachableError):
                    southbound_only = dataclasses.replace(settings, nb=None)
                    collector.site = stopgap.enter_context(southbound_only.connect())
            time.sleep(_RETRY_PAUSE)


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _shipped(name: str) -> str:
    return importlib.resources.files("rwcache.cli").joinpath(name).read_text(encoding="utf-8")


def _unit() -> str:
    """The unit runs the Python that printed it."""
    return _shipped("exporter.service").replace("@PYTHON@", sys.executable.replace("%", "%%"))
