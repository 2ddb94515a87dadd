"""`--storage-option`, the command line's form of `storage_options`."""

import json
import re
from contextlib import suppress
from typing import Any

import click

_OPTION = re.compile(r"(?s)(?:([\w+]+://.*?|\w+):)?([A-Za-z_][\w.-]*)=(.*)")
#: A secret or a name stays text, even if it looks like a number.
_TEXT_KEY = re.compile(r"(?i)key|secret|token|pass|user|name|profile|headers\.")


def _parse(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for number, text in enumerate(texts, 1):
        if not (match := _OPTION.fullmatch(text)):  # it may be a secret, so errors never quote it
            raise click.BadParameter(f"number {number} is not [LOCATION:]KEY=VALUE.")
        location, key, value = match.groups()
        with suppress(ValueError):
            parsed = json.loads(value.lower() if value.isalpha() else value)
            value = value if type(parsed) in (int, float) and _TEXT_KEY.search(key) else parsed
        *outer, last = filter(None, [location, *key.split(".")])
        table = options
        for name in outer:
            if not isinstance(table := table.setdefault(name, {}), dict):
                raise click.BadParameter(f"number {number} sets a key inside a plain value.")
        table[last] = value
    return options


storage_option = click.option(
    "--storage-option",
    "storage_options",
    multiple=True,
    callback=_parse,
    is_eager=True,  # the check of an output file needs it
    metavar="[LOCATION:]KEY=VALUE",
    help="An option of the storage, such as s3://public:anon=true.",
)


def given_storage_options() -> dict[str, Any]:
    """Those of the running command."""
    context = click.get_current_context(silent=True)
    return dict(context.params["storage_options"]) if context else {}
