"""python -m benchmarks.contention.targets"""

import shutil
import signal
import sys
from argparse import Namespace

from benchmarks.contention.targets import forms, groups
from benchmarks.contention.targets.trial import Trial
from benchmarks.shared import machine, scoreboard
from benchmarks.shared.flags import names_among, within
from benchmarks.shared.text import say
from rwcache._terminal import Parser, stop_printing


def _parser() -> Parser:
    parser = Parser(
        prog="python -m benchmarks.contention.targets",
        description="Measure every speed and memory target. Exit with 1 if one is missed.",
    )
    add, usual, known = parser.add_argument, Trial(), [*groups.GROUPS, *groups.SETS]
    text = f"a comma list of: {', '.join(known)}"
    add("--only", type=names_among(known), action="extend", metavar="GROUPS", help=text)
    add("--form", choices=forms.FORMS, help="default: both, side by side")
    text = f"scales the number of runs (default: {usual.repeats})"
    add("--repeats", type=within(int, 100), default=usual.repeats, help=text)
    text = f"seconds a contended run (default: {usual.duration})"
    add("--duration", type=within(float, 60), default=usual.duration, help=text)
    add("--python", default=sys.executable, help="a free-threaded one, for the group no-gil")
    return parser


def _run(given: Namespace) -> int:
    facts = machine.describe()
    del facts["accelerated"]
    say(machine.label(facts))
    for warning in machine.warnings(facts, []):
        say(warning)
    missed = 0
    for name in groups.chosen(given.only):
        python = given.python if name == "no-gil" else sys.executable
        columns = {}
        for form in [given.form] if given.form else forms.FORMS:
            if rows := forms.measure(python, name, Trial(given.repeats, given.duration, form)):
                columns[form] = rows
            elif given.form:
                raise ValueError(f"rwcache is not compiled for {python}")
        note = "" if given.form or len(columns) > 1 else " (rwcache is not compiled)"
        missed += scoreboard.side_by_side(f"{name}: {groups.GROUPS[name].title}{note}", columns)
        sys.stdout.flush()
    say("")
    say(f"Targets missed: {missed}.")
    return int(missed > 0)


def main() -> int:
    parser = _parser()
    given = parser.parse_args()
    if not shutil.which(given.python):
        parser.error(f"cannot run {given.python!r}")
    try:
        return _run(given)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return stop_printing()
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
