"""Our sockets, parser and poll(), in the places where python-ovs expects its own."""

import errno
import itertools
import select
import socket
import threading
import time
import weakref
from typing import Any

from ovs import jsonrpc, stream, util

from rwcache.ovn._client.cluster import Vetting
from rwcache.ovn._client.inbox import NOT_NOW, Inbox
from rwcache.ovn._client.remotes import Remote, explain
from rwcache.ovn.errors import TlsError

_METHOD = "rwcache"
_CONNECT_TIMEOUT = 3.0
_LONGEST_POLL_MS = 3_600_000  # poll() takes a C int
_READS_A_TURN = 16  # so that a message without end cannot hold the thread
_ECHO = '{"id":"echo","method":"echo","params":[]}'  # python-ovs ignores the reply to this id

_serial = itertools.count()
_endpoints: "weakref.WeakValueDictionary[str, Endpoint]" = weakref.WeakValueDictionary()


class Endpoint:
    """A remote under a name that python-ovs hands back to us when it wants a socket."""

    def __init__(self, remote: Remote, vetting: Vetting) -> None:
        self.remote = remote
        self.name = f"{_METHOD}:{next(_serial)}"
        self.problem = ""
        self._vetting = vetting
        _endpoints[self.name] = self

    def failed(self, problem: str) -> None:
        self.problem = problem
        self._vetting.unreachable(self.remote.text)


class _Stream(stream.Stream):
    @staticmethod
    def needs_probes() -> bool:
        return True  # a server behind a unix socket can freeze too

    @staticmethod
    def check_connection_completion(sock: socket.socket) -> int:
        return 0

    @staticmethod
    def _open(suffix: str, dscp: int) -> tuple[int, socket.socket | None]:
        endpoint = _endpoints[f"{_METHOD}:{suffix}"]
        try:
            sock = endpoint.remote.open(_CONNECT_TIMEOUT)
        except (OSError, TlsError) as error:
            endpoint.failed(str(explain(endpoint.remote, error)))
            return errno.ECONNREFUSED, None
        sock.setblocking(False)
        return 0, sock

    def send(self, text: str) -> int:
        try:
            return int(self.socket.send(text.encode()))  # ASCII, so bytes count as characters
        except NOT_NOW:
            return -errno.EAGAIN
        except OSError:
            return len(text)  # the next read fails too, and may bring the server's reason


stream.Stream.register_method(_METHOD, _Stream)


class Connection(jsonrpc.Connection):
    output: str

    def __init__(self, opened: _Stream) -> None:
        super().__init__(opened)
        self.endpoint = _endpoints[opened.name]
        self.inbox = Inbox(self.endpoint.remote)
        self.input = self.inbox.messages  # the base class only asks whether it is empty
        self.opened_at = time.monotonic()
        self.refusal: jsonrpc.Message | None = None  # the last error that the server replied with
        self._socket_lock = threading.RLock()  # `keep_alive` comes from another thread

    def recv(self) -> tuple[int, jsonrpc.Message | None]:
        try:
            for _ in range(_READS_A_TURN):
                if self.input or self.status:
                    break
                with self._socket_lock:
                    self.received_bytes += self.inbox.read(self.stream.socket)
            if self.status or not self.input:
                return self.status or errno.EAGAIN, None
            message = jsonrpc.Message.from_json(self.input.popleft())
            if isinstance(message, str):
                raise ValueError("the answer is not JSON-RPC")
        except NOT_NOW:
            return errno.EAGAIN, None
        except (OSError, ValueError) as error:
            self.endpoint.failed(self.inbox.explain(error))
            self.end()
            return self.status, None
        if message.error:
            self.refusal = message
        return 0, message

    def send(self, message: jsonrpc.Message) -> int:
        with self._socket_lock:
            return int(super().send(message))

    def run(self) -> None:
        with self._socket_lock:
            super().run()

    def keep_alive(self) -> None:
        with self._socket_lock:
            if not self.status and not self.output:
                self.output = _ECHO[max(self.stream.send(_ECHO), 0) :]

    def error(self, error: int) -> None:
        if not self.status:  # for any other cause, we have called `end` first
            self.endpoint.failed(f"{self.endpoint.remote.text} does not answer our probes")
            self.end()

    def end(self) -> None:
        with self._socket_lock:
            super().error(util.EOF)

    def close(self) -> None:
        self.end()
        super().close()


class Session(jsonrpc.Session):
    rpc: Any

    def run(self) -> None:
        super().run()
        if self.rpc is not None and not isinstance(self.rpc, Connection):
            fresh = Connection(self.rpc.stream)  # nothing has been received on it yet
            fresh.output = self.rpc.output
            self.rpc = fresh


class Poll:
    """Takes the place of the select() inside a Poller."""

    def __init__(self) -> None:
        self._events: dict[int, int] = {}

    def register(self, source: int | socket.socket, events: int) -> None:
        number = source if isinstance(source, int) else source.fileno()
        self._events[number] = self._events.get(number, 0) | events

    def poll(self, milliseconds: float) -> list[tuple[int, int]]:
        system = select.poll()
        for number, events in self._events.items():
            system.register(number, events)
        return system.poll(min(milliseconds, _LONGEST_POLL_MS))
