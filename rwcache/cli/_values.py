"""The values that flags take, as people type them."""

import re
from argparse import ArgumentTypeError
from fractions import Fraction
from typing import NamedTuple

from rwcache import AgentType

TYPES = {kind.name.lower(): kind for kind in AgentType}
LOOPBACK = "127.0.0.1"

_MOST = 100_000
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
_UNITS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        7 * 86400: "w week weeks",
    }.items()
    for name in names.split()
}
_SPAN = re.compile(rf"({_NUMBER})\s*([A-Za-z]+)\s*")
# A plugin's thresholds may be written as ranges, and a count is never below 0.
_THRESHOLD = re.compile(rf"(?:[0~]?:)?(?:([0-9]{{1,9}})|({_NUMBER}) ?%)")
_ADDRESS = re.compile(r"(?:(?:\[([^\]]+)\]|([\w.-]*)):)?([0-9]{1,5})")


class Threshold(NamedTuple):
    """How many agents may be down: a number of them, or a percentage."""

    amount: Fraction
    is_percentage: bool = False

    def among(self, total: int) -> int:
        return int(self.amount * total / 100 if self.is_percentage else self.amount)


class ConfigFile(str):
    """The two kinds share one list, because their order decides which overrides which."""

    flag = "--config-file"


class ConfigDir(ConfigFile):
    flag = "--config-dir"


def seconds(text: str) -> float:
    try:
        if 0 < float(text) <= 86400:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected seconds, above 0 and at most a day, not {text!r}")


def seconds_or_off(text: str) -> float:
    return 0 if text == "0" else seconds(text)


def duration(text: str) -> float:
    """A unit is required, because a bare 7 that meant days would be read as seconds."""
    total, at, text = 0.0, 0, text.strip()
    while (span := _SPAN.match(text, at)) and span[2].lower() in _UNITS:
        if span[2] == "M":
            raise ArgumentTypeError(f"{text!r} could mean minutes or months: write min, or use d")
        total, at = total + float(span[1]) * _UNITS[span[2].lower()], span.end()
    if at < len(text) or not total:
        raise ArgumentTypeError(
            f"expected a time above 0 with a unit (s, m, h, d or w), such as 7d, not {text!r}"
        )
    return total


def count(text: str) -> int:
    if not (text.isdecimal() and int(text) <= _MOST):
        raise ArgumentTypeError(f"expected 0 to {_MOST}, not {text!r}")
    return int(text)


def threshold(text: str) -> Threshold:
    match = _THRESHOLD.fullmatch(text.strip())
    if not match or Fraction(match[2] or 0) > 100:
        raise ArgumentTypeError(f"expected a number of agents, or 0% to 100%, not {text!r}")
    return Threshold(Fraction(match[1] or match[2]), is_percentage=not match[1])


def agent_type(text: str) -> AgentType:
    for name, kind in TYPES.items():
        if text.strip().lower() in (name, kind.lower()):
            return kind
    raise ArgumentTypeError(f"unknown type {text!r}: choose from {', '.join(TYPES)}")


def address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text.strip())
    if not match or int(match[3]) > 65535:
        raise ArgumentTypeError(f"expected HOST:PORT, [IPV6]:PORT or PORT, not {text!r}")
    return match[1] or match[2] or LOOPBACK, int(match[3])
