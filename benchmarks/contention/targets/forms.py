"""Measures a group on one form of rwcache.

The form is fixed when rwcache is imported, so each measurement is a child process, which runs
this module and prints its rows as JSON.
"""

import json
import os
import signal
import subprocess
import sys

import rwcache
from benchmarks.contention.targets.cases import Trial
from benchmarks.contention.targets.groups import GROUPS
from benchmarks.shared.scoreboard import Row
from rwcache._terminal import printable
from rwcache.ovn import OvnError

FORMS = ("accelerated", "pure")
_SWITCH = "RWCACHE_PURE_PYTHON"


def measure(python: str, group: str, trial: Trial) -> list[Row]:
    """Return no rows if that interpreter lacks the form."""
    environment = {name: value for name, value in os.environ.items() if name != _SWITCH}
    if trial.form == "pure":
        environment[_SWITCH] = "1"
    command = [python, "-m", __name__, group, json.dumps(trial)]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False)
    if done.returncode or not done.stdout:
        raise ChildProcessError(f"the group {group} failed under {python}")
    return [Row(*fields) for fields in json.loads(done.stdout)]


def _main(group: str, fields: str) -> None:
    trial = Trial(*json.loads(fields))
    rows = []
    try:
        if rwcache.accelerated == (trial.form == "accelerated"):
            rows = list(GROUPS[group].measure(trial))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (OvnError, ChildProcessError) as error:
        sys.exit(printable(str(error)))
    print(json.dumps(rows))


if __name__ == "__main__":
    _main(*sys.argv[1:])
