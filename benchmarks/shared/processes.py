"""Runs a measurement in a process of its own."""

import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def in_fresh_process(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Forked from a server that has only done the imports, so no run inherits another's heap."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.shared", function.__module__])
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(theirs, function, arguments))
    process.start()
    theirs.close()
    try:
        result: T = ours.recv()
        return result
    except EOFError:
        raise ChildProcessError("a measurement died; its error is above") from None
    finally:
        process.kill()
        process.join()
        ours.close()


def _answer(
    pipe: Connection, function: Callable[..., object], arguments: tuple[object, ...]
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the parent reports a Ctrl-C
    pipe.send(function(*arguments))
