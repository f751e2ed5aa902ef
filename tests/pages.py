"""Finds the examples in a page of the docs."""

import re


def examples_in(page):
    """A Python example is a whole program. The text block right after it is what it prints."""
    return re.findall(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", page.read_text(), re.DOTALL)


def commands_under(page, heading):
    """The shell blocks of one section, as one script."""
    section = page.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    script = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    assert script, f"{page.name} has no commands under {heading!r}"
    return script
