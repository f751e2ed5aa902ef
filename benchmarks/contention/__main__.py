"""python -m benchmarks.contention"""

import io
import signal
import sys
from argparse import Namespace

from benchmarks.contention import campaign, flags, stored
from benchmarks.contention.output import report
from benchmarks.contention.results import Document
from rwcache._terminal import stop_printing
from rwcache.ovn import OvnError


def _save(document: Document, given: Namespace) -> None:
    if given.json:
        stored.save(document, given.json)


def _run(given: Namespace) -> None:
    old = given.compare and stored.load(given.compare)
    if given.load:
        document = stored.load(given.load)
    else:
        sweeps = given.sweep or ()
        document = campaign.document(given.base, given.grid, sweeps, given.sizes, given.repeats)
        for python in given.python:
            _save(document, given)  # in case that interpreter fails
            other = campaign.under_python(python, flags.for_another_python(given))
            document["other_pythons"].append(other)
    _save(document, given)
    report.show(document, given.details)
    if old:
        report.compare(old, document)
    if given.report:
        from benchmarks.contention.output import page

        given.report.write_text(page.render(document), encoding="utf-8")
    if given.plot:
        from benchmarks.contention.output import plots

        plots.main(document).savefig(given.plot, dpi=110)


def main() -> int:
    parser = flags.parser()
    given = flags.parse(parser, None)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a stored file can hold any text
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(given)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return stop_printing()
    except (OSError, ValueError, OvnError) as error:
        parser.error(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())
