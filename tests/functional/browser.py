"""Debian's Chromium, which shows what it makes of a page."""

import os
import shutil
import subprocess
import tempfile
from html.parser import HTMLParser

import pytest

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


class Page(HTMLParser):
    """The document as Chromium has built it."""

    def __init__(self, document):
        super().__init__()
        self.tags, self.addresses, self.rows, self.text, self.headline = set(), set(), [], "", ""
        self._open = []
        self.feed(document)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses |= {value for name, value in attrs if name in ("href", "src")}
        self._open.append(tag)
        if "tbody" in self._open and tag == "tr":
            self.rows.append([])
        elif "tbody" in self._open and tag in ("th", "td"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        while self._open.pop() != tag:
            pass

    def handle_data(self, data):
        if "body" in self._open:
            self.text += f"{data}\n"
        if "h1" in self._open:
            self.headline += data
        if "tbody" in self._open:
            self.rows[-1][-1] += data


def chromium(url, *flags):
    if not (program := shutil.which("chromium")):
        assert not {"CI", "RWCACHE_STRICT_BUILD"} & os.environ.keys(), "chromium is not installed"
        pytest.skip("needs chromium")
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)  # without which it refuses to start
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [program, *_FLAGS, *as_root, f"--user-data-dir={profile}", *flags, url]
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=90
        ).stdout


def visit(url):
    return Page(chromium(url, "--dump-dom"))
