"""What the commands share: the types of their flags, and how they end."""

import argparse
import io
import os
import shutil
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from rwcache._terminal import Parser, stop_printing
from rwcache.ovn import OvnError


def run(parser: Parser, command: Callable[[argparse.Namespace], None]) -> None:
    """A bad flag, a bad file or a server that fails ends the process with one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a stored file can hold any text
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command(parser.parse_args())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        sys.exit(stop_printing())
    except (OSError, ValueError, OvnError) as error:
        parser.error(str(error))


def within(kind: Callable[[str], float], most: float) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            if 0 < kind(text) <= most:
                return kind(text)
        except ValueError:
            pass
        what = "a whole number" if kind is int else "a number"
        raise argparse.ArgumentTypeError(
            f"expected {what} above 0 and up to {most:,}, not {text!r}"
        )

    return convert


def names_among(known: Sequence[str]) -> Callable[[str], list[str]]:
    """For a comma list."""

    def convert(text: str) -> list[str]:
        names = [name.strip() for name in text.split(",") if name.strip()]
        for name in names or [text]:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return names

    return convert


def program(text: str) -> str:
    if not shutil.which(text):
        raise argparse.ArgumentTypeError(f"cannot run {text!r}")
    return text


def checkout(text: str) -> Path:
    path = Path(text).expanduser().resolve()
    if not (path / "rwcache/__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text!r} is no checkout of rwcache")
    return path


def output_file(text: str) -> Path:
    """Checked now, so that a long run is not lost at its end."""
    path = Path(text)
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write {text!r}")
    return path
