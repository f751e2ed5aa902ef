"""Sphinx's settings. `make docs` builds the manual into build/docs."""

import contextlib
import io
import os
import sys
from pathlib import Path

from docutils import nodes
from sphinx.util.docutils import SphinxDirective

os.environ["RWCACHE_PURE_PYTHON"] = "1"  # a compiled module may be older than its source
os.environ["COLUMNS"] = "88"  # the width of --help
os.environ["NO_COLOR"] = "1"
sys.path.insert(0, str(Path(__file__).parent.parent))

import rwcache
import rwcache.cli

project = "rwcache"
release = rwcache.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 3
default_role = "py:obj"  # a name in backticks becomes a link, and anything else stays code
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_typehints = "none"  # they name private classes
napoleon_attr_annotations = False  # so do these
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"rwcache {release}"
html_show_copyright = False
html_static_path = ["wide.css"]
html_css_files = ["wide.css"]


class Help(SphinxDirective):
    """Shows `rwcache [COMMAND] --help`. A command's own comes without the connection flags."""

    optional_arguments = 1

    def run(self):
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
            rwcache.cli.main([*self.arguments, "--help"])
        parts = out.getvalue().strip().split("\n\n")
        if not parts[0].startswith("usage:"):
            raise self.error(f"rwcache has no help for {self.arguments}")
        if self.arguments:  # the usage line is mostly those flags too
            parts = [part for part in parts[1:] if not part.startswith("connection:")]
        text = "\n\n".join(parts)
        return [nodes.literal_block(text, text, language="text")]


def setup(app):
    app.add_directive("help", Help)
