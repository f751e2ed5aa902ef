"""The optional accelerator. All else is in setup.cfg."""

import os

from setuptools import Extension, setup

# CI sets this, so that a warning fails the build rather than leaving pure Python in silence.
strict = os.environ.get("RWCACHE_STRICT_BUILD")
warnings = ["-Wall", "-Wextra", "-Werror"] if strict else []
sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] * (strict == "sanitize")
accelerator = Extension(
    "rwcache._speedups",
    ["rwcache/_speedups.c"],
    extra_compile_args=warnings + sanitizers,
    extra_link_args=sanitizers,
    optional=not strict,
)
setup(ext_modules=[accelerator])
