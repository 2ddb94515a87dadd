"""Filling in the templates. Every value is escaped unless a template wrote it."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cbir_dist.display.text import byte_size, counted, visible


def render(template: str, title: str | None = None, **values: Any) -> str:
    """A piece for a notebook's cell; or, with a `title`, a whole page."""
    frame = _environment().get_template("page.html" if title else "piece.html")
    return frame.render(content=template, title=title, **values)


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
