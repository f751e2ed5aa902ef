"""The exporter's status page. It is built as a tree, so a name can only ever be text."""

import datetime
from collections.abc import Iterator
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from rwcache import ovn
from rwcache._terminal import printable
from rwcache.cli import _control_plane
from rwcache.ovn._admin import words
from rwcache.ovn._admin.lookout import Report
from rwcache.ovn._admin.trouble import Condition, Kind, Trouble
from rwcache.ovn._admin.words import counted, some_of

Element = ElementTree.Element
Level = Literal["critical", "warning", "ok", "unknown"]

_MOST_HOSTS = 200  # in the table; the rest are only named
_MOST_NAMES = 8  # of ports, and of routers, for one host
_REFRESH = 10  # seconds
_BADGES = {
    Condition.DOWN: "down",
    Condition.REPLACED: "old chassis",
    Condition.GONE: "gone",
    Condition.UNMAPPED: "cut off",
}
# For a host whose controller is alive: its badge, and what stands in place of the stranded.
_WHILE_ALIVE = {
    Kind.AGENT: ("agent down", "its ports lack this agent's service"),
    Kind.DROPPED: ("ports dropped", "those ports, if their VMs are running"),
}


class State(NamedTuple):
    """All that the page shows."""

    status: ovn.Status
    report: Report | None
    problem: str  # why the report is missing or old, or ""
    northbound: str | None  # its remotes
    northbound_problem: str
    northd_lag: int
    no_recent_ping: str  # the complaint, if there is one


class _Part(NamedTuple):
    name: str
    level: Level
    state: str
    detail: str = ""


def render(state: State, style: str) -> bytes:
    parts = list(_control_plane_parts(state))
    level, headline = _headline(state, parts)
    now = datetime.datetime.now(datetime.UTC)
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        Element("meta", {"http-equiv": "refresh", "content": str(_REFRESH)}),
        _tag("link", rel="icon", href="data:,"),
        _tag("title", f"{headline} - OVN"),
    )
    ElementTree.SubElement(head, "style").text = style
    body = _tag(
        "body",
        _tag("header", _tag("h1", headline), _tag("p", _totals(state.report)), class_=level),
        _tag("h2", "Control plane"),
        _tag("dl", *map(_tile, parts)),
        _tag("h2", "Hosts in trouble"),
        *_hosts(state),
        _tag(
            "footer",
            f"{now:%Y-%m-%d %H:%M:%S} UTC. This page reloads every {_REFRESH} s. ",
            _tag("a", "Metrics", href="metrics"),
        ),
    )
    page = ElementTree.tostring(_tag("html", head, body, lang="en"), "unicode", method="html")
    return f"<!DOCTYPE html>{page}".encode()


def _tag(tag: str, /, *children: Element | str, **attributes: str) -> Element:
    element = Element(tag, {key.rstrip("_"): value for key, value in attributes.items()})
    for child in children:
        if not isinstance(child, str):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        else:
            element.text = (element.text or "") + printable(child)
    return element


def _headline(state: State, parts: list[_Part]) -> tuple[Level, str]:
    troubles = state.report.troubles if state.report else []
    if state.problem:
        return "critical", "The Southbound database is out of sight"
    if stranding := [each.impact for each in troubles if each.kind is Kind.STRANDED]:
        ports = {name for impact in stranding for name in impact.stranded_ports}
        routers = {each.router for impact in stranding for each in impact.stranded_routers}
        amounts = ((len(ports), "port"), (len(routers), "router"))
        what = " and ".join(counted(number, noun) for number, noun in amounts if number)
        return "critical", f"{what} stranded on {counted(len(stranding), 'host')}"
    levels: tuple[Level, ...] = ("critical", "warning")
    for level in levels:
        if part := next((part for part in parts if part.level == level), None):
            return level, f"{part.name}: {part.state}"
        if hosts := [each for each in troubles if _level(each) == level]:
            return level, f"{counted(len(hosts), 'host')} in trouble"
    if state.report and not state.report.health.nodes:
        return "warning", "The database has no agents"
    if state.report and not state.report.datapaths:
        return "warning", "All hosts are up, but there are no switches or routers"
    return "ok", "All hosts are up"


def _totals(report: Report | None) -> str:
    if report is None:
        return "Nothing is known of the hosts yet."
    nodes = report.health.nodes
    alive = len(nodes) - sum(key in nodes for each in report.troubles for key in each.agents)
    hosts = counted(len(report.troubles), "host")
    return f"{alive:,} of {len(nodes):,} agents alive; {hosts} in trouble."


def _control_plane_parts(state: State) -> Iterator[_Part]:
    status = state.status
    if state.problem:
        yield _Part("Southbound database", "critical", "out of sight", state.problem)
    else:
        yield _Part("Southbound database", "ok", "connected", status.remote)

    if state.northbound is None:
        yield _Part("Northbound database", "unknown", "not watched", "the exporter has no --nb")
    elif status.nb_connected:
        yield _Part("Northbound database", "ok", "connected", state.northbound)
    else:
        yield _Part("Northbound database", "critical", "out of sight", state.northbound_problem)

    if status.northd_behind is None:
        yield _Part("ovn-northd", "unknown", "unknown", "it takes both databases to tell")
    elif state.northd_lag:
        complaint = _control_plane.northd_behind(state.northd_lag)
        yield _Part("ovn-northd", "critical", "behind", complaint)
    else:
        yield _Part("ovn-northd", "ok", "up to date", "it passes pings on")

    if state.report is None or state.problem:
        yield _Part("Pings", "unknown", "unknown")
    elif status.answers_off:
        yield _Part("Pings", "warning", "switched off", _control_plane.ANSWERS_OFF)
    elif stale := state.no_recent_ping:
        yield _Part("Pings", "warning", "not answered", f"{stale}, so a dead host may look alive")
    else:
        yield _Part("Pings", "ok", "answered", f"the last was number {status.nb_cfg}")


def _tile(part: _Part) -> Element:
    value = _tag("dd", _tag("strong", part.state), _tag("small", part.detail))
    return _tag("div", _tag("dt", part.name), value, class_=part.level)


def _hosts(state: State) -> Iterator[Element]:
    report = state.report
    if report is None:
        yield _tag("p", "Unknown.")
        return
    if state.problem:
        age = datetime.timedelta(seconds=int(report.age))
        yield _tag("p", f"This is how it was {age} ago.", class_="critical notice")
    if not report.troubles:
        yield _tag("p", "None.")
        return
    headings = (_tag("th", text, scope="col") for text in ("Host", "State", "Strands", "Why"))
    rows = (_row(each, report) for each in report.troubles[:_MOST_HOSTS])
    yield _tag("table", _tag("thead", _tag("tr", *headings)), _tag("tbody", *rows))
    if rest := [each.host for each in report.troubles[_MOST_HOSTS:]]:
        yield _tag("p", f"And {counted(len(rest), 'more host')}, no worse off: {', '.join(rest)}")
    yield _tag(
        "p", "For all the ports and routers of a host, run ", _tag("code", "rwcache show HOST"), "."
    )


def _row(trouble: Trouble, report: Report) -> Element:
    state, nothing = _WHILE_ALIVE.get(trouble.kind, (_BADGES[trouble.condition], "nothing"))
    routers = list(map(words.router, trouble.impact.stranded_routers))
    stranded = [
        _tag("p", _tag("strong", counted(len(names), noun)), " ", some_of(names, _MOST_NAMES))
        for names, noun in ((routers, "router"), (trouble.impact.stranded_ports, "port"))
        if names
    ]
    return _tag(
        "tr",
        _tag("th", trouble.host, scope="row"),
        _tag("td", _tag("span", state, class_="badge")),
        _tag("td", *(stranded or [_tag("small", nothing)])),
        _tag("td", *(_tag("small", reason) for reason in trouble.reasons(report.health))),
        class_=_level(trouble),
    )


def _level(trouble: Trouble) -> Level:
    return "critical" if trouble.kind.is_critical else "warning"
