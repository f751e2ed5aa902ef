"""python -m benchmarks.contention"""

from argparse import Namespace

from benchmarks.contention import campaign, flags, stored
from benchmarks.contention.output import report
from benchmarks.shared.flags import run


def main(given: Namespace) -> None:
    flags.complete(given)
    old = given.compare and stored.load(given.compare)
    if given.load:
        document = stored.load(given.load)
    else:
        sweeps = given.sweep or ()
        document = campaign.document(given.base, given.grid, sweeps, given.sizes, given.repeats)
        for python in given.python:
            stored.save(document, given.json)  # in case that interpreter fails
            other = campaign.under_python(python, flags.for_another_python(given))
            document["other_pythons"].append(other)
    stored.save(document, given.json)
    report.show(document, given.details)
    if old:
        report.compare(old, document)
    if given.report:
        from benchmarks.contention.output import page

        given.report.write_text(page.render(document), encoding="utf-8")
    if given.plot:
        from benchmarks.contention.output import plots

        plots.main(document).savefig(given.plot, dpi=110)


if __name__ == "__main__":
    run(flags.parser(), main)
