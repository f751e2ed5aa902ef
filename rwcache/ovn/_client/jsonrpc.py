"""OVSDB's JSON-RPC framing, and a blocking client for single questions."""

import codecs
import json
import re
import time
from typing import Any, Self

from rwcache.ovn._client.remotes import Remote

READ_SIZE = 1 << 16
_START = re.compile(r"\S|\Z")
_LONGEST_TOKEN = len(r"\ud83d\ude00")  # how far from its end a cut text can fail


class Decoder:
    """Splits a byte stream into JSON objects with the standard library's C parser."""

    def __init__(self) -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._json = json.JSONDecoder()
        self._parts: list[str] = []
        self._size = self._tried = 0

    def feed(self, data: bytes) -> list[dict[str, Any]]:
        """Return the objects that are now complete. Raise ValueError on anything but JSON."""
        part = self._utf8.decode(data)
        self._parts.append(part)
        self._size += len(part)
        # A parse starts from the top, so a long message is retried only when it may be whole.
        if not part.rstrip().endswith("}") and self._size < 2 * self._tried:
            return []
        text = "".join(self._parts)
        objects = []
        at = 0
        while (at := _START.search(text, at).start()) < len(text):  # type: ignore[union-attr]
            if text[at] != "{":
                raise ValueError("the answer is not JSON-RPC")
            try:
                value, at = self._json.raw_decode(text, at)
            except json.JSONDecodeError as error:
                if error.msg.startswith("Unterminated") or len(text) - error.pos <= _LONGEST_TOKEN:
                    break
                raise ValueError("the answer is not JSON-RPC") from error
            objects.append(value)
        self._parts = [text[at:]]
        self._size = self._tried = len(text) - at
        return objects


class RpcError(Exception):
    """The server understood the request and refused it."""


class Client:
    """All calls share one deadline. Raises OSError, ValueError or RpcError."""

    def __init__(self, remote: Remote, timeout: float) -> None:
        self._deadline = time.monotonic() + timeout
        self._decoder = Decoder()
        self._socket = remote.open(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._socket.close()

    def call(self, method: str, *params: object) -> Any:
        self._arm()
        self._socket.sendall(json.dumps({"id": 0, "method": method, "params": params}).encode())
        while True:
            self._arm()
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
