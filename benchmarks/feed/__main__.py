"""The speed of the OVN feed and the mirror, on a real database."""

from argparse import Namespace

from benchmarks.feed import acks, load, lookup, server, share
from benchmarks.shared.flags import names_among, run, within
from benchmarks.shared.scoreboard import show
from rwcache._terminal import Parser

_PARTS = ("acks", "share", "server", "load", "lookup")


def main(given: Namespace) -> None:
    parts = {  # generators, so only those that are read do any work
        "acks": acks.measure(max(given.rows // 10, 1), given.seconds),
        "share": share.measure(2 * given.rows),
        "server": server.measure(2 * given.rows),
        "load": load.measure(given.rows),
        "lookup": lookup.measure(given.rows),
    }
    show([row for name in _PARTS if name in given.only for row in parts[name]])


if __name__ == "__main__":
    parser = Parser(prog="python -m benchmarks.feed", description=__doc__)
    add = parser.add_argument
    add("--only", type=names_among(_PARTS), default=_PARTS, help=f"of {','.join(_PARTS)}")
    add("--rows", type=within(int, 500_000), default=50_000, help="chassis to load, ports to find")
    add("--seconds", type=within(float, 600), default=5.0, help="of acks at each rate")
    run(parser, main)
