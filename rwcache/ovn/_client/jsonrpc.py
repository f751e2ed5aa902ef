"""OVSDB's JSON-RPC framing, and a blocking client for single questions."""

import codecs
import itertools
import json
import re
import time
from typing import Any, Self

from rwcache._locking import primitives
from rwcache.ovn._client.remotes import Remote

READ_SIZE = 1 << 16
MOST_BYTES = 1 << 30  # in one message; 50,000 chassis load in under 40 MB
MOST_DEPTH = 100  # real messages nest about ten deep

# A server may probe after one silent second, and hang up after two. Its probe can be stuck behind
# a long answer, so a client that waits for one speaks up unasked, this often.
KEEP_ALIVE = 0.4
ECHO = '{"id":"echo","method":"echo","params":[]}'  # python-ovs ignores the reply to this id

_START = re.compile(r"[ \t\r\n]*")
_NOT_SYNTAX = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes, 1 and -1
_JUNK = "the answer is not JSON-RPC"


def _between_objects(value: dict[str, Any]) -> dict[str, Any]:
    """The parser would otherwise keep the GIL from an event loop for a whole table."""
    primitives.let_others_run()
    return value


class Decoder:
    """Splits a byte stream into JSON objects, in linear time.

    The standard library's parser cannot resume, so we count brackets until a message is whole.
    """

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._most_bytes = most_bytes
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._json = json.JSONDecoder()
        self._long_json = json.JSONDecoder(object_hook=_between_objects)
        self._parts: list[str] = []  # of a message that has not ended
        self._size = self._depth = 0
        self._in_string = self._escaping = False

    @property
    def is_midway(self) -> bool:
        return bool(self._parts)

    def feed(self, data: bytes) -> list[dict[str, Any]]:
        """Return the objects that are now complete. Raise ValueError on anything but JSON."""
        if not self._parts and (messages := self._whole_messages(data)):
            return messages
        whole = self._count_endings(data)
        text = self._utf8.decode(data)
        objects = []
        if whole:
            text, at = "".join([*self._parts, text]), 0
            self._parts, self._size = [], 0
            for _ in range(whole):
                try:
                    value, at = self._long_json.raw_decode(text, _skip_spaces(text, at))
                except ValueError as error:
                    raise ValueError(_JUNK) from error
                objects.append(value)
            text = text[at:]
        if not self._parts:
            text = text[_skip_spaces(text, 0) :]
        if text:
            self._parts.append(text)
            self._size += len(data)
            if self._size > self._most_bytes:
                raise ValueError(f"the answer is longer than {self._most_bytes >> 20:,} MiB")
        return objects

    def _whole_messages(self, data: bytes) -> list[dict[str, Any]]:
        """Nearly every read brings a few small messages and no half. For all else, return []."""
        if data[:1] != b"{" or data.count(b"{") != data.count(b"}"):
            return []
        messages = []
        try:
            for piece in data.replace(b"}{", b"}\xff{").split(b"\xff"):  # no byte of UTF-8
                if piece.count(b"[") + piece.count(b"{") > MOST_DEPTH:
                    return []
                message, end = self._json.raw_decode(text := piece.decode())
                if end < len(text) or type(message) is not dict:
                    return []
                messages.append(message)
        except ValueError:  # as when a cut fell inside a string
            return []
        return messages

    def _count_endings(self, data: bytes) -> int:
        if self._escaping or b"\\" in data:
            data = (b"\\" * self._escaping + data).replace(b"\\\\", b"").replace(b'\\"', b"")
            self._escaping = data.endswith(b"\\")
        # Dropping two quotes in a row leaves all else on the same side of a string's edge.
        pieces = data.translate(_STEPS, _NOT_SYNTAX).replace(b'""', b"").split(b'"')
        steps = memoryview(b"".join(pieces[self._in_string :: 2])).cast("b")
        self._in_string ^= len(pieces) % 2 == 0
        depths = list(itertools.accumulate(steps, initial=self._depth))[1:]
        if not depths:
            return 0
        if min(depths) < 0:
            raise ValueError(_JUNK)
        if max(depths) > MOST_DEPTH:
            raise ValueError(f"the answer nests more than {MOST_DEPTH} deep")
        self._depth = depths[-1]
        return depths.count(0)


def _skip_spaces(text: str, at: int) -> int:
    """Return where the next message starts, or the end of the text."""
    if not text.startswith("{", at):
        at = _START.match(text, at).end()  # type: ignore[union-attr]
        if text[at : at + 1] not in ("{", ""):
            raise ValueError(_JUNK)
    return at


class RpcError(Exception):
    """The server understood the request and refused it."""


class Client:
    """All calls share one deadline. Raises OSError, ValueError, RpcError or TlsError."""

    def __init__(self, remote: Remote, timeout: float, most_bytes: int = MOST_BYTES) -> None:
        self._deadline = time.monotonic() + timeout
        self._decoder = Decoder(most_bytes)
        self._socket = remote.open(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._socket.close()

    def call(self, method: str, *params: object) -> Any:
        self._arm()
        self._socket.sendall(json.dumps({"id": 0, "method": method, "params": params}).encode())
        spoke_at = time.monotonic()
        while True:
            self._arm()
            if self._decoder.is_midway and time.monotonic() > spoke_at + KEEP_ALIVE:
                self._socket.sendall(ECHO.encode())
                spoke_at = time.monotonic()
            data = self._socket.recv(READ_SIZE)
            if not data:
                raise ConnectionResetError("the server closed the connection")
            for message in self._decoder.feed(data):
                if message.get("id") == 0 and "method" not in message:
                    if message.get("error") is not None:
                        raise RpcError(message["error"])
                    return message.get("result")

    def _arm(self) -> None:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        self._socket.settimeout(left)
