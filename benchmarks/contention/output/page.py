"""The results as one self-contained HTML page."""

import base64
import io
from html import escape

import matplotlib
from matplotlib.figure import Figure

from benchmarks.contention.output import plots, report
from benchmarks.contention.output.tables import Table, Text
from benchmarks.contention.results import Document
from benchmarks.shared import machine
from rwcache._terminal import printable

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2933; background: white;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100% } h3 { margin-bottom: .3rem } div { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .5rem; text-align: right; border-bottom: 1px solid #e4e7eb }
th:first-child, td:first-child { text-align: left }
"""
_METHOD = (
    "Every strategy gets the same immutable agents, loop body and events, in a fresh process, "
    "after a warm-up. Events fall due on a fixed schedule; a writer applies all that are due in "
    "one go, and lag counts from the due time. A read is torn if the two agents of a chassis "
    "disagree, which no committed state allows. Spread is the range of reads/s over the repeats, "
    "as a share of the median. Fairness is the slowest reader's count over the mean. Peak MB is "
    "how far the process grew, agents and events included. In the workload api, requests "
    "arrive on a schedule too, and their latency counts from the due time. CPU is that of the "
    "whole process, writers included, as a share of one core."
)


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(printable(text))}</{name}>"


def _image(figure: Figure, description: str) -> str:
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "path"}):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    source = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{source}">'


def _part(part: Table | Text) -> str:
    title = _tag("h3", part.title) if part.title else ""
    if isinstance(part, Text):
        return title + "".join(_tag("p", paragraph) for paragraph in part.paragraphs)
    lines = ["".join(_tag("th", heading.replace("\n", " ")) for heading in part.headings)]
    lines += ["".join(_tag("td", cell) for cell in row) for row in part.rows]
    return f"{title}<div><table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table></div>"


def _run(document: Document) -> list[str]:
    figures = {"Reads and write lag by strategy": plots.overview(document["results"])}
    if document.get("probes"):
        figures["The highest rates, and the lag at each"] = plots.main(document)
    for name, results in document["sweeps"].items():
        figures[f"Reads and write lag over {name}"] = plots.sweep(name, results)
    return [
        _tag("h2", machine.label(document["machine"])),
        *map(_part, report.parts(document, details=True)),
        *(_tag("h3", title) + _image(figure, title) for title, figure in figures.items()),
    ]


def render(document: Document) -> str:
    versions = ", ".join(f"{n} {v}" for n, v in document["machine"]["packages"].items())
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Lock or copy?</title><style>{_STYLE}</style><h1>Lock or copy?</h1>",
        _tag("p", "Threads read a table of OVN agents while events add, change and remove them."),
        *(part for each in (document, *document["other_pythons"]) for part in _run(each)),
        _tag("h2", "Method"),
        _tag("p", _METHOD),
        _tag("p", f"Packages: {versions}."),
    ]
    return "\n".join(parts) + "\n</html>\n"
