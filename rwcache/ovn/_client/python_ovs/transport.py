"""Our sockets, parser and poll(), in the places where python-ovs expects its own."""

import errno
import itertools
import select
import socket
import threading
import time
import weakref
from typing import Any

from ovs import jsonrpc, poller, stream, util

from rwcache.ovn._client.inbox import NOT_NOW, Inbox
from rwcache.ovn._client.jsonrpc import ECHO, KEEP_ALIVE
from rwcache.ovn._client.servers import Servers
from rwcache.ovn._client.values import Json
from rwcache.ovn.errors import UnreachableError

_METHOD = "rwcache"
_LONGEST_POLL_MS = 3_600_000  # poll() takes a C int
_UPDATES = ("update3", "update2", "update")

_serial = itertools.count()
_named: "weakref.WeakValueDictionary[str, Servers]" = weakref.WeakValueDictionary()


def name_for(servers: Servers) -> str:
    """Return a remote for python-ovs, which hands it back to us whenever it wants a socket."""
    name = f"{_METHOD}:{next(_serial)}"
    _named[name] = servers
    return name


class _Stream(stream.Stream):
    @staticmethod
    def needs_probes() -> bool:
        return True  # a server behind a unix socket can freeze too

    @staticmethod
    def check_connection_completion(sock: socket.socket) -> int:
        return 0

    @staticmethod
    def _open(suffix: str, dscp: int) -> tuple[int, socket.socket | None]:
        sock = _named[f"{_METHOD}:{suffix}"].open_next()
        if sock is None:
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


class OwnRpc(jsonrpc.Connection):
    """`read` fills the inbox. `next_update` takes updates out of it, and python-ovs the rest."""

    output: str

    def __init__(self, opened: _Stream) -> None:
        super().__init__(opened)
        self._servers = _named[opened.name]
        self.inbox = Inbox(self._servers.current)
        self.input = self.inbox.messages  # the base class only asks whether it is empty
        self.opened_at = self.spoke_at = time.monotonic()
        self.monitor_id: str | None = None  # once its first rows have come
        self.server_monitor_id = ""  # python-ovs's own, of the _Server database
        self.refusal: jsonrpc.Message | None = None  # the last error that the server replied with
        self._socket_lock = threading.RLock()  # `keep_alive` comes from another thread

    def read(self) -> bool:
        """Return whether anything came."""
        try:
            with self._socket_lock:
                return not self.status and self.inbox.read(self.stream.socket)
        except (OSError, ValueError) as error:
            self._fail(error)
            return False

    def next_update(self) -> Json:
        """Take the next message if it is an update of our monitor, and return its parameters."""
        while self._update_is_next():
            params = self.input.popleft()["params"]
            if params[0] == self.monitor_id:  # and not one that it has replaced
                return params
        return None

    def _update_is_next(self) -> bool:
        if not self.input or self.status or self.monitor_id is None:
            return False
        message = self.input[0]
        return message.get("method") in _UPDATES and message["params"][0] != self.server_monitor_id

    def recv(self) -> tuple[int, jsonrpc.Message | None]:
        if self.status or not self.input or self._update_is_next():
            return self.status or errno.EAGAIN, None
        message = jsonrpc.Message.from_json(self.input.popleft())
        if isinstance(message, str):
            self._fail(ValueError("the answer is not JSON-RPC"))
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
            if not self.status and time.monotonic() >= self.spoke_at + KEEP_ALIVE:
                self.spoke_at = time.monotonic()
                if not self.output:
                    self.output = ECHO[max(self.stream.send(ECHO), 0) :]

    def error(self, error: int) -> None:
        if not self.status:  # for any other cause, we have called `end` first
            silent = self._servers.current.text
            self._servers.lost(UnreachableError(f"{silent} does not answer our probes"))
            self.end()

    def _fail(self, error: Exception) -> None:
        self._servers.lost(self.inbox.explain(error))
        self.end()

    def end(self) -> None:
        with self._socket_lock:
            super().error(util.EOF)

    def close(self) -> None:
        self.end()
        super().close()


class Session(jsonrpc.Session):
    rpc: Any
    remotes: list[str]

    def allow_for(self, servers: int) -> None:
        """python-ovs tries each of its remotes once before it starts to pause between tries."""
        if servers > len(self.remotes):
            self.remotes = self.remotes[:1] * servers
            self.reconnect.set_backoff_free_tries(servers)

    def run(self) -> None:
        super().run()
        if self.rpc is not None and not isinstance(self.rpc, OwnRpc):
            fresh = OwnRpc(self.rpc.stream)  # nothing has been received on it yet
            fresh.output = self.rpc.output
            self.rpc = fresh


class Poller(poller.Poller):
    """Waits with poll(), and keeps its descriptors registered from one turn to the next."""

    timeout: float

    @classmethod
    def adopt(cls, fresh: poller.Poller) -> None:
        """python-ovs and ovsdbapp make their own, which would wait with select()."""
        fresh.__class__ = cls
        cls.__init__(fresh)

    def __init__(self) -> None:
        self.timeout = -1
        self._wanted: dict[int, int] = {}
        self._registered: dict[int, int] = {}
        self._system = select.poll()

    def fd_wait(self, source: int | socket.socket, events: int) -> None:
        number = source if isinstance(source, int) else source.fileno()
        self._wanted[number] = self._wanted.get(number, 0) | events

    def block(self) -> None:
        wanted, milliseconds = self._wanted, self.timeout
        self._wanted, self.timeout = {}, -1
        if wanted != self._registered:
            self._system, self._registered = select.poll(), wanted
            for number, events in wanted.items():
                self._system.register(number, events)
        self._system.poll(min(milliseconds, _LONGEST_POLL_MS))
