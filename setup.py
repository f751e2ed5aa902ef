"""The optional accelerator. All else is in setup.cfg."""

import os

from setuptools import Extension, setup

# CI sets this, so that a warning fails the build rather than leaving pure Python in silence.
strict = bool(os.environ.get("RWCACHE_STRICT_BUILD"))
accelerator = Extension(
    "rwcache._speedups",
    ["rwcache/_speedups.c"],
    extra_compile_args=["-Wall", "-Wextra", "-Werror"] if strict else [],
    optional=not strict,
)
setup(ext_modules=[accelerator])
