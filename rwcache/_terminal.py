"""What our commands share: text that cannot act on a terminal, and one-line errors."""

import argparse
import os
import signal
import sys
from typing import NoReturn


def printable(text: str) -> str:
    """Spell out control characters, line breaks and direction overrides, as Python would."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def stop_printing() -> int:
    """For when the reader has gone, as in `| head`. Return the exit status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
    return 128 + signal.SIGPIPE


class Parser(argparse.ArgumentParser):
    """Reports an error in one line, with exit status 2."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {printable(message)}\n")
