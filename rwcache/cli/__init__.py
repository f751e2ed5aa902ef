"""The `rwcache` command."""

import contextlib
import io
import logging
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence

from rwcache._terminal import Parser, printable, stop_printing
from rwcache.cli import _arguments

__all__ = ["main"]


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"rwcache: {printable(record.getMessage())}"


def main(argv: Sequence[str] | None = None) -> int:
    if sys.stdout is None:  # closed by the caller, who wants only the exit status
        sys.stdout = io.StringIO()
    parser = _arguments.parser()
    arguments = _arguments.parse(parser, argv)
    with contextlib.suppress(ValueError):  # not the main thread
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _run(parser, arguments)
    except KeyboardInterrupt:
        return 0 if arguments.command in ("watch", "sandbox") else 128 + signal.SIGINT


def _run(parser: Parser, arguments: Namespace) -> int:
    # These take most of a second to import, which --help and a typo should not wait for.
    from rwcache.cli import _commands
    from rwcache.ovn import OvnError

    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logging.basicConfig(handlers=[handler])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = getattr(_commands, arguments.command)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        return stop_printing()
    except (OvnError, OSError, ValueError) as error:
        parser.error(str(error))
    return status
