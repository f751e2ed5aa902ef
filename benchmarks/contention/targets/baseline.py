"""Times one thread's work here and in another checkout of rwcache.

A process can import only one rwcache. So each side has a process that runs this module, and the
two take turns of a few milliseconds. Both run this checkout's statements.
"""

import collections
import contextlib
import functools
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import rwcache
from benchmarks.contention.targets import one_thread
from benchmarks.contention.targets.cases import Timer, Trial, interleave, timer
from benchmarks.shared.scoreboard import Row, compare

# The checkout is on the path only while rwcache is imported, for it has benchmarks of its own.
_START = f"""
import sys
sys.path.insert(0, sys.argv[1])
import rwcache
del sys.path[0]
from {__name__} import serve
serve()
"""


def serve() -> None:
    """Say which form this is and what work it knows. Then time each work that is asked for."""
    timers: dict[str, Timer] = {}
    for prepare in (one_thread.writes, one_thread.reads, one_thread.versions):
        names, cases = prepare()
        timers |= {case.work: timer(case.ours, names) for case in cases}
    print(rwcache.accelerated, *timers, sep="\t", flush=True)
    for work in sys.stdin:
        print(timers[work.rstrip("\n")](), flush=True)


@contextlib.contextmanager
def _timers(checkout: Path) -> Iterator[dict[str, Timer]]:
    command, pipe = [sys.executable, "-c", _START, str(checkout)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as child:

        def answer() -> str:
            assert child.stdout
            if line := child.stdout.readline():
                return line.rstrip("\n")
            raise ChildProcessError(f"the rwcache in {checkout} cannot run the benchmark")

        def ask(work: str) -> float:
            print(work, file=child.stdin, flush=True)
            return float(answer())

        accelerated, *works = answer().split("\t")
        if accelerated != str(rwcache.accelerated):
            raise ChildProcessError(f"{checkout} is not compiled for this Python: try --form pure")
        yield {work: functools.partial(ask, work) for work in works}


def measure(trial: Trial) -> Iterator[Row]:
    """Each repeat has new processes, since the layout of one can cost it a few percent."""
    pairs: dict[str, list[tuple[float, float]]] = collections.defaultdict(list)
    here = Path(rwcache.__file__).parents[1]
    for _ in range(trial.repeats):
        with _timers(Path(trial.baseline)) as theirs, _timers(here) as ours:
            for work in ours:
                pairs[work] += interleave(ours[work], theirs[work], 13)
    return (compare(work, "baseline", found) for work, found in pairs.items())
