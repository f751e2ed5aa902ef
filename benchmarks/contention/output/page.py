"""The results as one self-contained HTML page."""

import base64
import io
from html import escape

import matplotlib
from matplotlib.figure import Figure

from benchmarks.contention.output import plots, summary, tables, verdict
from benchmarks.contention.results import Document
from benchmarks.shared import machine
from rwcache._terminal import printable

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2933; background: white;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100% } h3 { margin-bottom: 0 } ul { margin-top: .3rem }
details { overflow-x: auto; margin: .3rem 0 } summary { cursor: pointer; color: #0b6bcb }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .5rem; text-align: right; border-bottom: 1px solid #e4e7eb }
th:first-child, td:first-child { text-align: left }
.warning { background: #fff3cd; padding: .1rem 1rem }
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


def _table(table: tables.Table) -> str:
    lines = ["".join(_tag("th", h.replace("-\n", "-").replace("\n", " ")) for h in table.headings)]
    lines += ["".join(_tag("td", cell) for cell in row) for row in table.rows]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _folded(table: tables.Table) -> str:
    return f"<details>{_tag('summary', f'Figures for {table.title}')}{_table(table)}</details>"


def _run(document: Document) -> list[str]:
    parts = [_tag("h2", machine.label(document["machine"])), _tag("p", tables.setting(document))]
    parts += [f'<div class="warning">{_tag("p", text)}</div>' for text in document["warnings"]]
    if probes := document.get("probes"):
        parts += [_tag("h3", verdict.TITLE), _table(verdict.table(probes))]
        parts += [_tag("p", " ".join(verdict.sentences(probes)))]
        parts.append(_image(plots.main(document), "The highest rates, and the lag at each"))
    if answer := tables.answer(document):
        parts += [_table(answer), _tag("p", " ".join(tables.KEY))]
    parts.append(_image(plots.overview(document["results"]), "Reads and write lag by strategy"))
    for title, sentences in summary.sections(document).items():
        parts += [_tag("h3", title), "<ul>", *(_tag("li", s) for s in sentences), "</ul>"]
    parts += map(_folded, tables.workloads(document))
    for name, results in document["sweeps"].items():
        parts += [
            _tag("h3", f"Sweep: {name}"),
            _image(plots.sweep(name, results), f"Reads and write lag over {name}"),
            _folded(tables.sweep(name, results)),
        ]
    return parts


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
