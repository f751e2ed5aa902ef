"""python -m benchmarks.contention.targets"""

import sys
from argparse import Namespace

from benchmarks.contention.targets import forms, groups
from benchmarks.contention.targets.cases import Trial
from benchmarks.shared import machine, scoreboard
from benchmarks.shared.flags import checkout, names_among, program, run, within
from benchmarks.shared.text import say
from rwcache._terminal import Parser


def _parser() -> Parser:
    parser = Parser(
        prog="python -m benchmarks.contention.targets",
        description="Measure operations, each as a ratio to a rival.",
    )
    add, usual, known = parser.add_argument, Trial(), [*groups.GROUPS, *groups.SETS]
    text = f"a comma list of: {', '.join(known)}"
    add("--only", type=names_among(known), action="extend", metavar="GROUPS", help=text)
    add("--form", choices=forms.FORMS, help="default: both, side by side")
    text = f"scales the number of runs (default: {usual.repeats})"
    add("--repeats", type=within(int, 100), default=usual.repeats, help=text)
    text = f"seconds a contended run (default: {usual.duration})"
    add("--duration", type=within(float, 60), default=usual.duration, help=text)
    add("--python", type=program, default=sys.executable, help="a free-threaded one, for no-gil")
    text = "another checkout of rwcache, to time one thread's work in as well"
    add("--baseline", type=checkout, metavar="CHECKOUT", help=text)
    return parser


def main(given: Namespace) -> None:
    if "baseline" in (given.only or ()) and not given.baseline:
        raise ValueError("the group baseline needs --baseline")
    facts = machine.describe()
    del facts["accelerated"]
    say(machine.label(facts))
    for warning in machine.warnings(facts, []):
        say(warning)
    first = ["baseline"] if given.baseline else []
    for name in groups.chosen([*first, *(given.only or ["all"])]):
        python = given.python if name == "no-gil" else sys.executable
        columns = {}
        for form in [given.form] if given.form else forms.FORMS:
            trial = Trial(given.repeats, given.duration, form, str(given.baseline))
            if rows := forms.measure(python, name, trial):
                columns[form] = rows
            elif given.form:
                raise ValueError(f"rwcache is not compiled for {python}")
        note = "" if given.form or len(columns) > 1 else " (rwcache is not compiled)"
        scoreboard.side_by_side(f"{name}: {groups.GROUPS[name].title}{note}", columns)
        sys.stdout.flush()


if __name__ == "__main__":
    run(_parser(), main)
