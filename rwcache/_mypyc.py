"""mypyc's class decorators. Only the compiler reads them, so running needs no mypy_extensions."""

from typing import TYPE_CHECKING

__all__ = ["mypyc_attr", "trait"]

if TYPE_CHECKING:
    from mypy_extensions import mypyc_attr, trait
else:

    def trait(cls):
        return cls

    def mypyc_attr(**_options):
        return trait
