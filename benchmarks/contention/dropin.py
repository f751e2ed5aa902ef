"""Stock Neutron against the drop-in, on one database: python -m benchmarks.contention.dropin"""

import importlib.util
import sys

from benchmarks.shared import neutron_round, scoreboard
from benchmarks.shared.database import filled_sandbox
from benchmarks.shared.flags import within
from benchmarks.shared.processes import in_fresh_process
from benchmarks.shared.scoreboard import Row, compare
from rwcache._terminal import Parser

_FULL_SIZE = 5000
_LOOKUP_TARGET_PER_CHASSIS = 2  # stock time grows with the site: 10,000x at 5,000 chassis


def measure(chassis: int, repeats: int) -> list[Row]:
    with filled_sandbox(chassis) as lab:
        runs = [
            [
                in_fresh_process(neutron_round.measure, lab.sb, lab.nb, drop_in)
                for drop_in in (True, False)
            ]
            for _ in range(repeats)
        ]

    def row(work: str, name: str, target: float, at_most: bool = False) -> Row:
        pairs = [(ours[name], stock[name]) for ours, stock in runs]
        return compare(f"{work}, {chassis:,} chassis", "stock", pairs, target, at_most=at_most)

    return [
        row("port-binding lookup", "by_host", chassis * _LOOKUP_TARGET_PER_CHASSIS),
        row("full agent list", "list", 30),
        row("heartbeat round", "acks", 1.25, at_most=True),
    ]


def main() -> int:
    parser = Parser(prog="python -m benchmarks.contention.dropin")
    parser.add_argument("--chassis", type=within(int, 50_000), nargs="+", default=[500, _FULL_SIZE])
    parser.add_argument("--repeats", type=within(int, 100), default=3)
    given = parser.parse_args()
    if not importlib.util.find_spec("neutron"):
        parser.error("this needs Neutron, which comes with rwcache's extra [neutron]")
    return scoreboard.show([row for size in given.chassis for row in measure(size, given.repeats)])


if __name__ == "__main__":
    sys.exit(main())
