"""Filling in the templates. Every value is escaped unless a template wrote it."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cbir_dist.display.text import byte_size, counted, visible


def render(
    template: str,
    title: str | None = None,
    about: Mapping[str, object] | None = None,
    **values: Any,
) -> str:
    """A piece for a notebook's cell; or, with a `title`, a whole page.

    A page lists what `about` holds, such as its index, snapshot and options, less what is None.
    """
    facts = {name: str(value) for name, value in (about or {}).items() if value is not None}
    frame = _environment().get_template("page.html" if title else "piece.html")
    return frame.render(content=template, title=title, about=facts, **values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("cbir_dist.display"),
        autoescape=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        byte_size=byte_size, counted=counted, percent="{:.1%}".format, number="{:,}".format
    )
    return environment
