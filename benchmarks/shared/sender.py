"""Commits transactions to a real server on a schedule, from a process of its own."""

import contextlib
import json
import multiprocessing
import select
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.connection import Connection

from benchmarks.shared.database import PATIENCE, parse_remote
from rwcache.ovn._client import jsonrpc
from rwcache.ovn._client.schema import SOUTHBOUND
from rwcache.ovn.sandbox._operations import Operation

_MOST_UNANSWERED = 64  # a server stops reading from a client that lets answers pile up

Plan = Iterable[tuple[float, Sequence[Operation]]]  # each with when it is due, after the origin


class Sender:
    """It forks, so make it before any thread. `prepare` runs in the child."""

    def __init__(self, sb: str, prepare: Callable[[], Plan]) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=self._send, args=(sb, prepare, theirs))
        self._process.start()
        theirs.close()
        self._pipe.recv()  # it is ready

    def start(self, origin: float) -> None:
        """`origin` is on the monotonic clock."""
        self._pipe.send(origin)

    def finish(self) -> list[float]:
        """Wait for the last commit, and return how long after the origin each one came."""
        commits: list[float] = self._pipe.recv()
        self._process.join()
        return commits

    def _send(self, sb: str, prepare: Callable[[], Plan], parent: Connection) -> None:
        self._pipe.close()  # or we would not notice if the parent died
        server = parse_remote(sb)[0]
        with contextlib.suppress(EOFError, KeyboardInterrupt), server.open(PATIENCE) as stream:
            plan, pipeline = prepare(), _Pipeline(stream)
            parent.send("ready")
            origin = parent.recv()
            for due, operations in plan:
                pipeline.send(operations, origin + due)
            pipeline.wait()
            parent.send([moment - origin for moment in pipeline.answered])


class _Pipeline:
    """Sends without waiting for each answer, as separate controllers would."""

    def __init__(self, stream: socket.socket) -> None:
        self._stream, self._decoder = stream, jsonrpc.Decoder()
        self._sent = 0
        self.answered: list[float] = []  # when, on the monotonic clock

    def send(self, operations: Sequence[Operation], moment: float) -> None:
        message = {"id": self._sent, "method": "transact", "params": [SOUTHBOUND.name, *operations]}
        data = json.dumps(message).encode()
        while (pause := moment - time.monotonic()) > 0:
            if select.select([self._stream], [], [], pause)[0]:
                self._receive()
        self.wait(_MOST_UNANSWERED)
        self._stream.sendall(data)
        self._sent += 1

    def wait(self, unanswered: int = 0) -> None:
        while self._sent - len(self.answered) > unanswered:
            self._receive()

    def _receive(self) -> None:
        if not (data := self._stream.recv(jsonrpc.READ_SIZE)):
            raise ConnectionResetError("the server closed the connection")
        for answer in self._decoder.feed(data):
            results = answer["result"] or []
            if answer["error"] or any(r and ("error" in r or r.get("count") == 0) for r in results):
                raise RuntimeError(f"the server did not apply a transaction: {answer}")
            self.answered.append(time.monotonic())
