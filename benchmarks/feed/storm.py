"""Controllers that answer pings at a steady rate, each in a transaction of its own."""

import json
import multiprocessing
import select
import time
from multiprocessing.connection import Connection

from benchmarks.shared.database import PATIENCE, parse_remote
from rwcache.ovn._client import jsonrpc

_DATABASE = "OVN_Southbound"


class Storm:
    """Sent by another process, which does not wait for replies. Make it before any thread."""

    def __init__(self, sb: str, rate: int, seconds: float, after: "Storm | None") -> None:
        columns = ["_uuid", "name", "nb_cfg"]
        query = {"op": "select", "table": "Chassis_Private", "where": [], "columns": columns}
        with jsonrpc.Client(parse_remote(sb)[0], PATIENCE) as client:
            rows = client.call("transact", _DATABASE, query)[0]["rows"]
            first = max(row["nb_cfg"] for row in rows) + 1
            first = after.last_nb_cfg + 1 if after else first
            self.count = max(int(rate * seconds), 1)
            turns, last = divmod(self.count - 1, len(rows))
            # Updates come in order, so the storm has arrived when this row has this counter.
            self.last_name: str = rows[last]["name"]
            self.last_nb_cfg: int = first + turns
            ping = {"op": "update", "table": "SB_Global", "where": []}
            client.call("transact", _DATABASE, ping | {"row": {"nb_cfg": self.last_nb_cfg}})
        messages = [
            _ack(rows[number % len(rows)]["_uuid"], first + number // len(rows), number / rate)
            for number in range(self.count)
        ]
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._sender = context.Process(target=_send, args=(sb, messages, rate, theirs, self._pipe))
        self._sender.start()
        theirs.close()

    def start(self) -> None:
        self._pipe.send(None)

    def finish(self) -> None:
        self._sender.join()
        if self._sender.exitcode:
            raise ChildProcessError("the acks were not all sent; the error is above")


def _ack(uuid: object, nb_cfg: int, delay: float) -> bytes:
    row = {"nb_cfg": nb_cfg, "nb_cfg_timestamp": int((time.time() + delay) * 1000)}
    where = [["_uuid", "==", uuid]]
    update = {"op": "update", "table": "Chassis_Private", "where": where, "row": row}
    return json.dumps({"id": 0, "method": "transact", "params": [_DATABASE, update]}).encode()


def _send(sb: str, messages: list[bytes], rate: int, pipe: Connection, far: Connection) -> None:
    far.close()  # or we would not notice if the parent died
    pipe.recv()
    decoder, sent, committed, unsent = jsonrpc.Decoder(), 0, 0, b""
    with parse_remote(sb)[0].open(PATIENCE) as sock:
        start = time.monotonic()
        while committed < len(messages):
            due = min(int((time.monotonic() - start) * rate) + 1, len(messages))
            unsent, sent = unsent + b"".join(messages[sent:due]), due
            pause = max(start + sent / rate - time.monotonic(), 1 / rate / 4)
            pause = PATIENCE if sent == len(messages) else pause
            readable, writable, _ = select.select([sock], [sock] if unsent else [], [], pause)
            if writable:
                unsent = unsent[sock.send(unsent) :]
            if readable:
                replies = decoder.feed(data := sock.recv(jsonrpc.READ_SIZE))
                if not data or any(reply["result"] != [{"count": 1}] for reply in replies):
                    raise RuntimeError(f"the server did not take an ack: {replies}")
                committed += len(replies)
