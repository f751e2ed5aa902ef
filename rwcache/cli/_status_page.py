"""The exporter's status page. It is built as a tree, so a name can only ever be text."""

import datetime
from collections.abc import Iterator
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from rwcache import ovn
from rwcache._terminal import printable
from rwcache.ovn._admin import words
from rwcache.ovn._admin.admin import Faults, Look
from rwcache.ovn._admin.impact import combined
from rwcache.ovn._admin.judgment import Judgment, Trouble

Element = ElementTree.Element
Level = Literal["critical", "warning", "ok", "unknown"]

_MOST_HOSTS = 200  # in the table; the rest are only named
_REFRESH = 10  # seconds


class View(NamedTuple):
    """All that the page shows."""

    status: ovn.Status
    faults: Faults
    look: Look | None
    problem: str  # why the look is missing or old, or ""
    northbound: str | None  # its remotes


class _Part(NamedTuple):
    name: str
    level: Level
    state: str
    detail: str = ""


def render(view: View, style: str) -> bytes:
    parts = list(_control_plane_parts(view))
    level, headline = _headline(view, parts)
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
        _tag("header", _tag("h1", headline), _tag("p", _totals(view)), class_=level),
        _tag("h2", "Control plane"),
        _tag("dl", *map(_tile, parts)),
        *_findings(view),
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


def _headline(view: View, parts: list[_Part]) -> tuple[Level, str]:
    if view.problem or view.look is None:
        return "critical", "The Southbound database is out of sight"
    judgment = view.look.judgment
    if stranding := [each.impact for each in judgment.troubles if each.impact.strands]:
        hosts = words.counted(len(stranding), "host")
        return "critical", f"{words.stranded(combined(stranding))} stranded on {hosts}"
    if routers := judgment.unserved_routers:
        return "critical", f"{words.counted(len(routers), 'router')} without a gateway"
    levels: tuple[Level, ...] = ("critical", "warning")
    for level in levels:
        if part := next((part for part in parts if part.level == level), None):
            return level, f"{part.name}: {part.state}"
        if troubles := [each for each in judgment.troubles if _level(each) == level]:
            return level, f"{words.counted(len(troubles), 'host')} in trouble"
    if ports := judgment.unserved_external_ports:
        return "warning", f"{words.counted(len(ports), 'external port')} without a chassis"
    if not view.look.health.entries:
        return "warning", "The database has no agents"
    if not view.look.datapaths:
        return "warning", "All hosts are up, but there are no switches or routers"
    return "ok", "All hosts are up"


def _totals(view: View) -> str:
    if view.problem or view.look is None:
        return "Nothing is known of the hosts as they are now."
    agents, judgment = view.look.health.entries, view.look.judgment
    down = f"{len(view.look.down & agents.keys()):,} of {words.counted(len(agents), 'agent')}"
    totals = f"{down} known to be down; {words.counted(len(judgment.troubles), 'host')} in trouble"
    if judgment.hostless_ports:
        totals += f"; {words.counted(judgment.hostless_ports, 'port')} on no host"
    return f"{totals}."


def _control_plane_parts(view: View) -> Iterator[_Part]:
    status, faults = view.status, view.faults
    if view.problem:
        yield _Part("Southbound database", "critical", "out of sight", view.problem)
    else:
        yield _Part("Southbound database", "ok", "connected", status.remote)

    if view.northbound is None:
        yield _Part("Northbound database", "unknown", "not watched", "the exporter has no --nb")
    elif faults.northbound:
        yield _Part("Northbound database", "critical", "out of sight", faults.northbound)
    else:
        yield _Part("Northbound database", "ok", "connected", view.northbound)

    if status.northd_behind is None:
        yield _Part("ovn-northd", "unknown", "unknown", "it takes both databases to tell")
    elif faults.northd:
        yield _Part("ovn-northd", "critical", "behind", faults.northd)
    else:
        yield _Part("ovn-northd", "ok", "keeping up", "no ping has waited for long")

    if view.problem:
        yield _Part("Pings", "unknown", "unknown")
    elif faults.answers_off:
        yield _Part("Pings", "warning", "switched off", faults.answers_off)
    elif faults.no_answers:
        yield _Part("Pings", "warning", "not answered", faults.no_answers)
    else:
        yield _Part("Pings", "ok", "answered", f"the last was number {status.nb_cfg}")


def _tile(part: _Part) -> Element:
    value = _tag("dd", _tag("strong", part.state), _tag("small", part.detail))
    return _tag("div", _tag("dt", part.name), value, class_=part.level)


def _findings(view: View) -> Iterator[Element]:
    if view.look is None:
        return
    if view.problem:
        age = datetime.timedelta(seconds=int(view.look.age))
        yield _tag("p", f"This is how it was {age} ago.", class_="critical notice")
    judgment = view.look.judgment
    if judgment.unserved:
        yield _tag("h2", "With no host known as the cause")
        if routers := judgment.unserved_routers:
            yield _tag("p", words.unserved_routers(routers), class_="critical notice")
        if ports := judgment.unserved_external_ports:
            yield _tag("p", words.unserved_external_ports(ports), class_="warning notice")
        yield _tag("p", _tag("code", "rwcache check --verbose"), " lists them.")
    yield _tag("h2", "Hosts in trouble")
    if not judgment.troubles:
        yield _tag("p", "None.")
        return
    yield _tag("p", _tag("code", "rwcache show HOST"), " lists a host's ports and routers.")
    headings = (
        _tag("th", each, scope="col") for each in ("Host", "Trouble", "", "Last heard (UTC)")
    )
    rows = (_row(each, judgment) for each in judgment.troubles[:_MOST_HOSTS])
    yield _tag("table", _tag("thead", _tag("tr", *headings)), _tag("tbody", *rows))
    if rest := [each.host for each in judgment.troubles[_MOST_HOSTS:]]:
        more = words.counted(len(rest), "more host")
        yield _tag("p", f"And {more}, no worse off: {', '.join(rest)}")


def _row(trouble: Trouble, judgment: Judgment) -> Element:
    """Hosts that fell silent together have something in common, such as a rack."""
    silent = (judgment.chassis.get(agent.id) for agent in trouble.agents if agent.is_controller)
    beat = max((chassis.heartbeat for chassis in silent if chassis), default=0)
    moment = datetime.datetime.fromtimestamp(beat, datetime.UTC)
    return _tag(
        "tr",
        _tag("th", trouble.host, scope="row"),
        _tag("td", _tag("span", trouble.kind, class_="badge")),
        _tag("td", trouble.summary),
        _tag("td", f"{moment:%Y-%m-%d %H:%M:%S}" if beat else ""),
        class_=_level(trouble),
    )


def _level(trouble: Trouble) -> Level:
    return "critical" if trouble.kind.is_critical else "warning"
