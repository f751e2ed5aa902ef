"""Compiles the hot modules with mypyc, if it can. All else is in setup.cfg."""

import os
import platform
import re
import sys
import sysconfig
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext

HOT = {
    "_locking": "atomic blocks gil holds raw tasks waiting",
    "_cache/store": "access blocks buckets contents entries history index loans log ordering "
    "queries sources table transaction versions",
    "_cache/watching": "backlog watchers",
}
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# CI sets this, so that a failed build is an error rather than pure Python in silence.
STRICT = os.environ.get("RWCACHE_STRICT_BUILD")


def will_compile() -> bool:
    """Only where mypy and all that it needs have wheels: an install must succeed without them."""
    oldest = (3, 14) if sysconfig.get_config_var("Py_GIL_DISABLED") else (3, 11)
    return (
        os.environ.get("RWCACHE_PURE_PYTHON", "") in ("", "0")
        and sys.implementation.name == "cpython"
        and oldest <= sys.version_info[:2] <= (3, 15)
        and platform.machine() in ("x86_64", "aarch64", "arm64")
        and sys.maxsize > 2**32
    )


def give_up(error: BaseException) -> None:
    if STRICT:
        raise error
    print(f"rwcache will run as pure Python, since compiling failed: {error}", file=sys.stderr)


class AllOrNothing(build_ext):
    """The compiled modules call each other directly, so a part of them is of no use."""

    def run(self):
        in_place = self.inplace
        try:
            super().run()
        except Exception as error:
            for extension in self.extensions:
                name = self.get_ext_filename(extension.name)
                Path("." if in_place else self.build_lib, name).unlink(missing_ok=True)
            self.extensions.clear()
            give_up(error)


def extensions():
    only_describes = {"dist_info", "egg_info", "sdist"} & set(sys.argv)
    if only_describes or not will_compile():
        return []
    sources = [f"rwcache/{folder}/{name}.py" for folder in HOT for name in HOT[folder].split()]
    # The dependencies are not installed while we are built, and are not needed for this.
    options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
    try:
        from mypyc.build import mypycify

        found = mypycify([*options, *sources], group_name="rwcache._compiled", debug_level="0")
    except (Exception, SystemExit) as error:
        give_up(error)
        return []
    for extension in found:
        flags = [flag for flag in extension.extra_compile_args if flag != "-Werror"]
        # Without the first of these, the compiler inlines none of our many small functions.
        extension.extra_compile_args = [*flags, "-fvisibility=hidden", "-fno-plt", "-w"]
        if STRICT == "sanitize":
            extension.extra_compile_args += [*SANITIZERS, "-O1"]
            extension.extra_link_args = SANITIZERS
    return found


def readme():
    """On an index page, links into the source tree would lead nowhere."""
    text = Path("README.md").read_text(encoding="utf-8")
    text = re.sub(r"!\[.*?\]\((.*?)\)", r"(The plot is `\1` in the source distribution.)", text)
    return re.sub(r"\[([^]]*)\]\(([^):#]*)(#[^)]*)?\)", r"\1 (`\2`)", text)


setup(
    long_description=readme(),
    setup_requires=["mypy~=2.5.0"] if will_compile() else [],
    ext_modules=extensions(),
    cmdclass={"build_ext": AllOrNothing},
)
