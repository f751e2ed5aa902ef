"""The speed of the OVN feed and the mirror, on a real database."""

from benchmarks.feed import acks, load, lookup, share
from benchmarks.shared.flags import names_among, within
from benchmarks.shared.scoreboard import Row, show
from rwcache._terminal import Parser

_PARTS = ("acks", "share", "load", "lookup")


def main() -> None:
    parser = Parser(prog="python -m benchmarks.feed", description=__doc__)
    add = parser.add_argument
    add("--only", type=names_among(_PARTS), default=_PARTS, help=f"of {','.join(_PARTS)}")
    add("--rows", type=within(int, 500_000), default=50_000, help="chassis to load, ports to find")
    add("--seconds", type=within(float, 600), default=5.0, help="of acks at each rate")
    arguments = parser.parse_args()
    rows: list[Row] = []
    if "acks" in arguments.only:
        rows += acks.measure(max(arguments.rows // 10, 1), arguments.seconds)
    if "share" in arguments.only:
        rows += share.measure(2 * arguments.rows)
    if "load" in arguments.only:
        rows += load.measure(arguments.rows)
    if "lookup" in arguments.only:
        rows += lookup.measure(arguments.rows)
    show(rows)


if __name__ == "__main__":
    main()
