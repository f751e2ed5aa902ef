"""Remotes and JSON framing, which need no server."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rwcache.ovn import BadRemoteError
from rwcache.ovn._client import jsonrpc
from rwcache.ovn._client import remotes as _remotes

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text('}{"\\ é\U0001f600\n'),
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
        "tcp:db1 tcp:[::1]:7\n  unix:/a b/s",
        ["tcp:db1", "tcp:[::1]:7", "unix:/a b/s", "tcp:db1"],
    ],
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
        "tcp:::1:6642",
        "tcp:[zz]:1",
        "tcp:a..b:1",
        "tcp://a:1",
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
