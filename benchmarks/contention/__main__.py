"""python -m benchmarks.contention"""

import json
import signal
import sys
from argparse import Namespace

from benchmarks.contention import campaign, flags
from benchmarks.contention.output import report
from rwcache._terminal import stop_printing
from rwcache.ovn import OvnError

_PLOTTED = ("copy", "copy-on-write", "readerwriterlock", "rwcache")


def _save(document: campaign.Document, given: Namespace) -> None:
    if given.json:
        given.json.write_text(json.dumps(document) + "\n", encoding="utf-8")


def _run(given: Namespace) -> None:
    old = given.compare and campaign.load(given.compare)
    if given.load:
        document = campaign.load(given.load)
    else:
        document = campaign.document(given.base, given.grid, given.sweep or (), given.repeats)
        for python in given.python:
            _save(document, given)  # in case that interpreter fails
            other = campaign.under_python(python, flags.for_another_python(given))
            document["other_pythons"].append(other)
    _save(document, given)
    report.show(document)
    if old:
        report.compare(old, document)
    if given.report:
        from benchmarks.contention.output import page

        given.report.write_text(page.render(document), encoding="utf-8")
    if given.plot:
        from benchmarks.contention.output import plots

        chosen = [result for result in document["results"] if result["strategy"] in _PLOTTED]
        plots.bars(chosen or document["results"]).savefig(given.plot, dpi=110)


def main() -> int:
    parser = flags.parser()
    given = flags.parse(parser, None)
    try:
        _run(given)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return stop_printing()
    except (OSError, ValueError, OvnError) as error:
        parser.error(str(error))
    except (KeyError, TypeError) as error:
        if not given.load:
            raise
        parser.error(f"cannot use {given.load} as benchmark results: {error!r}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
