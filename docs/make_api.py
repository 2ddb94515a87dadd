"""Write api.md from the docstrings of the public names: `python docs/make_api.py`."""

import inspect
import re
import textwrap
from pathlib import Path

import cbir_dist

PAGE = Path(__file__).with_name("api.md")
FIRST = ["build", "update", "Report", "open_index", "Index", "Results", "Hit", "Duplicates"]
INTRODUCTION = """# Python API

Every name is in `cbir_dist`. [make_api.py](make_api.py) makes this page from the docstrings.
The examples run as tests, after `import cbir_dist` and `from pathlib import Path`. There `photos`
holds 24 images in three folders, `"index"` is their index, and `index` is that index, opened."""


def public_objects():
    """Each name and its object: the functions, the classes, and their methods and properties."""
    for name in dict.fromkeys([*FIRST, *cbir_dist.__all__]):
        if callable(item := getattr(cbir_dist, name)):
            yield name, item
            for member, value in vars(item).items():
                if member[0] != "_" and (inspect.isfunction(value) or isinstance(value, property)):
                    yield f"{name}.{member}", value


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return textwrap.fill(f"{name}{inspect.Signature(plain)}", 96, subsequent_indent="    ")


def blocks(name, item):
    """The Markdown of one NumPy-style docstring."""
    yield f"{'###' if '.' in name else '##'} {name}"
    if inspect.isfunction(item):
        yield f"```text\n{signature(name, item)}\n```"
    summary, *sections = re.split(r"\n\n(\w+)\n-+\n", inspect.getdoc(item))
    yield summary
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            yield f"```text\n{body}\n```"
            continue
        yield f"{title}:"
        entries = []
        for entry in re.split(r"\n(?=\S)", body):
            heading, _, text = entry.partition("\n")
            names, _, kind = heading.partition(" : ")
            parts = [f"- `{names}`", kind and f" ({kind})", text and f": {' '.join(text.split())}"]
            entries.append("".join(parts))
        yield "\n".join(entries)


def page():
    sections = (block for name, item in public_objects() for block in blocks(name, item))
    return "\n\n".join([INTRODUCTION, *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
