"""The `rwcache` command."""

import contextlib
import io
import logging
import signal
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import NoReturn

from rwcache._terminal import printable, stop_printing
from rwcache.cli import _arguments
from rwcache.cli._plugin import Severity, report

__all__ = ["main"]

_RUN_UNTIL_STOPPED = ("watch", "exporter", "sandbox")


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"rwcache: {printable(record.getMessage())}"


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if sys.stdout is None:  # closed by the caller, who wants only the exit status
        sys.stdout = io.StringIO()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _arguments.parse(argv)
    except _arguments.UsageError as error:
        _fail(_arguments.command_in(argv), str(error), error.program)
    with contextlib.suppress(ValueError):  # not the main thread
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _run(arguments)
    except KeyboardInterrupt:
        return 0 if arguments.command in _RUN_UNTIL_STOPPED else 128 + signal.SIGINT
    except Exception as error:
        if arguments.command != "check":
            raise
        _fail("check", repr(error))  # Python would exit with 1, which means a mere warning


def _run(arguments: Namespace) -> int:
    # These take most of a second to import, which --help and a typo should not wait for.
    from rwcache.cli import _check, _commands, _delete, _exporter, _pinging, _prune, _show
    from rwcache.ovn import OvnError

    commands: dict[str, Callable[[Namespace], int]] = {
        "agents": _commands.agents,
        "show": _show.show,
        "check": _check.check,
        "watch": _commands.watch,
        "exporter": _exporter.exporter,
        "ping": _pinging.ping,
        "delete": _delete.delete,
        "prune": _prune.prune,
        "sandbox": _commands.sandbox,
    }
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logging.basicConfig(handlers=[handler])
    try:
        status = commands[arguments.command](arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        return stop_printing()
    except (OvnError, OSError, ValueError) as error:
        _fail(arguments.command, str(error))
    return status


def _fail(command: str | None, message: str, program: str = "rwcache") -> NoReturn:
    if command == "check":
        sys.exit(report(Severity.UNKNOWN, message))
    print(f"{program}: error: {printable(message)}", file=sys.stderr)
    sys.exit(2)
