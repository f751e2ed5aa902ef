"""The results as one self-contained HTML page."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape

import matplotlib
from matplotlib.figure import Figure

from benchmarks.contention.campaign import Document
from benchmarks.contention.output import plots, report, summary
from benchmarks.contention.workloads import DESCRIPTIONS
from benchmarks.shared import machine

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2933; background: white;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100% } h3 { margin-bottom: 0 } ul { margin-top: .3rem }
details { overflow-x: auto; margin: .3rem 0 } summary { cursor: pointer; color: #0b6bcb }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .5rem; text-align: right; border-bottom: 1px solid #e4e7eb }
th:first-child, td:first-child { text-align: left }
.warning { background: #fff3cd; padding: .5rem 1rem }
"""
_METHOD = (
    "Every strategy gets the same immutable agents, loop body and events, in a fresh process, "
    "after a warm-up. Events fall due on a fixed schedule; a writer applies all that are due in "
    "one go, and lag counts from the due time. A read is torn if the two agents of a chassis "
    "disagree, which no committed state allows. Spread is the range of reads/s over the repeats, "
    "as a share of the median. Fairness is the slowest reader's count over the mean. Peak MB is "
    "how far the process grew, agents and events included."
)


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def _image(figure: Figure, description: str) -> str:
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "path"}):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    source = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{source}">'


def _table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["".join(_tag("th", heading) for heading in headings)]
    lines += ["".join(_tag("td", cell) for cell in row) for row in rows]
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f"<details>{_tag('summary', title)}<table>{body}</table></details>"


def _run(document: Document) -> list[str]:
    parts = [_tag("h2", machine.label(document["machine"])), _tag("p", report.setting(document))]
    parts += [f'<p class="warning">{escape(text)}</p>' for text in document["warnings"]]
    for title, sentences in summary.sections(document).items():
        parts += [_tag("h3", title), "<ul>", *(_tag("li", s) for s in sentences), "</ul>"]
    parts.append(_image(plots.bars(document["results"]), "Reads and write lag by strategy"))
    for workload, results in report.by_workload(document["results"]).items():
        title = f"Figures for {workload}: {DESCRIPTIONS.get(workload, '')}"
        parts.append(_table(title, report.HEADINGS, map(report.cells, results)))
    for name, results in document["sweeps"].items():
        parts += [
            _tag("h3", f"Sweep: {name}"),
            _image(plots.sweep(name, results), f"Reads and write lag over {name}"),
            _table("Figures", *report.sweep_table(name, results)),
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
