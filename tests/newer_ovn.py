"""Runs pytest on the OVN of a newer Debian release: python -m tests.newer_ovn [ARGUMENTS]

Its packages are unpacked beside ours. They need their own C library, so each program is started
through that library's loader. $RWCACHE_OVN_SUITE names another release than sid (OVN 26.03).
"""

import os
import platform
import re
import shlex
import sys

from rwcache.ovn.sandbox import _programs

OLDEST = (26, 3)
PROGRAMS = (
    "bin/ovn-controller",
    "bin/ovn-northd",
    "bin/ovsdb-client",
    "bin/ovsdb-tool",
    "sbin/ovsdb-server",
    "lib/openvswitch-switch/ovs-vswitchd",
)


def archive():
    """Where this machine gets its own Debian packages."""
    release = platform.freedesktop_os_release()
    ours = f"Release: {release.get('VERSION_CODENAME')}"
    query = ("indextargets", "--no-release-info", "--format", "$(REPO_URI)", ours)
    if release["ID"] != "debian" or not (found := _programs.run("apt-get", *query).split()):
        sys.exit("this needs Debian; elsewhere, put a newer OVN on PATH and run pytest")
    return found[0]


def prepare(suite):
    """Return a folder of programs, which has their schemas beside it."""
    tree = _programs.root() / suite
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    _programs.unpack(
        _programs.PACKAGES, tree, f"deb [signed-by={keyring}] {archive()} {suite} main"
    )
    loader = next(tree.glob("usr/lib/*-linux-*/ld-linux*"))
    folder = tree / "usr" / "launchers"
    folder.mkdir(exist_ok=True)
    for program in (tree / "usr" / name for name in PROGRAMS):
        command = shlex.join(map(str, (loader, "--library-path", loader.parent, program)))
        (folder / program.name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / program.name).chmod(0o755)
    return folder


def main():
    chosen = os.environ.get("RWCACHE_OVN_SUITE")
    folder = prepare(chosen or "sid")
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"
    version = _programs.run(_programs.program("ovn-northd"), "--version").splitlines()[0]
    print(version, flush=True)
    if not chosen and tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        sys.exit("that is older than the OVN that this run is for")
    os.execv(sys.executable, [sys.executable, "-m", "pytest", *sys.argv[1:]])


if __name__ == "__main__":
    main()
