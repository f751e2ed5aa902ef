"""Remotes and JSON framing, which need no server."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rwcache._locking import primitives
from rwcache.ovn import BadRemoteError
from rwcache.ovn._client import jsonrpc
from rwcache.ovn._client import remotes as _remotes
from rwcache.ovn._client.values import Column

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text('}{[]"\\ é\U0001f600\n'),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3)
    ),
    max_leaves=8,
)


def parse(text):
    return [remote.address for remote in _remotes.parse(text, 6642, _remotes.TlsFiles())]


@pytest.mark.parametrize(
    "text",
    [
        "tcp:db1:6642,tcp:[::1]:7,unix:/a b/s",
        " tcp:db1:6642 , tcp:[::1]:7, unix:/a b/s,\r\n",
        '"tcp:db1,tcp:[::1]:7,unix:/a b/s"',
        "'tcp:db1:6642', 'tcp:[::1]:7', 'unix:/a b/s'",
        "tcp:db1,tcp:::1:7,unix:/a b/s",
        "tcp:db1 tcp:[::1]:7\n  unix:/a b/s",
        "tcp:db1:" + " " * 400_000 + "tcp:[::1]:7" + " " * 400_000 + ",unix:/a b/s",
        "tcp:db1 cid:00000000-0000-0000-0000-000000000001 tcp:[::1]:7,unix:/a b/s",
        ["tcp:db1", "tcp:[::1]:7", "unix:/a b/s", "tcp:db1"],
    ],
    ids=lambda text: repr(text)[:60],
)
def test_lists_as_people_type_them(text):
    assert parse(text) == [("db1", 6642), ("::1", 7), "/a b/s"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        ",",
        "db1:6642",
        "/run/sb.sock",
        "ptcp:6642",
        "tcp:",
        "tcp:6642",
        "unix:",
        "tcp:a:0",
        "tcp:a:70000",
        "tcp:a:x",
        "tcp:::1",
        "tcp:fd00::1",
        "tcp:a:b:1",
        "tcp:[zz]:1",
        "tcp:a..b:1",
        "tcp://a:1",
        "cid:junk",
        "cid:00000000-0000-0000-0000-000000000001",
        5,
        None,
    ],
)
def test_a_malformed_remote_is_named(text):
    with pytest.raises(BadRemoteError) as caught:
        parse(text)
    assert repr(text) in str(caught.value)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.fixed_dictionaries({"v": JSON}), max_size=4), st.integers(1, 40), st.booleans())
def test_messages_survive_any_cut(messages, size, ascii_only):
    stream = "\n".join(json.dumps(m, ensure_ascii=ascii_only) for m in messages).encode()
    decoder = jsonrpc.Decoder()
    chunks = (stream[at : at + size] for at in range(0, len(stream), size))
    assert [message for chunk in chunks for message in decoder.feed(chunk)] == messages


@pytest.mark.parametrize("junk", [b"HTTP/1.1 400", b'{"a": ]], "b": 1, "c": 2222222}'])
def test_junk_is_an_error(junk):
    with pytest.raises(ValueError, match="not JSON-RPC"):
        jsonrpc.Decoder().feed(junk)


def test_a_long_message_is_parsed_once(monkeypatch):
    def counting(self, text, at):
        parses.append(at)
        return raw_decode(self, text, at)

    parses, raw_decode = [], json.JSONDecoder.raw_decode
    monkeypatch.setattr(json.JSONDecoder, "raw_decode", counting)
    decoder = jsonrpc.Decoder()
    chunks = [b'{"a":[{}', *[b',"}",{}'] * 1000, b"]}"]
    (message,) = (message for chunk in chunks for message in decoder.feed(chunk))
    assert (len(message["a"]), len(parses)) == (2001, 1)


def test_the_size_limit_is_for_each_message():
    decoder, half = jsonrpc.Decoder(most_bytes=1 << 20), b" " * (1 << 19)
    for _ in range(5):
        assert decoder.feed(b"{" + half) + decoder.feed(b"}") == [{}]
    with pytest.raises(ValueError, match="longer than 1 MiB"):
        decoder.feed(b"{" + half + half)


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        ("string", [None, 1, [], ["set", []], ["set", ["a", "b"]], ["map", []]]),
        ("integer", ["1", 1.5, True]),
        ("real", ["1", True, None]),
        ("boolean", ["false", 0, None]),
        ("uuid", ["text", ["uuid", 1], ["uuid", "x"], ["named-uuid", "0" * 32]]),
        ({"key": "string", "min": 0, "max": 9}, [["set", "ab"], ["set", [1]], ["set"]]),
        ({"key": "string", "value": "string"}, ["ab", ["set", []], ["map", ["ab"]], ["map", [[]]]]),
    ],
    ids=str,
)
def test_a_value_of_another_type_is_an_error(kind, data):
    for datum in data:
        with pytest.raises(ValueError, match=r"expected|UUID"):
            Column(kind).decode(datum)


SETS = st.frozensets(st.integers(0, 9))
MAPS = st.dictionaries(st.sampled_from("abcd"), st.integers(0, 2))


@settings(derandomize=True, deadline=None, database=None)
@given(SETS, SETS, MAPS, MAPS)
def test_a_difference_leads_from_the_old_value_to_the_new(old, new, old_map, new_map):
    column = Column({"key": "integer", "min": 0, "max": "unlimited"})
    before = column.decode(["set", list(old)])
    assert column.patch(before, ["set", list(old ^ new)]) == tuple(sorted(new))
    column = Column({"key": "string", "value": "integer", "min": 0, "max": "unlimited"})
    difference = [
        [k, v] for k, v in (old_map | new_map).items() if old_map.get(k) != new_map.get(k)
    ]
    before = column.decode(["map", list(old_map.items())])
    assert (column.patch(before, ["map", difference]), before) == (new_map, old_map)


def test_other_threads_can_run_while_a_long_message_is_parsed(monkeypatch):
    chances, decoder = [], jsonrpc.Decoder()
    monkeypatch.setattr(primitives, "let_others_run", lambda: chances.append(1))
    data = json.dumps(message := {"rows": [{"n": n} for n in range(1000)]}).encode()
    assert decoder.feed(data[:100]) + decoder.feed(data[100:]) == [message]
    assert len(chances) > 1000
