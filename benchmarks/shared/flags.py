"""Types for argparse. Use them with `rwcache._terminal.Parser`, whose errors are one line."""

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path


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
