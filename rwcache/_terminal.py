"""Keeps other people's text from acting on a terminal."""

import argparse
from typing import NoReturn


def printable(text: str) -> str:
    """Spell out control characters, line breaks and direction overrides, as Python would."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class Parser(argparse.ArgumentParser):
    """Reports an error in one line, with exit status 2."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {printable(message)}\n")
