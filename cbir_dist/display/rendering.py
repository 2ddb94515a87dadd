"""Filling in the templates. Every value is escaped unless a template wrote it."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cbir_dist.display.text import byte_size, counted, visible
from cbir_dist.locations import redact
from cbir_dist.store import View


def page_facts(view: View, options: Mapping[str, object]) -> dict[str, str]:
    """What a written page states: its index, its snapshot, and the options that were given."""
    facts = {"index": view.store.location, "snapshot": view.snapshot.number, **options}
    return {n: redact(str(v)) for n, v in facts.items() if v is not None and v is not False}


def render(
    template: str,
    title: str | None = None,
    about: Mapping[str, str] | None = None,
    **values: Any,
) -> str:
    """A piece for a notebook's cell; or, with a `title`, a whole page that lists `about`."""
    frame = _environment().get_template("page.html" if title else "piece.html")
    return frame.render(content=template, title=title, about=about, **values)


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
